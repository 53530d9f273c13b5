"""Predicates on file system paths."""

import os
import sys

_MAX_LINK_HOPS = 40


def is_within_directory(directory: str, path: str) -> bool:
    """Return whether `path` is `directory` or is inside it. The caller resolves links."""
    return os.path.join(path, "").startswith(os.path.join(directory, ""))


def is_link_entry(entry: os.DirEntry[str]) -> bool:
    """Return whether `entry` is a symbolic link or a Windows junction."""
    return entry.is_symlink() or entry.is_junction()


def crosses_procfs(path: str) -> bool:
    """Return whether resolving `path` enters `/proc`, where links differ for each process."""
    if sys.platform != "linux":
        return False
    if not path.startswith("/"):
        path = f"{os.getcwd()}/{path}"
    if _is_canonical(path):
        return False
    pending, resolved, hop_count = path.split("/")[::-1], "", 0
    while pending:
        if (name := pending.pop()) == "..":
            resolved = resolved.rpartition("/")[0]
        elif name and name != ".":
            child = f"{resolved}/{name}"
            if child == "/proc" or hop_count > _MAX_LINK_HOPS:
                return True
            if os.path.islink(child):
                target, hop_count = os.readlink(child), hop_count + 1
                pending += reversed(target.split("/"))
                child = "" if target.startswith("/") else resolved
            resolved = child
    return False


def _is_canonical(path: str) -> bool:
    """Return whether the kernel spells `path` the same. This is faster than an `lstat` per name."""
    try:
        descriptor = os.open(path, os.O_PATH)
        try:
            return os.readlink(f"/proc/self/fd/{descriptor}") == path
        finally:
            os.close(descriptor)
    except OSError:
        return False
