"""The hook receives every command and read. Those that load no skill must pass quickly."""

import json
import os
import subprocess
import sys

import pytest

from skillauditor_guard import hook
from skillauditor_guard.discovery import roots
from skillauditor_guard.hook import claude, codex, parent_process
from support.hook_environment import isolate_home
from support.skills import write_skill

UNBOUNDED_GLOB = "loop" + "/*" * 12
COMMANDS = {
    "nul": "echo a\0b ~\0x x\0/* a\0/*/b",
    "lone surrogate": "echo \ud800 ~\ud800 \ud800/* ${\ud800}",
    "unclosed quotes": 'echo it\'s "a\\" `b $(c ${d',
    "glob over a symlink cycle": f"ls {UNBOUNDED_GLOB}",
    "a deep pattern": "ls " + "*/" * 2000,
    "cd through symlinks": "cd loop; " + "".join(f"cd {name}; " for name in "abcdefgh" * 4),
    "long words": f"echo a/{'[' * 50_000} {'${' * 200_000}",
    "skillauditor help": "skillauditor approve --help; skillauditor restore -h",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    isolate_home(tmp_path, monkeypatch)
    (tmp_path / "project/loop").mkdir(parents=True)
    for name in "abcdefgh":
        (tmp_path / "project/loop" / name).symlink_to(".")
    return tmp_path / "project"


def make_event(project, tool="Bash", **arguments):
    fields = {"tool_name": tool, "tool_input": arguments, "cwd": str(project)}
    return {"hook_event_name": "PreToolUse", **fields}


def is_passed(host, data, command_line=()):
    command_line = [*command_line, sys.executable, "-I", "-c", hook.BOOTSTRAP_CODE, host]
    process = subprocess.run(command_line, input=data, capture_output=True)
    return (process.returncode, process.stdout) == (0, b"")


@pytest.mark.parametrize("host", ["claude", "codex"])
@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_hook_passes_unusual_command(project, host, command):
    assert is_passed(
        host, json.dumps(make_event(project, command=f"echo skill; {command}")).encode()
    )


@pytest.mark.parametrize("path", [rb"~\u0000", rb"~\ud800", b"caf\xe9"])
def test_hook_passes_unusual_path(project, path):
    data = json.dumps(make_event(project, "Read", file_path="PATH")).encode()
    assert is_passed("claude", data.replace(b"PATH", path))


@pytest.mark.parametrize("host", ["claude", "codex"])
def test_hook_passes_in_deleted_working_directory(project, host):
    deleting_wrapper = [
        "/bin/sh",
        "-c",
        '/bin/mkdir "$0" && cd "$0" && /bin/rmdir "$0" && exec "$@"',
    ]
    data = json.dumps(make_event(project / "gone", command="ls skills/* ../x; cd ..")).encode()
    assert is_passed(host, data, [*deleting_wrapper, project / "gone"])


def test_parse_event_finds_skill_after_unbounded_glob(project):
    directory = write_skill(project / ".agents/skills/bad")
    for host in (claude, codex):
        event = make_event(project, command=f"ls {UNBOUNDED_GLOB}; cat .agents/*/[a-c]a?/SKILL.md")
        assert list(host.parse_event(event, str(project)).skill_directories) == [str(directory)]
        assert host.parse_event(
            make_event(project, command=f"cat {UNBOUNDED_GLOB}/SKILL.md"), str(project)
        ).has_unresolved_skill


def test_parse_event_does_not_walk_project_for_file_read(project, monkeypatch):
    def get_checked_directories(directory):
        read = make_event(project, "Read", file_path=f"{write_skill(project / directory)}/SKILL.md")
        return [
            os.path.relpath(path, project)
            for path in claude.parse_event(read, str(project)).skill_directories
        ]

    monkeypatch.setattr(roots, "find_nested_claude_roots", None)
    assert get_checked_directories("drafts/skills/a") == []
    for installed in ("deep/.claude/skills/a", ".agents/skills/a", ".gemini/skills/a"):
        assert get_checked_directories(installed) == [installed]


def test_parse_event_without_host_command_line_flags_only_skill_loads(project, monkeypatch):
    def raise_permission_error(*arguments):
        raise PermissionError

    monkeypatch.setattr(parent_process.ParentProcess, "_read_proc_files", raise_permission_error)
    monkeypatch.setattr(parent_process, "_read_ps_output", raise_permission_error)
    draft = write_skill(project / "draft") / "SKILL.md"
    for ordinary in (
        make_event(project, "Read", file_path=str(draft)),
        make_event(project, "Agent"),
    ):
        request = claude.parse_event(ordinary, str(project))
        assert not (request.skill_directories or request.has_unresolved_skill)
    assert claude.parse_event(
        make_event(project, "Skill", skill="simplify"), str(project)
    ).has_unresolved_skill


def test_parse_event_maps_file_to_skill_despite_hidden_main_file(project):
    directory = write_skill(
        project / ".agents/skills/bad", {"SKILL.md": "A.", ".x/SKILL.md": "B.", ".x/run.py": ""}
    )
    request = codex.parse_event(
        make_event(project, command=f"python {directory}/.x/run.py"), str(project)
    )
    assert request.skill_directories == [str(directory)]
