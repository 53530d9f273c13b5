"""Detects which prerequisite of the sandbox the host lacks, and names it."""

import os
import sys

from skillauditor.util.text import escape_unprintable
from skillauditor_guard.sandbox.errors import SandboxError
from skillauditor_guard.sandbox.seccomp.syscalls import ARCHITECTURES

# Substrings of bubblewrap's errors. Where AppArmor restricts user namespaces, one is created
# without capabilities, so the failure comes later: at the ID maps or the loopback interface.
_USER_NAMESPACE_ERRORS = (
    "new namespace",
    "setting up uid map",
    "setting up gid map",
    "loopback: Failed RTM_NEWADDR: Operation not permitted",
)


def check_platform() -> None:
    """Raise `SandboxError` unless the operating system and the architecture are supported."""
    if sys.platform != "linux":
        raise SandboxError(f"the sandbox requires Linux, but the platform is {sys.platform}")
    if (architecture := os.uname().machine) not in ARCHITECTURES:
        supported = " or ".join(ARCHITECTURES)
        raise SandboxError(
            f"the sandbox requires {supported}, but the architecture is {architecture}"
        )


def find_bubblewrap() -> str:
    """Return the absolute path of `bwrap`. Raise `SandboxError` if it is not on PATH."""
    for directory in os.get_exec_path():
        path = f"{directory}/bwrap"
        if directory.startswith("/") and os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    raise SandboxError("the sandbox requires `bwrap`, which is not on PATH: install bubblewrap")


def describe_startup_failure(output: bytes) -> str:
    """Build the error message for a sandbox that wrote `output` and exited before the command."""
    cause = escape_unprintable(" ".join(output.decode(errors="replace").split()))
    if cause.startswith("bwrap:") and any(text in cause for text in _USER_NAMESPACE_ERRORS):
        return (
            "the sandbox requires user namespaces, which this system denies; check the sysctls "
            "user.max_user_namespaces, kernel.unprivileged_userns_clone and "
            "kernel.apparmor_restrict_unprivileged_userns, or the container's seccomp profile "
            f"({cause})"
        )
    return f"the sandbox failed to start, so nothing was run: {cause or 'bwrap wrote no output'}"
