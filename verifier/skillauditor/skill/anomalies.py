"""Rules for the entries that the identity does not cover, shared by directories and archives.

An entry that is not a hashed file under its exact name is an anomaly, unless a rule accepts it.
`links` has the rules for symbolic links, and `git_metadata` those for a root `.git`.
"""

import os
from collections.abc import Iterable
lazy import re

from skillauditor.skill.identity import Anomaly, normalize_path

_DS_STORE_HEADER = b"\x00\x00\x00\x01Bud1"
# Skills and hosts leave a few empty directories, such as `output`. Such a name is not an option.
_MAX_EMPTY_DIRECTORIES = 8
_EMPTY_DIRECTORY_NAME = r"\.?\w[\w.-]{0,31}"


def check_os_file(path: str, header: bytes) -> list[Anomaly]:
    """Return an anomaly for an OS metadata file, unless it is a `.DS_Store` with that header."""
    is_accepted = path.rpartition("/")[2] == ".DS_Store" and header.startswith(_DS_STORE_HEADER)
    return [] if is_accepted else [Anomaly(path, "os-file")]


def check_os_entry(entry: os.DirEntry[str], path: str, accept_ds_store: bool) -> list[Anomaly]:
    """Apply `check_os_file` to a directory entry. A link is never accepted."""
    is_candidate = accept_ds_store and entry.name == ".DS_Store" and not entry.is_symlink()
    header = read_file_prefix(entry.path, len(_DS_STORE_HEADER)) if is_candidate else b""
    return check_os_file(path, header)


def check_entry_name(location: str, path: str) -> list[Anomaly]:
    """Return an anomaly for a name that is not in NFC, unless the NFC name opens the same entry."""
    directory, name = os.path.split(location)
    alias = os.path.join(directory, normalize_path(name))
    is_alias = os.path.lexists(alias) and os.path.samestat(os.lstat(alias), os.lstat(location))
    return [] if is_alias else [Anomaly(path, "name")]


def check_directories(directories: Iterable[str], files: Iterable[str]) -> list[Anomaly]:
    """Return anomalies for the `directories` that contain none of the hashed `files`."""
    parents = list_parent_directories(files)
    empty_paths = [path for path in directories if normalize_path(path) not in parents]
    if 0 < len(empty_paths) <= _MAX_EMPTY_DIRECTORIES:
        rejected_prefixes = tuple(
            f"{path}/"
            for path in empty_paths
            if not re.fullmatch(_EMPTY_DIRECTORY_NAME, path.rpartition("/")[2], re.ASCII)
        )
        empty_paths = [path for path in empty_paths if f"{path}/".startswith(rejected_prefixes)]
    return [Anomaly(path, "directory") for path in empty_paths]


def list_parent_directories(paths: Iterable[str]) -> set[str]:
    """Return every ancestor of the relative `paths`."""
    parents: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in parents:
            parents.add(path)
    return parents


def read_file_prefix(path: str, size: int) -> bytes:
    """Read at most `size` bytes of `path`, and nothing if it is not a regular file."""
    if not os.path.isfile(path):
        return b""
    nonblocking = getattr(os, "O_NONBLOCK", 0)
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | nonblocking)) as file:
        return file.read(size)
