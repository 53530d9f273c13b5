"""The base directories of a manifest's paths, and symlink resolution."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from skillauditor_guard.paths import is_within_any

SYSTEM_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
KERNEL_DIRECTORIES = ("/proc", "/dev", "/sys")
_MAX_LINKS = 40


class PathRoots(NamedTuple):
    """The values of a manifest's path variables: real paths, the same inside the sandbox."""

    workspace: str
    home: str
    skill: str

    @property
    def variables(self) -> dict[str, str]:
        """The directory that each manifest variable stands for."""
        return {"$WORKSPACE": self.workspace, "~": self.home, "$SKILL": self.skill, "$TMP": "/tmp"}

    def format_manifest_path(self, path: str) -> str:
        """Return `path` in manifest notation, such as `$WORKSPACE/out`."""
        for name, root in sorted(self.variables.items(), key=lambda item: -len(item[1])):
            if name != "$TMP" and root != "/" and is_within_any(path, [root]):
                return name + path[len(root) :]
        return path


def read_text_prefix(path: str) -> str:
    """Return the first 64 KiB of a text file, or an empty string if it cannot be read."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return os.fsdecode(file.read(2**16)).replace("\0", "")
    return ""


def resolve_symlink_chain(path: str, readlink: Callable[[str], str] = os.readlink) -> list[str]:
    """Return each symlink traversed to resolve `path`, then the real path, which may not exist."""
    links: list[str] = []
    resolved, pending = "", path.split("/")[::-1]
    while pending and len(links) <= _MAX_LINKS:
        name = pending.pop()
        if name == "..":
            resolved = resolved.rpartition("/")[0]
        elif name not in ("", "."):
            try:
                target = readlink(f"{resolved}/{name}")
            except OSError:
                resolved = f"{resolved}/{name}"
                continue
            links.append(f"{resolved}/{name}")
            pending += target.split("/")[::-1]
            resolved = "" if target.startswith("/") else resolved
    return [*links, resolved or "/"]
