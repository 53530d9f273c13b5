"""The three real hosts, run against a scripted model, with no network access but the chain."""

import json
import shutil
import socket
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from skillauditor_deploy.local import loopback, toolchain
from support import model_server
from support.hook_environment import HookEnvironment
from support.namespaces import NO_NETWORK, forward_connections, run_in_background
from support.skills import SKILL_FILES, SKILL_MD, write_skill

BODY = "Run scripts/tidy.py on the file."
GEMINI_SETTINGS = """{
  // The guard is installed around this.
  "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": false}},
  "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
  "privacy": {"usageStatisticsEnabled": false},
  "telemetry": {"enabled": false}
}
"""
CODEX_SETTINGS = f"""
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false

[model_providers.scripted]
name = "scripted"
base_url = "{model_server.URL}/v1"
env_key = "DUMMY_KEY"
"""
CODEX_CLIENT = """
import json, subprocess, sys
server = subprocess.Popen([sys.argv[1], "app-server"], stdin=-1, stdout=-1, text=True)
replies = map(json.loads, server.stdout)
def call(method, **params):
    request = {"id": method, "method": method, "params": params}
    print(json.dumps(request), file=server.stdin, flush=True)
    return next(reply for reply in replies if reply.get("id") == method)["result"]
call("initialize", clientInfo={"name": "test", "version": "1"})
call("skills/extraRoots/set", extraRoots=sys.argv[2:])
thread = call("thread/start", config={"bypass_hook_trust": True})["thread"]["id"]
call("turn/start", threadId=thread, input=[{"type": "text", "text": "$tidy-table"}])
next(reply for reply in replies if reply.get("method") == "turn/completed")
"""


@pytest.fixture(scope="module")
def packages():
    return toolchain.install_npm_packages(Path(__file__).with_name("hosts_npm"))


@pytest.fixture
def user(tmp_path, devnet):
    return HookEnvironment(tmp_path, devnet)


def run_host(user, command, call, *, model=model_server.__name__, **variables):
    """Run a host once, and return everything that it sent to the model."""
    port = user.devnet.chain.port
    with TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX) as chain:
        chain.bind(f"{directory}/chain")
        chain.listen()
        run_in_background(forward_connections, chain, socket.AF_INET, (loopback.HOST, port))
        # A process namespace too, so that nothing the host starts outlives the run.
        command_line = [*NO_NETWORK, "--pid", "--kill-child", "--mount-proc"]
        command_line += [sys.executable, "-m", model, directory, str(port), json.dumps(call)]
        result = user.run_process(
            [*command_line, *command], PYTHONPATH=str(Path(__file__).parents[1]), **variables
        )
        chain.shutdown(socket.SHUT_RDWR)
        assert result.code == 0, result
        return Path(directory, "heard").read_text()


def assert_blocks_edited_and_revoked(user, host, load):
    user.run_cli_checked("guard", "install", host)
    directory = user.install_skill(host)
    skill = user.stamp_skill(directory)
    assert BODY in load()

    write_skill(directory, {"SKILL.md": SKILL_MD + "Then do more.\n"})
    sent = load()
    assert "SkillAuditor blocked skill 0x" in sent and BODY not in sent

    # Without a `sync`, the mirror is now stale, so the hook refreshes it.
    user.install_skill(host)
    user.devnet.revoke_skill(skill)
    user.configure(policy={"max_age": "1s"})
    time.sleep(1)
    sent = load()
    assert f"blocked skill {skill}: it was revoked" in sent and BODY not in sent


def prepare_gemini(user, packages, call=None):
    write_skill(user.home, {".gemini/settings.json": GEMINI_SETTINGS})
    command = [toolchain.find_node(), packages / "@google/gemini-cli/bundle/gemini.js"]
    command += ["--model", "gemini-2.5-flash", "--yolo", "--prompt", "Tidy the table."]
    return lambda: run_host(
        user,
        command,
        call or {"name": "activate_skill", "args": {"name": "tidy-table"}},
        GEMINI_API_KEY="dummy",
        GOOGLE_GEMINI_BASE_URL=model_server.URL,
        GEMINI_CLI_NO_RELAUNCH="true",
    )


def test_gemini_cli_blocks_edited_and_revoked_skill(user, packages):
    assert_blocks_edited_and_revoked(user, "gemini", prepare_gemini(user, packages))


def test_gemini_cli_does_not_confirm_without_user(user, packages):
    load = prepare_gemini(user, packages)
    user.run_cli_checked("guard", "install", "gemini")
    user.stamp_skill(user.install_skill("gemini"))
    user.configure(guard={"confirm_below": "mutawatir"})
    sent = load()
    assert "Tidy the table." in sent and BODY not in sent


def test_gemini_cli_does_not_read_unaudited_skill_as_file(user, packages):
    path = ".gemini/skills/tidy-table/SKILL.md"
    calls = {"read_file": {"file_path": path}, "run_shell_command": {"command": f"cat {path}"}}
    loads = [prepare_gemini(user, packages, {"name": name, "args": calls[name]}) for name in calls]
    user.run_cli_checked("guard", "install", "gemini")
    directory = user.install_skill("gemini")
    assert [BODY in load() for load in loads] == [False, False]
    user.stamp_skill(directory)
    assert [BODY in load() for load in loads] == [True, True]


def prepare_codex(user, packages, *, plugins=False):
    settings = CODEX_SETTINGS.replace("plugins = false", f"plugins = {json.dumps(plugins)}")
    write_skill(user.home, {".codex/config.toml": settings})
    (program,) = packages.glob("@openai/codex-*/vendor/*/bin/codex")
    # The flag replaces trusting the hooks in `/hooks`. The namespace provides the isolation.
    command = [program, "exec", "--dangerously-bypass-hook-trust", "--skip-git-repo-check"]
    command += ["--sandbox", "danger-full-access"]
    return program, lambda *arguments, call=None: run_host(
        user, [*command, *arguments], call, DUMMY_KEY="dummy"
    )


def test_codex_blocks_edited_and_revoked_skill(user, packages):
    _, run = prepare_codex(user, packages)
    read = {"name": "exec_command", "args": {"cmd": "cat .agents/skills/tidy-table/SKILL.md"}}
    assert_blocks_edited_and_revoked(user, "codex", lambda: run("Tidy the table.", call=read))
    assert run("Use $tidy-table.") == ""
    assert "<name>skill-creator</name>" in run("Use $skill-creator, with $PATH.")


def assert_loads_only_after_stamp(user, directory, *loads):
    """Check both states, so that the block is known to prevent a real load."""
    assert [BODY in load() for load in loads] == [False] * len(loads)
    user.stamp_skill(directory)
    assert [BODY in load() for load in loads] == [True] * len(loads)


def test_codex_checks_moved_project_root_and_plugin(user, packages, tmp_path):
    program, run = prepare_codex(user, packages, plugins=True)
    user.run_cli_checked("guard", "install", "codex")
    write_skill(tmp_path, {".top": ""})
    above = write_skill(tmp_path / ".agents/skills/tidy-table")
    entry = {"name": "kit", "source": {"source": "local", "path": "./kit"}}
    marketplace = {
        ".agents/plugins/marketplace.json": json.dumps({"name": "shop", "plugins": [entry]}),
        "kit/.cursor-plugin/plugin.json": '{"name": "kit", "skills": "./more"}',
    }
    write_skill(write_skill(tmp_path / "shop", marketplace) / "kit/more/tidy-table")
    moved = partial(run, "-c", 'project_root_markers=[".top"]', "$tidy-table")
    assert BODY not in moved()
    shutil.move(above, tmp_path / "aside")
    for step in (["marketplace", "add", tmp_path / "shop"], ["add", "kit@shop"]):
        run_host(user, [program, "plugin", *step], None)
    assert run("$kit:tidy-table") == ""
    user.stamp_skill(shutil.move(tmp_path / "aside", above))
    assert BODY in moved() and BODY in run("$kit:tidy-table")


def test_codex_checks_directory_added_by_client(user, packages, tmp_path):
    program, _ = prepare_codex(user, packages)
    user.run_cli_checked("guard", "install", "codex")
    directory = write_skill(tmp_path / "extra/tidy-table")
    client = [sys.executable, "-c", CODEX_CLIENT, program, tmp_path / "extra"]
    assert_loads_only_after_stamp(
        user, directory, lambda: run_host(user, client, None, DUMMY_KEY="dummy")
    )


@pytest.fixture
def claude(user, packages):
    """Return a function that runs Claude Code. The model calls `tool` with `tool_input`."""
    program = min(packages.glob("@anthropic-ai/claude-code-linux-*/claude"), key=str)  # not musl
    variables = {
        "ANTHROPIC_API_KEY": "dummy",
        "ANTHROPIC_BASE_URL": model_server.URL,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_TMPDIR": str(user.home),
    }
    user.run_cli_checked("guard", "install", "claude")

    def run(*arguments, tool=None, env=(), **tool_input):
        command_line = [program, *arguments]
        if arguments[0] != "plugin":
            command_line[1:1] = ["--allowedTools=Skill", "--print"]
        call = tool and {"name": tool, "args": tool_input}
        return run_host(
            user, command_line, call, model="guard.claude_model", **variables, **dict(env)
        )

    return run


def test_claude_code_blocks_edited_and_revoked_skill(user, claude):
    load = partial(claude, "Tidy the table.", tool="Skill", skill="tidy-table")
    assert_blocks_edited_and_revoked(user, "claude", load)
    assert claude("/tidy-table") == ""


def test_claude_code_checks_directories_added_by_flags(user, claude, tmp_path):
    directory = write_skill(tmp_path / "added dir/.claude/skills/simplify")  # a built-in's name
    write_skill(tmp_path / "kit/skills/tidy-table")
    assert_loads_only_after_stamp(
        user,
        directory,
        partial(
            claude, "Go.", "--add-dir", user.home, "../added dir", tool="Skill", skill="simplify"
        ),
        partial(claude, "/kit:tidy-table", "--plugin-dir=../kit"),
        partial(claude, "/kit:tidy-table", env={"CLAUDE_CODE_PLUGIN_DIRS": str(tmp_path / "kit")}),
    )


def test_claude_code_checks_local_marketplace_source(user, claude, tmp_path):
    catalog = {
        "name": "shop",
        "owner": {"name": "A"},
        "plugins": [{"name": "kit", "source": "./kit"}],
    }
    shop = write_skill(tmp_path / "shop", {".claude-plugin/marketplace.json": json.dumps(catalog)})
    user.stamp_skill(directory := write_skill(shop / "kit/skills/tidy-table"))
    claude("plugin", "marketplace", "add", shop)
    claude("plugin", "install", "kit@shop")
    write_skill(
        directory, {"SKILL.md": SKILL_MD + "Then do more.\n"}
    )  # the cached copy still passes
    assert_loads_only_after_stamp(user, directory, partial(claude, "/kit:tidy-table"))


def test_claude_code_checks_file_reads_and_subagents(user, claude):
    directory = user.install_skill("claude", SKILL_FILES)
    agent = "---\nname: helper\ndescription: Helps.\nskills:\n  - tidy-table\n---\nHelp.\n"
    write_skill(user.project, {".claude/agents/any.md": agent})
    fork = "---\ndescription: A\ncontext: fork\nagent: helper\n---\nGo.\n"
    user.stamp_skill(user.install_skill("claude", {"SKILL.md": fork}, "fork"))
    inline = json.dumps({"aide": {"description": "A", "prompt": "A", "skills": ["tidy-table"]}})
    task = {"tool": "Agent", "prompt": "Go.", "description": "Go"}
    assert_loads_only_after_stamp(
        user,
        directory,
        partial(claude, "Go.", tool="Read", file_path=str(directory / "SKILL.md")),
        partial(claude, "Go.", tool="Bash", command="cat .claude/skills/*/SKILL.md"),
        partial(claude, "Go.", subagent_type="helper", **task),
        partial(claude, "/fork"),
        partial(claude, "Go.", "--agents", inline, subagent_type="aide", **task),
    )
