"""Each host's settings file, and the events that the guard subscribes to."""

import os
from typing import Any, NamedTuple

from skillauditor_guard.hook import HOST_TIMEOUT_SECONDS


class HostDefinition(NamedTuple):
    """How to install the hook in one host."""

    name: str
    home_variable: str
    """The environment variable that overrides `default_home`."""
    default_home: str
    settings_file: str
    event_matchers: dict[str, str | None]
    """The tool matcher of each event, or None if it has none."""
    timeout: int = HOST_TIMEOUT_SECONDS
    allows_comments: bool = False
    """Whether the host accepts comments in its settings file."""

    @property
    def settings_path(self) -> str:
        """The absolute path of the user's settings file."""
        base = os.environ.get(self.home_variable) or os.path.expanduser(self.default_home)
        return os.path.abspath(os.path.join(base, self.settings_file))

    def build_handler(self, command: str) -> dict[str, Any]:
        """Build the settings entry that runs `command`."""
        return {"type": "command", "command": command, "timeout": self.timeout}


HOST_DEFINITIONS = {
    host.name: host
    for host in (
        HostDefinition(
            "claude",
            "CLAUDE_CONFIG_DIR",
            "~/.claude",
            "settings.json",
            {
                "PreToolUse": "Skill|Agent|Task|Read|Bash",
                "UserPromptExpansion": None,
                "DirectoryAdded": None,
            },
        ),
        HostDefinition(
            "gemini",
            "GEMINI_CLI_HOME",
            "~",
            ".gemini/settings.json",
            {"BeforeTool": "^(activate_skill|read_file|run_shell_command)$"},
            timeout=HOST_TIMEOUT_SECONDS * 1000,
            allows_comments=True,
        ),
        HostDefinition(
            "codex",
            "CODEX_HOME",
            "~/.codex",
            "hooks.json",
            {"PreToolUse": "Bash", "UserPromptSubmit": None},
        ),
    )
}
