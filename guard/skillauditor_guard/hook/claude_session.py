"""The directories, plugins and agents that Claude Code received from flags or `/add-dir`."""

import os

from skillauditor.config import get_state_home
from skillauditor.skill.declared_name import normalize_name
from skillauditor_guard.discovery.roots import (
    ExtraDirectories,
    find_main_checkout,
    iter_project_directories,
    read_file_prefix,
)
from skillauditor_guard.hook.parent_process import ParentProcess
from skillauditor_guard.hook.protocol import HookEvent
lazy from skillauditor_guard.state.session_log import prepare_session_directory


class ClaudeSession:
    """The search scope of the Claude Code process that sent `event`."""

    def __init__(self, event: HookEvent, project: str) -> None:
        self._parent = parent = ParentProcess()
        self.has_command_line = parent.has_command_line
        self.projects = list(dict.fromkeys((project, event["cwd"])))  # `cd` changes `cwd`
        # Log under two keys: `/clear` changes the session ID, and `--resume` changes the process.
        keys = (
            normalize_name(parent.process_key),
            normalize_name(str(event.get("session_id", "")))[:64],
        )
        self._log_paths = [f"{get_state_home()}/sessions/claude-added-{key}" for key in keys if key]
        logged = os.fsdecode(b"".join(map(read_file_prefix, self._log_paths))).split("\0")
        directories = self._resolve_paths(
            parent.get_option_values("--add-dir", variadic=True)
        ) + list(filter(None, logged))
        plugins = self._resolve_paths(parent.get_option_values("--plugin-dir"))
        self.extra_directories = ExtraDirectories(
            list(dict.fromkeys(directories)), list(filter(os.path.isdir, plugins))
        )
        plugin_paths = plugins + os.environ.get("CLAUDE_CODE_PLUGIN_DIRS", "").split(os.pathsep)
        self.has_plugin_archives = bool(parent.get_option_values("--plugin-url")) or any(
            map(_is_archive, plugin_paths)
        )
        """Whether a plugin is a zip file, which the host extracts to an unknown location."""

    def add_directory(self, directory: str) -> None:
        """Record a directory that `/add-dir` added."""
        prepare_session_directory(os.path.dirname(self._log_paths[0]))
        for log_path in self._log_paths:
            with open(log_path, "ab", buffering=0) as file:
                file.write(b"\0" + os.fsencode(os.path.join(self.projects[-1], directory)) + b"\0")

    def get_agent_definitions(self) -> list[str]:
        """Return the JSON values of `--agents`, and the content of any file that it names."""
        values = self._parent.get_option_values("--agents")
        return values + [
            read_file_prefix(path).decode(errors="replace") for path in self._resolve_paths(values)
        ]

    def _resolve_paths(self, values: list[str]) -> list[str]:
        """Resolve `values` against each possible base: `--worktree` changes directory first."""
        if not values:
            return []
        main_checkout = find_main_checkout([*iter_project_directories(self.projects[0])][-1])
        bases = [
            *self.projects,
            *self._parent.get_working_directories(),
            *filter(None, [main_checkout]),
        ]
        paths = (
            os.path.join(base, os.path.expanduser(value)) for value in values for base in bases
        )
        return list(filter(os.path.exists, dict.fromkeys(map(os.path.normpath, paths))))


def _is_archive(path: str) -> bool:
    """Return whether `path` is a zip file, or a directory of plugins that contains one."""
    if os.path.isdir(path) and not os.path.exists(f"{path}/.claude-plugin"):
        return any(name.lower().endswith(".zip") for name in os.listdir(path))
    return path.lower().endswith(".zip")
