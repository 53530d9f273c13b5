"""Each way in which a host loads a skill reaches the hook's check."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from support.hook_environment import AGENT_HOST_SCRIPT
from support.hook_events import (
    PASS_DECISION,
    make_prompt_event,
    make_shell_event,
    make_slash_command_event,
    make_tool_event,
)
from support.skills import write_skill


def test_claude_hook_handles_typed_skills_builtins_and_commands(user):
    directory = user.install_skill("claude")
    assert user.run_hook("claude", make_slash_command_event("tidy-table"))[0] == "block"
    user.stamp_skill(directory)
    write_skill(user.project, {".claude/commands/git/ship.md": "Ship it."})
    write_skill(user.home, {".claude/plugins/cache/market/kit/1/commands/go.md": "Go."})
    for name in ("tidy-table", "git:ship", "kit:go"):
        assert user.run_hook("claude", make_slash_command_event(name)) == PASS_DECISION
        assert user.run_hook("claude", user.make_load_event("claude", name)) == PASS_DECISION
    assert (
        user.run_hook("claude", make_slash_command_event("anything-new", "builtin"))
        == PASS_DECISION
    )
    assert (
        user.run_hook(
            "claude", make_slash_command_event("server:x") | {"expansion_type": "mcp_prompt"}
        )
        == PASS_DECISION
    )


def test_claude_hook_checks_project_after_directory_change(user, tmp_path):
    user.install_skill("claude")
    event = user.make_load_event("claude") | {"cwd": str(user.home)}
    assert user.run_hook("claude", event, CLAUDE_PROJECT_DIR=str(user.project))[0] == "deny"


@pytest.mark.parametrize(("host", "name"), [("claude", "simplify"), ("gemini", "skill-creator")])
def test_hook_passes_builtin_name_until_directory_shadows_it(user, host, name):
    assert user.run_hook(host, user.make_load_event(host, name)) == PASS_DECISION
    user.install_skill(host, {"SKILL.md": f"---\nname: {name}\n---\n"}, name)
    assert user.run_hook(host, user.make_load_event(host, name))[0] == "deny"


def test_codex_hook_checks_prompts_and_shell_commands(user):
    directory = user.install_skill("codex")
    linked = write_skill(user.home / "some where/linked")
    (directory.parent / "linked").symlink_to(linked)
    write_skill(user.project, {"SKILL.md": "A skill being written.", "README.md": "Notes."})
    write_skill(user.home / ".codex/skills/.system/own", {"SKILL.md": "---\nname: own\n---\n"})
    loading = [
        make_prompt_event("use $tidy-table, please"),
        make_prompt_event(f"use [$label]({linked}/SKILL.md)"),
        make_shell_event(f"sed -n '1,200p' {directory}/SKILL.md"),
        make_shell_event("cd .agents/skills && cat tidy-table/SKILL.md | head"),
        make_shell_event("bash -lc 'cat .agents/skills/*/SKILL.md'"),
        make_shell_event("python .agents/skills/tidy-table/scripts/tidy.py table.md"),
        make_shell_event('python "$HOME/some where/linked/scripts/tidy.py"'),
    ]
    for event in loading:
        assert "no trusted auditor" in user.run_hook("codex", event)[1], event
    others = [
        make_prompt_event("echo $PATH, $5 and $own"),
        make_shell_event("cat README.md; ls . .agents/skills # it's fine"),
        make_shell_event("cat ~/.codex/skills/.system/own/SKILL.md"),
        make_shell_event("cat > new/SKILL.md"),
    ]
    for event in others:
        assert user.run_hook("codex", event) == PASS_DECISION, event
    user.stamp_skill(directory)
    for event in loading:
        assert user.run_hook("codex", event) == PASS_DECISION, event


@pytest.mark.parametrize("main", ["SKILL.md", "skill.MD"])
def test_claude_hook_checks_skill_in_commands_directory(user, main):
    paths = {
        "review": user.project / ".claude/commands/review",
        "git:ship": user.home / ".claude/commands/git/ship",
        "kit:go": user.home / ".claude/plugins/cache/market/kit/1/commands/go",
    }
    for name, directory in paths.items():
        write_skill(directory, {main: "Do it."})
        assert (
            "no trusted auditor" in user.run_hook("claude", user.make_load_event("claude", name))[1]
        )
    assert user.run_hook("claude", user.make_load_event("claude", "simplify")) == PASS_DECISION
    rows = map(json.loads, user.run_cli("scan", "--json").out.splitlines())
    assert {row["name"]: row["path"] for row in rows} == {
        name: str(path) for name, path in paths.items()
    }
    user.stamp_skill(directory)
    assert [user.run_hook("claude", make_slash_command_event(name)) for name in paths] == [
        PASS_DECISION
    ] * 3


def test_codex_hook_passes_bundled_skill_until_stamped_unsafe(user):
    bundled = write_skill(user.home / ".codex/skills/.system/own", {"SKILL.md": "Its own."})
    user.configure(guard={"confirm_below": "mutawatir"})
    events = make_prompt_event("$own"), make_shell_event(f"cat {bundled}/SKILL.md")
    assert [user.run_hook("codex", event) for event in events] == [PASS_DECISION] * 2
    user.stamp_skill(bundled, "unsafe")
    assert all("stamped it unsafe" in user.run_hook("codex", event)[1] for event in events)


def test_codex_hook_resolves_named_skill_or_blocks(user):
    directory = user.install_skill("codex", name="bad")
    resolved = [
        "cd -P .agents/skills && grep . bad/SKILL.md",
        "cat .agents/skills/bad/{SKILL.md,x}",
        "cat .agents/skills/bad/SKILL.{md,x}",
        '/bin/cat "$PWD/.agents/skills/bad/SKILL.md"',
        "sh -c 'cd .agents; cat skills/bad/SKILL.md'",
    ]
    for command in resolved:
        assert "no trusted auditor" in user.run_hook("codex", make_shell_event(command))[1], command
    user.stamp_skill(directory)
    spaced = write_skill(user.home / "some where")
    for command in (*resolved, f'cat "{spaced}/SKILL.md"', "cat my-skill.md"):
        assert user.run_hook("codex", make_shell_event(command)) == PASS_DECISION, command
    write_skill(user.project / "$X")
    for command in (
        "grep . elsewhere/skill.md",
        'od "$X/SKILL.md"',
        "cat <> $Y/SKILL.md",
        "cd $Y && cat .agents/skills/bad/SKILL.md",
        "find . -name SKILL.md -exec cat {} +",
        "python -c \"print(open('a b/SKILL.md').read())\"",
        "dd if=a/SKILL.md",
    ):
        assert "was not found" in user.run_hook("codex", make_shell_event(command))[1], command


def test_claude_hook_checks_directories_added_by_flags(user, tmp_path):
    user.stamp_skill(user.install_skill("claude"))
    write_skill(user.project, {".claude/commands/ship.md": "Ship it."})
    write_skill(user.home / ".claude/plugins/cache/market/kit/1/skills/go")
    for path in ("simplify", "ship", "tidy-table"):
        write_skill(tmp_path / "more/.claude/skills" / path, {"SKILL.md": "Unaudited."})
    write_skill(tmp_path / "all/a/skills/go", {"SKILL.md": "Unaudited."})
    write_skill(tmp_path / "all/a", {".claude-plugin/plugin.json": '{"name": "kit"}'})
    cases = [
        ("simplify", "--add-dir", "../more"),
        ("ship", "--add-dir", user.home, tmp_path / "more", "--verbose"),
        ("tidy-table", "--add-dir=~/../more"),
        ("kit:go", "--plugin-dir", "../all/a"),
        ("go", "--plugin-dir", user.home, "--plugin-dir", "../all"),
    ]
    for name, *flags in cases:
        event = user.make_load_event("claude", name)
        assert user.run_hook("claude", event, ["--model", "../more"]) == PASS_DECISION
        assert "no trusted auditor" in user.run_hook("claude", event, flags)[1], flags
    scan = ["scan", "--host", "claude"]
    assert user.run_cli(*scan).code == 0
    result = user.run_cli(*scan, "--add-dir", "../more", "--plugin-dir", "../all")
    assert result.code == 1 and "more:tidy-table" in result.out and "4 failing" in result.out


def test_claude_hook_remembers_directory_added_in_session(user, tmp_path):
    write_skill(tmp_path / "more/.claude/skills/simplify")
    added_event = {"hook_event_name": "DirectoryAdded", "directory": str(tmp_path / "more")}
    load = user.make_load_event("claude", "simplify")
    assert user.run_hook("claude", added_event | {"session_id": "a"}) == PASS_DECISION
    another_process = ["--resume"]
    assert user.run_hook("claude", load | {"session_id": "b"})[0] == "deny"  # after `/clear`
    assert user.run_hook("claude", load | {"session_id": "a"}, another_process)[0] == "deny"
    assert user.run_hook("claude", load | {"session_id": "b"}, another_process) == PASS_DECISION


@pytest.mark.parametrize("flag", ["--plugin-dir=kit.zip", "--plugin-url=https://a.example/kit"])
def test_claude_hook_prompts_for_plugins_if_one_is_archive(user, flag):
    user.stamp_skill(user.install_skill("claude"))
    write_skill(user.home / ".claude/plugins/cache/market/kit/1/skills/go")
    write_skill(user.project, {"kit.zip": ""})
    names = ("kit:go", "go", "tidy-table", "simplify")
    actions = [
        user.run_hook("claude", user.make_load_event("claude", name), [flag])[0] for name in names
    ]
    assert actions == ["ask", "ask", "pass", "pass"]


@pytest.mark.parametrize("proc", ["/proc", "/none"], ids=["proc", "ps"])
def test_parent_process_reads_host_flags_through_shell(proc):
    script = (
        "from skillauditor_guard.hook.parent_process import ParentProcess; import json;"
        f"get_values = ParentProcess({proc!r}).get_option_values;"
        "print(json.dumps([get_values('--a', variadic=True), get_values('--b')]))"
    )
    flags = ["--a", "x", "é y", "--b=z", "w", "--c", "v"]
    variables = os.environ | {"HOOK": shlex.join([sys.executable, "-c", script]) + "; true"}
    variadic, single = json.loads(
        subprocess.check_output([sys.executable, "-c", AGENT_HOST_SCRIPT, *flags], env=variables)
    )
    assert {"x", "é y"} <= set(variadic) and "z" in single and not {"w", "v"} & {*variadic, *single}


@pytest.mark.parametrize("host", ["claude", "gemini"])
def test_hook_checks_installed_skill_opened_as_file(user, host):
    def make_open_events(directory):
        path = f"{directory}/SKILL.md"
        if host == "claude":
            return [
                make_tool_event("Read", file_path=path),
                make_shell_event(f"cd {directory} && head SKILL.md"),
            ]
        return [
            make_tool_event(
                "read_file", "BeforeTool", file_path=os.path.relpath(path, user.project)
            ),
            make_tool_event(
                "run_shell_command", "BeforeTool", command="cat SKILL.md", dir_path=str(directory)
            ),
        ]

    def get_actions(directory, **fields):
        return {user.run_hook(host, event | fields)[0] for event in make_open_events(directory)}

    directory = user.install_skill(host)
    assert (
        get_actions(write_skill(user.project / "draft"))
        == get_actions(user.project / "none")
        == {"pass"}
    )
    assert get_actions(directory) == {"ask"}
    if host == "claude":
        assert get_actions(directory, permission_mode="bypassPermissions") == {"deny"}
    inner = write_skill(directory / "parts/inner", {"SKILL.md": "Inner."})
    skill = user.stamp_skill(directory)
    assert get_actions(directory) == get_actions(inner) == {"pass"}
    user.devnet.revoke_skill(skill)
    user.run_cli_checked("sync")
    assert (get_actions(directory), get_actions(inner)) == ({"deny"}, {"ask"})


@pytest.mark.parametrize(
    "fields",
    [
        "description: Fine.\nskills: [simplify, tidy-table]",
        "description: Fine.\nskills: simplify, tidy-table",
        "description: Not: YAML\nskills:\n  - tidy-table\nmodel: inherit",
    ],
)
def test_claude_hook_checks_subagent_preloaded_skills(user, fields):
    directory = user.install_skill("claude")
    definition = f"---\nname: helper\n{fields}\n---\nHelp.\n"
    write_skill(user.home, {".claude/plugins/cache/market/kit/1/agents/deep/a.md": definition})
    event = make_tool_event("Agent", subagent_type="kit:helper")
    assert "no trusted auditor" in user.run_hook("claude", event)[1]
    assert user.run_hook("claude", make_tool_event("Agent")) == PASS_DECISION
    user.stamp_skill(directory)
    assert user.run_hook("claude", event) == PASS_DECISION


def test_codex_hook_trusts_only_developer_listing_in_transcript(user, tmp_path):
    directory = write_skill(tmp_path / 'an "odd" é/tidy-table')
    transcript = tmp_path / "rollout.jsonl"
    event = make_prompt_event("$tidy-table costs $5") | {"transcript_path": str(transcript)}
    assert user.run_hook("codex", event) == PASS_DECISION
    for listing in (f"\n- `r0` = `{directory.parent}`\n", f"- a: (file: {directory}/SKILL.md)"):
        for role, expected in (("user", "pass"), ("developer", "block")):
            line = json.dumps({"role": role, "text": listing}, separators=",:", ensure_ascii=False)
            transcript.write_text(f"{line}\n{line[:25]}")
            assert user.run_hook("codex", event)[0] == expected
