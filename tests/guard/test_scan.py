"""`scan`, its output formats and its quarantine."""

import json
import os
import shlex
import tempfile
import time
from pathlib import Path

import pytest
import yaml

from skillauditor import read_skill
from skillauditor.util.text import parse_hash
from skillauditor_guard.policy import authorization
from skillauditor_guard.policy.approvals import Approval, ApprovalStore
from support.hook_environment import isolate_home
from support.skills import write_skill


@pytest.fixture
def home(tmp_path, monkeypatch, devnet):
    isolate_home(tmp_path, monkeypatch)
    (tmp_path / "home/project/.git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "home/project")
    devnet.sync_mirror()
    return tmp_path / "home"


def write_named_skill(directory, body="", frontmatter=""):
    return write_skill(
        directory, {"SKILL.md": f"---\nname: {directory.name}\n{frontmatter}\n---\n{body}\n"}
    )


def stamp_and_sync(devnet, directory, verdict="safe"):
    devnet.stamp_skill(
        parse_hash(read_skill(directory).identity), verdict, 90 if verdict == "safe" else 5
    )
    devnet.sync_mirror()
    return directory


def parse_json_lines(result):
    return [json.loads(line) for line in result.out.splitlines()]


def snapshot_tree(root):
    snapshot = {}
    for path in root.rglob("*"):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        # Moving an entry changes the mtime of its parent directory.
        compare_mtime = path.name != "skills"
        snapshot[path] = (
            status.st_mode,
            status.st_ino,
            compare_mtime and status.st_mtime_ns,
            content,
        )
    return snapshot


def test_scan_exit_codes(home, devnet, cli):
    assert cli("scan") == (0, "no skills were found\n", "")
    directory = write_named_skill(home / ".claude/skills/a")
    assert cli("scan").code == 1
    assert cli("scan", "--project-only").code == 0
    stamp_and_sync(devnet, directory)
    result = cli("scan")
    row = "✓ a claude,cursor,copilot user verified thiqah ~/.claude/skills/a"
    assert (result.code, result.out.splitlines()[1].split()) == (0, row.split())
    (directory / "broken").symlink_to("nowhere")
    assert cli("scan").code == cli("scan", "--project", home / "absent").code == 2


def test_scan_runs_as_pre_commit_hook(home, cli):
    [hook] = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())
    write_named_skill(home / ".claude/skills/mine")
    assert cli(*shlex.split(hook["entry"])[1:]).code == 0
    write_named_skill(home / "project/.github/skills/ours")
    assert cli(*shlex.split(hook["entry"])[1:]).code == 1


def test_scan_warns_about_shadowed_verified_skill(home, devnet, cli):
    good = stamp_and_sync(devnet, write_named_skill(home / ".gemini/skills/a", "good"))
    write_named_skill(home / "project/.gemini/skills/a", "bad")
    assert "HIDES A VERIFIED SKILL: in gemini, shadows ~/.gemini/skills/a" in cli("scan").out
    winner, loser = parse_json_lines(cli("scan", "--json"))
    assert (winner["hidesVerified"], winner["shadows"]) == (True, [str(good)])
    assert (loser["hidesVerified"], loser["shadowedBy"]) == (False, winner["path"])
    results = json.loads(cli("scan", "--sarif").out)["runs"][0]["results"]
    assert [row["ruleId"] for row in results] == ["scan/unknown", "scan/hides-verified"]
    location = results[0]["locations"][0]["physicalLocation"]["artifactLocation"]
    assert location == {"uri": ".gemini/skills/a/SKILL.md"}


def test_scan_evaluates_linked_skill_once(home, devnet, cli, monkeypatch):
    directory = write_named_skill(home / ".agents/skills/a")
    (home / ".claude/skills").mkdir(parents=True)
    (home / ".claude/skills/a").symlink_to(directory)
    ApprovalStore(devnet.config.home).add_approval(
        Approval(read_skill(directory).identity, str(directory))
    )
    calls, check = [], authorization.authorize_skill
    monkeypatch.setattr(
        authorization,
        "authorize_skill",
        lambda *arguments, **options: calls.append(arguments) or check(*arguments, **options),
    )
    result = cli("scan", "--json")
    assert (result.code, len(calls)) == (0, 1)
    states = {
        (row["status"], row["verified"], row["shadowedBy"]) for row in parse_json_lines(result)
    }
    assert states == {("local", False, None)}


def test_scan_checks_requirements_without_running_code_or_printing_values(home, cli, monkeypatch):
    monkeypatch.setenv("IS_SET", "hunter2")
    site = home / "project/.venv/lib/python3.12/site-packages"
    for name in ("new_lib-2.0", "old-1.0"):
        (site / f"{name}.dist-info").mkdir(parents=True)
    manifest = {
        "env_vars": {"IS_SET": {}, "UNSET": {"required": True}, "SPARE": {"required": False}},
        "requirements": ["New-Lib>=2", "old>=2", "absent", "x; python_version<'3'", "?"],
    }
    files = {"manifest.yaml": yaml.safe_dump(manifest), "skill.py": "open('ran', 'w')"}
    write_skill(home / "project/skills/office/mail", files)
    requirements = (
        'metadata: {"openclaw": {"requires": {"env": ["KEY"]}}, "requires": {"bins": ["jq"]}}'
    )
    write_named_skill(home / "project/skills/claw", frontmatter=requirements)
    missing = [
        (row["missingVariables"], row["missingRequirements"])
        for row in parse_json_lines(cli("scan", "--json"))
    ]
    assert missing == [(["KEY"], ["jq"]), (["UNSET"], ["old>=2", "absent", "?"])]
    out = cli("scan").out + cli("scan", "--json").out + cli("scan", "--sarif").out
    assert "missing variables: UNSET" in out and "hunter2" not in out
    assert not Path("ran").exists()


def test_scan_escapes_control_characters(home, cli):
    write_named_skill(home / ".agents/skills/a\x1b[2J", frontmatter='env_vars: ["\\e[31m\\0"]')
    result = cli("scan", "--quarantine")
    assert "\\x1b" in result.out and "\x1b" not in result.out + result.err


def test_scan_fails_bundled_skill_only_if_unsafe_and_never_moves_it(home, devnet, cli):
    bundled = write_named_skill(home / ".codex/skills/.system/a")
    assert cli("scan", "--quarantine").code == 0
    stamp_and_sync(devnet, bundled, "unsafe")
    write_named_skill(home / ".codex/skills")
    assert cli("scan", "--quarantine").code == 1
    assert bundled.is_dir()


def test_scan_with_stale_mirror_quarantines_only_unsafe_skills(home, devnet, cli, monkeypatch):
    root = home / ".claude/skills"
    stamp_and_sync(devnet, write_named_skill(root / "good"))
    stamp_and_sync(devnet, write_named_skill(root / "bad"), "unsafe")
    write_named_skill(root / "new")
    later = time.time() + 30 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert cli("scan", "--offline", "--quarantine").code == 1
    assert sorted(os.listdir(root)) == ["good", "new"]


def test_scan_applies_stamp_to_nested_skills_unless_unsafe(home, devnet, cli):
    outer = write_named_skill(home / ".codex/skills/outer")
    inner = write_named_skill(outer / "inner")
    stamp_and_sync(devnet, outer)
    assert cli("scan", "--quarantine").code == 0
    stamp_and_sync(devnet, inner, "unsafe")
    assert cli("scan", "--quarantine").code == 1
    assert not outer.exists()  # it contains the unsafe skill, so it fails too


@pytest.mark.parametrize("elsewhere", [False, True], ids=["same disk", "another file system"])
def test_restore_reverts_quarantine_exactly(home, devnet, cli, monkeypatch, request, elsewhere):
    if elsewhere:
        if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == home.stat().st_dev:
            pytest.skip("there is no second file system")
        other = tempfile.TemporaryDirectory(dir="/dev/shm")
        request.addfinalizer(other.cleanup)
        monkeypatch.setenv("SKILLAUDITOR_HOME", other.name)
    root = home / ".agents/skills"
    stamp_and_sync(devnet, write_named_skill(root / "good"))
    bad = write_skill(write_named_skill(root / "bad"), {"run.sh": "true", "locked/data": "x"})
    write_named_skill(bad / "nested")
    (bad / "empty").mkdir(0o700)
    (bad / "alias").symlink_to("run.sh")
    (bad / "twin").hardlink_to(bad / "run.sh")
    (bad / "run.sh").chmod(0o751)
    (bad / "locked").chmod(0o555)
    for path in (bad / "run.sh", bad / "nested", bad):
        os.utime(path, ns=(10**18, 10**18 + 123))
    source = write_named_skill(home / "source/mine")
    write_named_skill(source / "inner")
    (root / "mine").symlink_to(source)
    (home / ".claude/skills").mkdir(parents=True)
    (home / ".claude/skills/bad").symlink_to("../../.agents/skills/bad")
    before = snapshot_tree(home)

    assert cli("scan", "--quarantine").code == 1
    assert os.listdir(root) == ["good"] and not os.listdir(home / ".claude/skills")
    assert (source / "inner/SKILL.md").exists()
    assert cli("scan").code == 0
    assert cli("restore", "--all").code == 0
    assert snapshot_tree(home) == before


def test_scan_project_only_moves_nothing_outside_project(home, cli):
    outside, inside = (
        write_named_skill(home / "shared/a"),
        write_named_skill(home / "project/.agents/skills/b"),
    )
    (home / "project/.claude").mkdir()
    (home / "project/.claude/skills").symlink_to(outside.parent)
    result = cli("scan", "--project-only", "--quarantine")
    assert result.code == 1 and f"left {outside}" in result.err
    assert (outside.exists(), inside.exists()) == (True, False)


def test_scan_quarantines_loose_file_alone(home, devnet, cli):
    root = write_named_skill(home / ".agents/skills")
    stamp_and_sync(devnet, write_named_skill(root / "good"))
    write_named_skill(root / "bad")
    before = snapshot_tree(home)
    assert "stay" not in cli("scan", "--quarantine").err
    assert (os.listdir(root), cli("scan").code) == (["good"], 0)
    assert (cli("restore", "--all").code, snapshot_tree(home)) == (0, before)


def test_restore_continues_after_conflict(home, cli):
    first, second = (write_named_skill(home / ".claude/skills" / name) for name in "ab")
    cli("scan", "--quarantine")
    first.mkdir()
    result = cli("restore", "--all")
    assert result.code == 2 and "exists again" in result.err and second.exists()
    assert cli("restore").out.split()[1:] == [str(first)]


@pytest.mark.parametrize("location", ["a/inner", "__pycache__/inner", "link", "unreadable/inner"])
def test_scan_finds_every_nested_skill(home, cli, location):
    outer = write_named_skill(home / ".codex/skills/outer")
    if location == "link":
        (outer / location).symlink_to(write_named_skill(home / "elsewhere"))
    else:
        write_named_skill(outer / location)
    if location.startswith("unreadable"):
        (outer / "broken").symlink_to("nowhere")
    paths = {line["path"] for line in parse_json_lines(cli("scan", "--json", "--host", "codex"))}
    assert paths == {str(outer), str(outer / location)}
