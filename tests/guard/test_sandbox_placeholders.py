"""Write grants that do not exist when the command starts."""

import os
import subprocess

import pytest

from support import sandbox_helpers
from support.sandbox_helpers import UNPRIVILEGED
from support.skills import write_skill

sandbox_environment = sandbox_helpers.sandbox_environment
sandbox_services = sandbox_helpers.sandbox_services

TOOLS = ["cat", "chmod", "ln", "ls", "mkdir", "mv", "rm"]


def test_run_expands_globs_and_grants_missing_paths(sandbox_environment):
    write_skill(
        sandbox_environment.workspace,
        {"docs/a.md": "a\n", "docs/deep/b.md": "b\n", "docs/c.txt": "c"},
    )
    skill = sandbox_environment.create_skill(
        programs=TOOLS, read=["docs/**/*.md"], write=["out", "un/used", "un.txt"]
    )
    result = sandbox_environment.run_shell(
        skill, "mkdir out && cat docs/a.md docs/deep/b.md docs/c.txt > out/all"
    )
    assert list(result.denials) == ["read $WORKSPACE/docs/c.txt"]
    assert (sandbox_environment.workspace / "out/all").read_text() == "a\nb\n"
    assert sorted(os.listdir(sandbox_environment.workspace)) == [".git", "docs", "notes.md", "out"]


@pytest.mark.parametrize("user", [(), UNPRIVILEGED], ids=["root", "user"])
def test_placeholder_file_appears_absent(sandbox_environment, user):
    sandbox_environment.user_command_prefix = user
    skill = sandbox_environment.create_skill(
        programs=["cat", "cp"], read=["notes.md"], write=["a.txt", "b.txt", "c.txt"]
    )
    script = """
        test -e a.txt || cat c.txt || echo absent
        cp notes.md a.txt; : > b.txt; test -e b.txt && cat a.txt
    """
    result = sandbox_environment.run_shell(skill, script)
    assert (result.out, result.denials) == ("absent\ncanary-notes\n", {})
    assert sorted(path.name for path in sandbox_environment.workspace.glob("*.txt")) == [
        "a.txt",
        "b.txt",
    ]


def test_placeholder_directory_stays_after_mkdir(sandbox_environment):
    sandbox_environment.run_shell(
        sandbox_environment.create_skill(programs=TOOLS, write=["made", "unused"]), "mkdir made"
    )
    assert (sandbox_environment.workspace / "made").is_dir() and not (
        sandbox_environment.workspace / "unused"
    ).exists()


def start_paused_run(sandbox_environment, skill, script=":"):
    """Start a run that executes `script` once its standard input is closed."""
    command = sandbox_environment.build_run_command(
        skill, "sh", "-c", f"echo ready; read _; {script}"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(
        sandbox_environment.wrap_command(*command), env=sandbox_environment.env, text=True, **pipes
    )
    assert process.stdout.readline() == "ready\n"
    return process


def test_placeholder_stays_while_another_run_uses_it(sandbox_environment):
    skill = sandbox_environment.create_skill(
        programs=TOOLS, write=["out/a", "out/b", "log.txt", "un.txt"]
    )
    first = start_paused_run(sandbox_environment, skill)
    script = "test -e log.txt || echo absent; mkdir out/a; echo 1 > out/a/x; echo 2 > log.txt"
    second = start_paused_run(sandbox_environment, skill, script)
    assert first.communicate(timeout=60) == ("", "")
    assert second.communicate(timeout=60) == ("absent\n", "")
    assert [
        (sandbox_environment.workspace / name).read_text() for name in ("out/a/x", "log.txt")
    ] == [
        "1\n",
        "2\n",
    ]
    assert os.listdir(sandbox_environment.workspace / "out") == ["a"]
    assert not (sandbox_environment.workspace / "un.txt").exists()
    assert os.listdir(sandbox_environment.state / "leases") == []


def test_placeholder_of_killed_run_appears_absent(sandbox_environment):
    skill = sandbox_environment.create_skill(write=["state.json"])
    killed = start_paused_run(sandbox_environment, skill)
    killed.kill()
    killed.communicate(timeout=60)
    assert (sandbox_environment.workspace / "state.json").exists()
    assert (
        sandbox_environment.run_shell(skill, "test -e state.json || echo absent").out == "absent\n"
    )
    assert not (sandbox_environment.workspace / "state.json").exists()


@pytest.mark.parametrize("narrow_first", [True, False])
def test_placeholder_keeps_writes_of_run_with_wider_grant(sandbox_environment, narrow_first):
    narrow = sandbox_environment.create_skill(write=["out", "log.txt", "un.txt"])
    wide = sandbox_environment.create_skill(
        programs=TOOLS, write=["."], directory=sandbox_environment.directory / "wide"
    )
    script = "mkdir -p out; exec 3>> log.txt; echo open; read _; echo 1 > out/x; echo 2 >&3"
    first = start_paused_run(sandbox_environment, narrow) if narrow_first else None
    second = start_paused_run(sandbox_environment, wide, script)
    first = first or start_paused_run(sandbox_environment, narrow)
    print(file=second.stdin, flush=True)
    assert second.stdout.readline() == "open\n"
    assert first.communicate(timeout=60) == second.communicate(timeout=60) == ("", "")
    written = [(sandbox_environment.workspace / name).read_text() for name in ("out/x", "log.txt")]
    assert written == ["1\n", "2\n"] and not (sandbox_environment.workspace / "un.txt").exists()


def test_placeholder_directory_is_claimed_once(sandbox_environment):
    skill = sandbox_environment.create_skill(programs=TOOLS, write=["lock"])
    runs = [
        start_paused_run(sandbox_environment, skill, "mkdir lock && echo mine") for _ in range(2)
    ]
    assert [run.communicate(timeout=60)[0] for run in runs] == ["mine\n", ""]
    assert (sandbox_environment.workspace / "lock").is_dir()


def test_cleanup_keeps_user_directory_that_replaced_placeholder(sandbox_environment):
    skill = sandbox_environment.create_skill(write=["out"])
    killed = start_paused_run(sandbox_environment, skill)
    killed.kill()
    killed.communicate(timeout=60)
    (sandbox_environment.workspace / "out").rmdir()
    (sandbox_environment.workspace / "out").mkdir()
    sandbox_environment.run_shell(skill, ":")
    assert (sandbox_environment.workspace / "out").is_dir()


def test_placeholder_file_cannot_be_removed_by_wider_run(sandbox_environment):
    narrow = start_paused_run(
        sandbox_environment,
        sandbox_environment.create_skill(write=["log.txt"]),
        "echo mine > log.txt",
    )
    sandbox_environment.run_shell(
        sandbox_environment.create_skill(
            programs=TOOLS, write=["."], directory=sandbox_environment.directory / "wide"
        ),
        "rm -f log.txt",
    )
    narrow.communicate(timeout=60)
    assert (sandbox_environment.workspace / "log.txt").read_text() == "mine\n"


@pytest.mark.parametrize("access", ["read", "write"])
def test_placeholder_of_later_run_is_claimed_only_with_write_grant(sandbox_environment, access):
    wide = sandbox_environment.create_skill(
        programs=TOOLS, **{access: ["."]}, directory=sandbox_environment.directory / "wide"
    )
    runs = [start_paused_run(sandbox_environment, wide, "mkdir out && echo made")]
    runs.append(
        start_paused_run(sandbox_environment, sandbox_environment.create_skill(write=["out"]))
    )
    was_created = "".join(run.communicate(timeout=60)[0] for run in runs) == "made\n"
    assert was_created == (sandbox_environment.workspace / "out").exists() == (access == "write")


@pytest.mark.parametrize("read", [[], ["."]])
def test_placeholder_parent_directory_can_be_created(sandbox_environment, read):
    skill = sandbox_environment.create_skill(
        programs=TOOLS, read=read, write=["out/report.txt", "a/b"]
    )
    assert (
        sandbox_environment.run_shell(skill, "mkdir out a a/b && echo hi > out/report.txt").err
        == ""
    )
    assert (sandbox_environment.workspace / "out/report.txt").read_text() == "hi\n"
    assert (sandbox_environment.workspace / "a/b").is_dir()


def test_placeholder_of_killed_run_does_not_block_removal(sandbox_environment):
    (sandbox_environment.workspace / "out").mkdir()
    killed = start_paused_run(
        sandbox_environment, sandbox_environment.create_skill(write=["out/log.txt"])
    )
    killed.kill()
    killed.communicate(timeout=60)
    wide = sandbox_environment.create_skill(
        programs=TOOLS, write=["."], directory=sandbox_environment.directory / "wide"
    )
    assert sandbox_environment.run_shell(wide, "rm -rf out").err == ""
    assert not (sandbox_environment.workspace / "out").exists()
