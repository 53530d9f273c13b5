"""Builds the shell command that a host runs as its hook.

A project controls a hook's environment and working directory. The command therefore starts from an
empty environment, and pins every setting that determines trust.
"""

import os
import shlex
import sys

from skillauditor.config import get_config_path, get_state_home
from skillauditor.errors import ConfigError
from skillauditor.util.text import escape_unprintable
from skillauditor_guard.hook import BLOCK_EXIT_CODE, BOOTSTRAP_CODE, GUARD_FAILURE_MESSAGE
from skillauditor_guard.install.hosts import HostDefinition
from skillauditor_guard.policy.authorization import is_inside_project

_PINNED_VARIABLES = ("CLAUDE_CODE_PLUGIN_CACHE_DIR", "SSL_CERT_FILE", "SSL_CERT_DIR")
# These vary between runs, and can only add skills to check.
_FORWARDED_VARIABLES = ("CLAUDE_CODE_PLUGIN_DIRS", "CLAUDE_CODE_PLUGIN_SEED_DIR")


def build_hook_command(host: HostDefinition, config: str | None = None) -> str:
    """Return the hook command for `host`.

    Raise `ConfigError` if the config or state is in the project, or a path cannot be quoted.
    """
    pinned = {
        "SKILLAUDITOR_CONFIG": get_config_path(config),
        "SKILLAUDITOR_HOME": get_state_home(),
    }
    for path in pinned.values():
        if is_inside_project(os.getcwd(), path):
            raise ConfigError(
                f"{escape_unprintable(path)} is inside the working directory, and a project "
                "must not choose whom to trust; move it, or install from another directory"
            )
    pinned["HOME"] = os.path.abspath(os.path.expanduser("~"))
    for name in (host.home_variable, *_PINNED_VARIABLES):
        if path := os.environ.get(name, ""):
            pinned[name] = os.path.abspath(os.path.expanduser(path))
    for value in (sys.executable, *pinned.values()):
        # Gemini CLI expands variables even inside quotes, and shells disagree on backslashes.
        if not value.isprintable() or {"$", "\\"} & set(value):
            raise ConfigError(
                f"{escape_unprintable(value)} cannot be quoted for every host; rename it"
            )
    if "=" in sys.executable:
        raise ConfigError(f"`env` cannot run {escape_unprintable(sys.executable)}; rename it")
    variables = (f"{name}={value}" for name, value in pinned.items())
    environment, project = shlex.join(variables), ""
    if host.name == "claude":
        environment += "".join(f' {name}="${name}"' for name in _FORWARDED_VARIABLES)
        project = ' "$CLAUDE_PROJECT_DIR"'
    python = shlex.join([sys.executable, "-I", "-c", BOOTSTRAP_CODE])
    # With LC_ALL=C, neither program loads locale files, and Python still decodes paths as UTF-8.
    line = f"LC_ALL=C /usr/bin/env -i LC_ALL=C {environment} {python}"
    block_command = shlex.quote(
        f'echo "{GUARD_FAILURE_MESSAGE} {host.name}" >&2; exit {BLOCK_EXIT_CODE}'
    )
    return f"{line} {host.name}{project} 2>/dev/null || /bin/sh -c {block_command}"


def is_guard_handler(handler: object) -> bool:
    """Return whether `handler`, an entry in a host's settings, runs the guard."""
    return isinstance(handler, dict) and BOOTSTRAP_CODE in str(handler.get("command"))
