"""Writes the file of `run --report`, at a path that the sandboxed command may control."""

import json
import os
from collections.abc import Callable
from stat import S_ISREG

from skillauditor.errors import ConfigError
from skillauditor.util.text import escape_unprintable
from skillauditor_guard.paths import is_within_any
from skillauditor_guard.sandbox.runner import RunResult


def run_with_report(path: str, workspace: str, run_command: Callable[[], RunResult]) -> RunResult:
    """Call `run_command`, and write its result to `path` as JSON.

    Raise `ConfigError` if `path` passes through an untrusted symlink, or the command replaces it.
    """
    _reject_symlinks(path, os.path.realpath(workspace))
    # Open it first: after the run, `path` could be a symlink that the command created.
    with open(path, "w", opener=_open_without_blocking) as file:
        result = run_command()
        if S_ISREG((status := os.fstat(file.fileno())).st_mode):  # a write grant may cover it
            if not (os.path.exists(path) and os.path.samestat(status, os.stat(path))):
                name = escape_unprintable(path)
                raise ConfigError(f"the command replaced {name}; do not trust that file")
            file.truncate(0)
        denials = [denial._asdict() for denial in result.denials]
        file.write(json.dumps({"code": result.code, "denials": denials}))
    return result


def _reject_symlinks(report_path: str, workspace: str) -> None:
    """Reject a symlink at `report_path`, or at one of its parents inside `workspace`."""
    path = report_path  # it may be relative and unnormalized, unlike a path for `iter_ancestors`
    while (parent := os.path.dirname(path)) != path:
        is_untrusted = path == report_path or is_within_any(os.path.realpath(parent), [workspace])
        if is_untrusted and os.path.islink(path) and not path.startswith(("/dev/", "/proc/")):
            name = escape_unprintable(path)
            raise ConfigError(
                f"{name} is a link, which an earlier command may have left; remove it"
            )
        path = parent


def _open_without_blocking(path: str, flags: int) -> int:
    """Open `path`, and fail instead of hanging if it is a named pipe with no reader."""
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666)
    os.set_blocking(descriptor, True)
    return descriptor
