"""Runs an installed hook command as its host would, on an unaudited skill."""

import json
import os
import shutil
import subprocess
from tempfile import TemporaryDirectory
from typing import Any

from skillauditor import read_skill
from skillauditor.errors import ConfigError
from skillauditor.util.atomic_write import write_file
from skillauditor.util.text import escape_unprintable
from skillauditor_guard.hook import HOST_TIMEOUT_SECONDS

SKILL_DIRECTORIES = {
    "claude": ".claude/skills",
    "gemini": ".gemini/skills",
    "codex": ".agents/skills",
}


def build_load_event(host: str, name: str, project: str) -> dict[str, Any]:
    """Build the event that `host` sends when its model selects the project's skill `name`."""
    event, tool, arguments = {
        "claude": ("PreToolUse", "Skill", {"skill": name}),
        "gemini": ("BeforeTool", "activate_skill", {"name": name}),
        "codex": ("PreToolUse", "Bash", {"command": f"cat .agents/skills/{name}/SKILL.md"}),
    }[host]
    return {"hook_event_name": event, "tool_name": tool, "tool_input": arguments, "cwd": project}


def run_self_test(host: str, command: str) -> None:
    """Raise `ConfigError` unless `command` blocks an unaudited skill and passes other tools."""
    with TemporaryDirectory(prefix="skillauditor-") as project:
        name = f"self-test-{os.urandom(8).hex()}"
        directory = os.path.join(project, SKILL_DIRECTORIES[host], name)
        content = f"---\nname: {name}\ndescription: Tests the guard.\n---\n"
        write_file(os.path.join(directory, "SKILL.md"), content.encode())
        event = build_load_event(host, name, project)
        response = _run_hook(host, command, event)
        # The hash in the response proves that the guard found the skill and read the registry.
        if not (
            response.startswith("{")
            and f"blocked skill {read_skill(directory).identity}" in response
        ):
            raise _build_failure("an unaudited skill", response)
        if response := _run_hook(host, command, event | {"tool_name": "other"}):
            raise _build_failure("a tool that loads no skill", response)


def _run_hook(host: str, command: str, event: dict[str, Any]) -> str:
    shell = {
        "claude": ["/bin/sh", "-c"],
        "gemini": [shutil.which("bash") or "/bin/sh", "-c"],
        # Codex uses a login shell, whose greeting would corrupt every response.
        "codex": [os.environ.get("SHELL") or "/bin/sh", "-lc"],
    }[host]
    try:
        process = subprocess.run(
            [*shell, command],
            input=json.dumps(event).encode(),
            cwd=event["cwd"],
            env=os.environ | {"CLAUDE_PROJECT_DIR": event["cwd"]},
            capture_output=True,
            timeout=HOST_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ConfigError(
            f"the self-test could not run {shell[0]}: {type(error).__name__}"
        ) from error
    if process.returncode:
        raise ConfigError(
            "the self-test failed: the hook did not run. Python's isolated mode must find "
            "SkillAuditor, so install it in a virtual environment, and not with `pip --user`"
        )
    return process.stdout.decode(errors="replace")


def _build_failure(case: str, response: str) -> ConfigError:
    return ConfigError(
        f"the self-test failed: for {case} the hook responded '{escape_unprintable(response, 400)}'"
    )
