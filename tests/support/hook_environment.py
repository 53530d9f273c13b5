"""A user with a temporary home and project, whose hooks run as the hosts would run them."""

import json
import os
import subprocess
import sys
import tomllib

import tomli_w

from skillauditor import read_skill
from skillauditor_guard.install.self_test import SKILL_DIRECTORIES, build_load_event
from support.fixtures import CommandResult
from support.interpreter import WARNING_ENVIRONMENT, WARNING_FILTER
from support.skills import SKILL_FILES, write_skill

SETTINGS_PATHS = {
    "claude": ".claude/settings.json",
    "gemini": ".gemini/settings.json",
    "codex": ".codex/hooks.json",
}
AGENT_HOST_SCRIPT = "import os; exit(os.waitstatus_to_exitcode(os.system(os.environ['HOOK'])))"


class HookEnvironment:
    def __init__(self, directory, devnet):
        self.home, self.project, self.devnet = directory / "home", directory / "project", devnet
        self.home.mkdir()
        (self.project / ".git").mkdir(parents=True)
        self.env = {
            "HOME": str(self.home),
            "PATH": os.environ["PATH"],
            "SKILLAUDITOR_TRACEBACK": "1",
            **WARNING_ENVIRONMENT,
        }
        self.config = self.home / ".config/skillauditor/skillauditor.toml"
        self.state = self.home / ".local/share/skillauditor"
        self.run_cli_checked(
            "init", "--registry", devnet.deployment.registry, "--rpc-url", devnet.chain.url
        )

    def run_process(self, command_line, text="", **variables):
        options = {"capture_output": True, "text": True, "timeout": 90, "cwd": self.project}
        process = subprocess.run(command_line, input=text, env=self.env | variables, **options)
        return CommandResult(process.returncode, process.stdout, process.stderr)

    def run_cli(self, *arguments, **options):
        return self.run_process(
            [sys.executable, "-m", "skillauditor_cli", *map(str, arguments)], **options
        )

    def run_cli_checked(self, *arguments):
        result = self.run_cli(*arguments)
        assert result.code == 0, result
        return result.out

    def configure(self, **tables):
        self.config.write_text(tomli_w.dumps(tomllib.loads(self.config.read_text()) | tables))

    def install_skill(self, host, files=SKILL_FILES, name="tidy-table"):
        return write_skill(self.project / SKILL_DIRECTORIES[host] / name, files)

    def stamp_skill(self, directory, verdict="safe", auditor_index=0):
        """Stamp the skill, sync the mirror and return the skill's hash."""
        skill = read_skill(directory).identity
        self.devnet.stamp_skill(skill, verdict, auditor_index=auditor_index)
        self.run_cli_checked("sync")
        return skill

    def get_settings_path(self, host):
        return self.home / SETTINGS_PATHS[host]

    def get_hook_command(self, host):
        groups = next(iter(json.loads(self.get_settings_path(host).read_text())["hooks"].values()))
        return groups[-1]["hooks"][0]["command"]

    def make_load_event(self, host, name="tidy-table"):
        return build_load_event(host, name, str(self.project))

    def run_hook(self, host, event=None, flags=(), **variables):
        """Return the installed hook's action and reason, under a host that was given `flags`."""
        event = self.make_load_event(host) if event is None else event
        text = event if isinstance(event, str) else json.dumps({"cwd": str(self.project)} | event)
        # With -I, Python ignores PYTHONWARNINGS.
        command = self.get_hook_command(host).replace(" -I ", f" -I -W '{WARNING_FILTER}' ", 1)
        command_line = ["/bin/sh", "-c", command]
        if flags:
            command_line = [sys.executable, "-c", AGENT_HOST_SCRIPT, *map(str, flags)]
            variables["HOOK"] = command
        return parse_hook_decision(self.run_process(command_line, text, **variables))


def isolate_home(directory, monkeypatch):
    """Give this process a new home, and unset the variables that locate real skills."""
    hosts = ("CLAUDE", "CODEX", "GEMINI", "COPILOT", "OPENCLAW", "SKILLWARE", "VIRTUAL_", "CONDA")
    for name in [name for name in os.environ if name.startswith(hosts)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(directory / "home"))
    monkeypatch.setenv("PATH", str(directory / "bin"))
    return directory / "home"


def parse_hook_decision(result):
    if result.code:
        assert result.code == 2 and result.err and not result.out, result
        return "broken", result.err
    assert not result.err
    if not result.out:
        return "pass", ""
    response = json.loads(result.out)
    if hook_output := response.get("hookSpecificOutput"):
        return hook_output["permissionDecision"], hook_output["permissionDecisionReason"]
    return response["decision"], response["reason"]
