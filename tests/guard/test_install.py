"""`guard install`, `guard uninstall` and the JSONC editor that they use."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillauditor_guard.install import jsonc
from support.hook_environment import HookEnvironment
from support.skills import write_skill

COMMENTED = """// Mine.
{
\t"ui": {"theme": "é // not a comment"}, /* why */
\t"hooks": {
\t\t"BeforeTool": [
\t\t\t{"matcher": "x", "hooks": [{"type": "command", "command": "true"}]} // first
\t\t]
\t},
\t"last": 1.50 // kept as written
}
"""


@pytest.fixture
def user(tmp_path, devnet):
    return HookEnvironment(tmp_path, devnet)


def write_settings(user, host, text):
    user.get_settings_path(host).parent.mkdir(exist_ok=True)
    user.get_settings_path(host).write_bytes(text.encode())
    return user.get_settings_path(host)


@pytest.mark.parametrize(
    ("host", "text"),
    [
        ("gemini", COMMENTED),
        ("gemini", COMMENTED.replace("\n", "\r\n")),
        ("claude", '{"z":1,"hooks":{"Stop":[]},"a":2}'),
        ("codex", "{}\n"),
    ],
)
def test_install_and_uninstall_are_idempotent_and_lossless(user, host, text):
    file = write_settings(user, host, text)
    assert "self-test passed" in user.run_cli_checked("guard", "install")
    installed = file.read_bytes()
    assert (
        "already installed" in user.run_cli_checked("guard", "install")
        and file.read_bytes() == installed
    )
    assert (
        "removed from" in user.run_cli_checked("guard", "uninstall")
        and file.read_bytes() == text.encode()
    )
    assert "not installed" in user.run_cli_checked("guard", "uninstall")


def test_install_preserves_links_and_modes(user):
    target = write_skill(user.home, {"dotfiles/claude.json": "{}"}) / "dotfiles/claude.json"
    target.chmod(0o640)
    user.get_settings_path("claude").parent.mkdir()
    user.get_settings_path("claude").symlink_to(target)
    os.link(write_settings(user, "codex", "{}"), user.home / "twin")
    assert "/hooks" in user.run_cli_checked("guard", "install")
    assert user.get_settings_path("claude").is_symlink() and target.stat().st_mode & 0o777 == 0o640
    assert "skillauditor" in target.read_text()
    assert "skillauditor" in (user.home / "twin").read_text()


def test_install_with_new_config_replaces_only_guard_handler(user):
    user.run_cli_checked("guard", "install", "gemini")
    document, user_handler = (
        json.loads(user.get_settings_path("gemini").read_text()),
        {"command": "true"},
    )
    document["hooks"]["BeforeTool"][0]["hooks"].append(user_handler)
    file = write_settings(user, "gemini", json.dumps(document))
    moved = user.config.rename(user.home / "it's moved.toml")
    user.run_cli_checked("guard", "install", "--config", moved)
    guard_handler, other_handler = json.loads(file.read_text())["hooks"]["BeforeTool"][0]["hooks"]
    assert "moved.toml" in guard_handler["command"] and other_handler == user_handler
    user.run_cli_checked("guard", "uninstall")
    assert json.loads(file.read_text())["hooks"]["BeforeTool"][0]["hooks"] == [user_handler]


def test_install_leaves_file_that_cannot_be_edited_safely(user):
    texts = ("{", "[]", '{"a": 1, "a": 2}', '{"hooks": []}', '{"hooks": {"PreToolUse": {}}}')
    for text in (*texts, "{} // no", '{"disableAllHooks": true}', "{}"):
        file = write_settings(user, "claude", text)
        if text == "{}":
            file.chmod(0o444)
        result = user.run_cli("guard", "install", "claude", "gemini")
        assert result.code == 2 and "was left as it is" in result.err and file.read_text() == text
        assert "gemini: " in result.out


def test_install_requires_host_and_config_outside_project(user):
    assert "name one of" in user.run_cli("guard", "install").err
    assert "no hook for" in user.run_cli("guard", "install", "cursor").err
    inside = user.config.rename(user.project / "config.toml")
    assert "must not choose" in user.run_cli("guard", "install", "claude", "--config", inside).err
    assert "skillauditor init" in user.run_cli("guard", "install", "claude").err
    assert not user.get_settings_path("claude").exists()


def test_install_restores_settings_after_failed_self_test(user):
    file = write_settings(user, "codex", "{ }")
    write_skill(user.home, {".profile": "echo Good morning\n"})
    result = user.run_cli("guard", "install")
    assert result.code == 2 and "self-test failed" in result.err and file.read_text() == "{ }"


VALUES = st.recursive(
    st.integers() | st.text('a"\\/*,[}\n'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('a"/'), inner),
    max_leaves=6,
)
GAPS = st.sampled_from(["", " ", "\n", ' /* #, "] */ ', " // #, ]\n", "\r\n\t"])


@given(st.lists(VALUES, min_size=1, max_size=3), VALUES, st.data())
def test_jsonc_edits_preserve_comments_and_other_values(items, new, data):
    tokens = ["[", *(token for item in items for token in ("[", json.dumps(item), "]", ","))][:-1]
    text = "".join(token + data.draw(GAPS) for token in [*tokens, "]"])
    values, index = [[item] for item in items], data.draw(st.integers(0, len(items) - 1))
    longer, shorter = jsonc.append_item(text, (), new), jsonc.remove_item(text, (index,))
    assert jsonc.parse_document(longer) == [*values, new]
    assert jsonc.parse_document(shorter) == values[:index] + values[index + 1 :]
    assert longer.count("#") == shorter.count("#") == text.count("#")


def test_jsonc_edits_preserve_non_json_space_in_comment():
    text = '{"a": 1 // mine\u00a0\n}'
    longer = jsonc.append_item(text, (), 2, "b")
    assert jsonc.parse_document(longer) == {"a": 1, "b": 2}
    assert jsonc.remove_item(longer, ("b",)) == text
