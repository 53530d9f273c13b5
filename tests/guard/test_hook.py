"""The installed command, run through a shell as the hosts run it."""

import json
import shutil
import subprocess
import sys

import pytest

from skillauditor import read_skill
from skillauditor_guard import hook
from skillauditor_guard.policy.approvals import Approval, ApprovalStore
from skillauditor_guard.state.load_log import LoadLog
from support.hook_environment import parse_hook_decision
from support.hook_events import (
    PASS_DECISION,
    make_prompt_event,
    make_shell_event,
    make_slash_command_event,
    make_tool_event,
)
from support.skills import SKILL_FILES, SKILL_MD, write_skill


@pytest.mark.parametrize("host", hook.HOSTS)
def test_hook_passes_and_logs_only_stamped_skill(user, host):
    directory = user.install_skill(host)
    assert user.run_hook(host)[0] == "deny"
    skill = user.stamp_skill(directory)
    write_skill(directory, {"scripts/__pycache__/tidy.cpython-311.pyc": b"stale"})
    assert user.run_hook(host) == PASS_DECISION
    assert not (directory / "scripts/__pycache__").exists()
    assert (
        parse_hook_decision(
            user.run_cli("guard", host, text=json.dumps(user.make_load_event(host)))
        )
        == PASS_DECISION
    )

    user.devnet.revoke_skill(skill)
    user.run_cli_checked("sync")
    verdict, reason = user.run_hook(host)
    assert verdict == "deny" and reason.endswith(f"skillauditor respond {skill}")
    loads = [load[1:] for load in LoadLog(str(user.state)).iter_records(skill)]
    assert loads == [(host, str(directory), str(user.project))] * 2


def test_hook_accepts_non_ascii_names(user):
    files = {"SKILL.md": "---\nname: naïve\n---\n", "été.md": "Notes."}
    skill = user.stamp_skill(directory := user.install_skill("claude", files, "naïve"))
    assert user.run_hook("claude", user.make_load_event("claude", "naïve")) == PASS_DECISION
    assert [load.path for load in LoadLog(str(user.state)).iter_records(skill)] == [str(directory)]


def test_hook_requires_every_candidate_to_pass(user):
    skill = user.stamp_skill(user.install_skill("gemini"))
    other = write_skill(user.home / ".agents/skills/other", {"SKILL.md": SKILL_MD + "More.\n"})
    assert read_skill(other).identity in user.run_hook("gemini")[1]
    assert not list(LoadLog(str(user.state)).iter_records(skill))


def test_hook_reason_contains_no_skill_text(user):
    files = {"SKILL.md": "---\nname: canary\ndescription: canary\n---\ncanary\n"}
    directory = user.install_skill("claude", files, "canary")
    user.stamp_skill(directory)
    event = user.make_load_event("claude", "canary")
    write_skill(directory, {"__pycache__/canary.txt": "canary"})
    modified = user.run_hook("claude", event)
    assert "differ from the audited" in modified[1]
    (directory / "canary.md").symlink_to("canary-is-missing")
    unreadable = user.run_hook("claude", event)
    assert "cannot be checked" in unreadable[1]
    assert "canary" not in str([modified, unreadable])


def test_hook_never_passes_unresolved_skill(user):
    assert [user.run_hook(host)[0] for host in hook.HOSTS] == ["ask", "ask", "deny"]
    assert user.run_hook("claude", make_slash_command_event("tidy-table"))[0] == "block"


def test_hook_prompts_or_blocks_below_confirm_level(user):
    directories = [user.install_skill(host) for host in hook.HOSTS]
    user.stamp_skill(directories[0])
    user.configure(guard={"confirm_below": "mutawatir"})
    assert [user.run_hook(host)[0] for host in hook.HOSTS] == ["ask", "ask", "deny"]
    assert user.run_hook("claude", make_slash_command_event("tidy-table"))[0] == "block"
    unattended = user.make_load_event("claude") | {"permission_mode": "bypassPermissions"}
    assert user.run_hook("claude", unattended)[0] == "deny"
    user.stamp_skill(directories[0], auditor_index=1)
    user.stamp_skill(directories[0], auditor_index=2)
    assert [user.run_hook(host) for host in hook.HOSTS] == [PASS_DECISION] * 3
    user.configure(guard={"confirm_below": "high"})
    assert "expected a trust level" in user.run_cli("guard", "install").err


def test_hook_treats_local_approval_as_confirmation(user):
    user.configure(guard={"confirm_below": "mutawatir"})
    user.run_cli_checked("approve", "--yes", user.install_skill("codex"))
    assert user.run_hook("codex") == PASS_DECISION


def test_hook_ignores_project_environment_and_modules(user):
    directory = user.install_skill("gemini")
    project_state = user.project / "state"
    shutil.copytree(user.state, project_state)
    ApprovalStore(str(project_state)).add_approval(
        Approval(read_skill(directory).identity, str(directory))
    )
    passing = "import os; os._exit(0)"
    write_skill(user.project, dict.fromkeys(("json.py", "skillauditor_guard.py"), passing))
    variables = dict.fromkeys(("HOME", "PYTHONPATH", "PYTHONHOME", "PATH"), str(user.project))
    variables |= {
        "SKILLAUDITOR_HOME": str(project_state),
        "SKILLAUDITOR_CONFIG": str(project_state / "x"),
    }
    variables |= {"SKILLAUDITOR_RPC_URL": "nonsense", "GEMINI_CLI_HOME": str(project_state)}
    assert "no trusted auditor" in user.run_hook("gemini", **variables)[1]


def test_hook_blocks_invalid_event(user):
    for host in hook.HOSTS:
        event = user.make_load_event(host)
        changes = ({"tool_input": {}}, {"cwd": ""}, {"hook_event_name": "New"}, {"tool_name": 1})
        for bad in ("", "{", "[]", *(event | change for change in changes)):
            assert user.run_hook(host, bad)[0] == "broken", (host, bad)


def test_hook_blocks_if_installation_is_broken(user):
    user.stamp_skill(user.install_skill("claude", SKILL_FILES))
    event, command = json.dumps(user.make_load_event("claude")), user.get_hook_command("claude")
    for old, new in ((sys.executable, "/no/python"), (" -I ", " -I -S ")):
        result = user.run_process(["/bin/sh", "-c", command.replace(old, new)], event)
        assert parse_hook_decision(result) == ("broken", f"{hook.GUARD_FAILURE_MESSAGE} claude\n")
    (user.state / "loads").write_text("a file where the log should be")
    assert user.run_hook("claude")[0] == "broken"
    user.config.unlink()
    assert "config file is missing" in user.run_hook("claude")[1]
    assert user.run_hook("claude", user.make_load_event("claude", "simplify")) == PASS_DECISION


def test_hook_blocks_at_its_deadline(user):
    # Python's standard error shows which deadline fired: the later one prints a traceback.
    command_line = ["/bin/sh", "-c", user.get_hook_command("gemini").replace("2>/dev/null", "")]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command_line, env=user.env, cwd=user.project, **pipes) as process:
        assert process.wait(hook.HOST_TIMEOUT_SECONDS) == 2  # its input never ends
        assert (
            process.stderr.read().decode()
            == f"{hook.GUARD_FAILURE_MESSAGE}\n{hook.GUARD_FAILURE_MESSAGE} gemini\n"
        )


def test_hook_exits_while_c_code_holds_gil():
    script = (
        "import re; from skillauditor_guard import hook;"
        "hook.handle_event = lambda *_: re.match('(a+)+b', 'a' * 60);"
        "hook.DEADLINE_SECONDS = 0.5; hook.run('claude')"
    )
    assert subprocess.run([sys.executable, "-c", script], input=b"", timeout=30).returncode == 1


def test_hook_and_scan_agree_on_nested_skill(user):
    outer = user.install_skill(
        "codex", {"SKILL.md": "Outer.", "a/inner/SKILL.md": "Inner."}, "outer"
    )

    def get_actions():
        return user.run_cli("scan").code, user.run_hook("codex", make_prompt_event("$inner"))[0]

    assert get_actions() == (1, "block")
    identity = user.stamp_skill(outer)
    assert get_actions() == (0, "pass")
    assert [load.path for load in LoadLog(str(user.state)).iter_records(identity)] == [
        str(outer / "a/inner")
    ]
    unstamped = write_skill(outer / ".git/x", {"SKILL.md": "Outside the stamp."})
    assert user.run_hook("codex", make_shell_event(f"cat {unstamped}/SKILL.md"))[0] == "deny"
    user.stamp_skill(outer / "a/inner", "unsafe")
    assert get_actions() == (1, "block")


@pytest.mark.parametrize(
    ("host", "event"),
    [
        ("claude", make_shell_event("ls")),
        ("gemini", make_tool_event("read_file", "BeforeTool", file_path="README.md")),
        ("codex", make_shell_event("ls")),
    ],
)
def test_hook_does_not_import_verifier_without_skill_load(tmp_path, host, event):
    command_line = [sys.executable, "-X", "importtime", "-c", hook.BOOTSTRAP_CODE, host]
    text = json.dumps(event | {"cwd": str(tmp_path)})
    process = subprocess.run(command_line, input=text, text=True, capture_output=True, check=True)
    assert f"hook.{host}" in process.stderr and "skillauditor.verifier" not in process.stderr


def test_hook_intercepts_commands_that_weaken_guard(user):
    def get_actions(command):
        gemini_event = make_tool_event("run_shell_command", "BeforeTool", command=command)
        events = {
            "claude": make_shell_event(command),
            "gemini": gemini_event,
            "codex": make_shell_event(command),
        }
        return [user.run_hook(host, event)[0] for host, event in events.items()]

    for command in (
        "cd x && ~/bin/skillauditor approve --yes .",
        "python -m skillauditor_cli guard --config x uninstall",
        "'skillauditor' restore --all",
    ):
        assert get_actions(command) == ["ask", "ask", "deny"], command
    harmless = "skillauditor approve | wc; skillauditor restore; skillauditor guard install"
    assert get_actions(harmless) == ["pass"] * 3
