"""Moves skills out of the hosts' search roots, and restores them unchanged.

Nothing is copied. Each move is one rename that is recorded on disk first, so after a crash the
skill is intact, and is either at its original path or listed in the quarantine.
"""

import errno
import json
import logging
import os
import stat
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import NamedTuple

from skillauditor.errors import ConfigError
from skillauditor.util.atomic_write import write_file
from skillauditor.util.text import escape_unprintable
from skillauditor_guard.paths import is_within_any

logger = logging.getLogger(__name__)
_FALLBACK_PREFIX = ".skillauditor-quarantine-"
_STORED_SKILL_PATH = "held/skill"  # deeper than any host searches in hidden directories
_FALLBACK_ERRNOS = (errno.EXDEV, errno.EACCES, errno.EPERM, errno.EROFS)


class QuarantineEntry(NamedTuple):
    """The record of one quarantined path. The field order is the stored format."""

    id: str
    original_path: str
    mode: int
    inode: int
    fallback_directory: str = ""
    """The directory that stores the skill if it cannot be renamed into the quarantine."""


def resolve_parent_path(path: str) -> str:
    """Resolve the symlinks in all but the last component of `path`, as a rename does."""
    parent, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(parent), name)


class Quarantine:
    """The quarantine under `home`. A symlink is moved, but never its target."""

    def __init__(self, home: str) -> None:
        self._directory = os.path.join(home, "quarantine")

    def add_paths(self, paths: Iterable[str]) -> list[QuarantineEntry | ConfigError]:
        """Quarantine each path, and return its entry or its error. Continue after a failure."""
        outcomes: list[QuarantineEntry | ConfigError] = []
        # Resolve and sort first: two hosts may share a directory, and skills can be nested.
        for path in filter(os.path.lexists, sorted(set(map(resolve_parent_path, paths)))):
            try:
                outcomes.append(self._add_path(path))
            except ConfigError as error:
                outcomes.append(error)
            except OSError as error:
                message = f"could not quarantine {escape_unprintable(path)}: {error.strerror}"
                outcomes.append(ConfigError(message))
        return outcomes

    def list_entries(self) -> list[QuarantineEntry]:
        """Return the quarantined entries, oldest first."""
        entries = []
        for name in sorted(os.listdir(self._directory)) if os.path.isdir(self._directory) else ():
            with (
                suppress(FileNotFoundError, NotADirectoryError),
                open(self._get_record_path(name), "rb") as file,
            ):
                entries.append(QuarantineEntry(*json.load(file)))
        return [
            entry
            for entry in entries
            if os.path.lexists(self._get_stored_path(entry)) or _has_leftover_write_bit(entry)
        ]

    def restore_entry(self, entry: QuarantineEntry) -> None:
        """Move `entry` back. Raise `ConfigError` if its original path exists again."""
        if os.path.lexists(self._get_stored_path(entry)):
            if os.path.lexists(entry.original_path):
                raise ConfigError(
                    f"{escape_unprintable(entry.original_path)} exists again; "
                    "move it away, then restore"
                )
            os.makedirs(os.path.dirname(entry.original_path), exist_ok=True)
            _rename(self._get_stored_path(entry), entry.original_path, entry.mode)
        elif _has_leftover_write_bit(entry):
            os.chmod(entry.original_path, stat.S_IMODE(entry.mode))
        self._remove_containers(entry)
        self._delete_record(entry)
        logger.debug("restored %r from quarantine entry %s", entry.original_path, entry.id)

    def _add_path(self, path: str) -> QuarantineEntry:
        if is_within_any(os.path.realpath(self._directory), [path]):
            raise ConfigError(
                f"{escape_unprintable(path)} contains the quarantine itself, and was not moved"
            )
        status = os.lstat(path)
        os.makedirs(self._directory, 0o700, exist_ok=True)
        name = os.path.basename(
            tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=self._directory)
        )
        for fallback in (
            "",
            *(os.path.join(base, _FALLBACK_PREFIX + name) for base in _list_fallback_parents(path)),
        ):
            entry = QuarantineEntry(name, path, status.st_mode, status.st_ino, fallback)
            try:
                self._move(entry)
                logger.debug("quarantined %r as entry %s", path, name)
                return entry
            except OSError as error:
                # It was moved, so keep its record.
                if os.path.lexists(self._get_stored_path(entry)):
                    raise
                failure = error
                self._remove_containers(entry)
                if error.errno not in _FALLBACK_ERRNOS:
                    break
        self._delete_record(entry)
        raise ConfigError(
            f"{escape_unprintable(path)} cannot be moved, and was left: {failure.strerror}"
        ) from failure

    def _move(self, entry: QuarantineEntry) -> None:
        write_file(self._get_record_path(entry.id), json.dumps(entry).encode())
        for directory in (os.path.join(self._directory, entry.id), self._directory):
            _sync_directory(directory)
        if entry.fallback_directory:
            with _preserve_timestamps(os.path.dirname(entry.fallback_directory)):
                os.mkdir(entry.fallback_directory, 0o700)
            write_file(os.path.join(entry.fallback_directory, ".gitignore"), b"*\n")
        os.mkdir(os.path.dirname(self._get_stored_path(entry)))
        _rename(entry.original_path, self._get_stored_path(entry), entry.mode)

    def _remove_containers(self, entry: QuarantineEntry) -> None:
        """Remove the entry's empty directories. No removal is recursive, so no skill is lost."""
        with suppress(OSError):
            os.rmdir(os.path.dirname(self._get_stored_path(entry)))
        if entry.fallback_directory:
            with suppress(OSError), _preserve_timestamps(os.path.dirname(entry.fallback_directory)):
                os.unlink(os.path.join(entry.fallback_directory, ".gitignore"))
                os.rmdir(entry.fallback_directory)

    def _delete_record(self, entry: QuarantineEntry) -> None:
        with suppress(OSError):
            os.unlink(self._get_record_path(entry.id))
            os.rmdir(os.path.join(self._directory, entry.id))

    def _get_record_path(self, name: str) -> str:
        return os.path.join(self._directory, name, "record.json")

    def _get_stored_path(self, entry: QuarantineEntry) -> str:
        return os.path.join(
            entry.fallback_directory or os.path.join(self._directory, entry.id), _STORED_SKILL_PATH
        )


def _list_fallback_parents(path: str) -> list[str]:
    """Return the parents for a fallback directory: beside the skills directory, then in it."""
    names = path.split(os.sep)[:-1]
    ends = [index for index, name in enumerate(names) if name in ("skills", "commands")]
    # Claude Code searches a commands directory to any depth, including hidden directories.
    return [
        os.sep.join(names[:end]) or os.sep
        for end in (*ends, len(names))
        if (".claude", "commands") not in pairwise(names[:end])
    ]


def _rename(source: str, target: str, mode: int) -> None:
    """Rename `source`. A directory is made writable meanwhile, as changing its parent requires."""
    if not stat.S_ISDIR(mode) or mode & stat.S_IWUSR:
        os.rename(source, target)
        return
    os.chmod(source, stat.S_IMODE(mode) | stat.S_IWUSR)
    try:
        os.rename(source, target)
        source = target
    finally:
        os.chmod(source, stat.S_IMODE(mode))


def _has_leftover_write_bit(entry: QuarantineEntry) -> bool:
    """Return whether a crash in `_rename` left a read-only directory writable."""
    try:
        status = os.lstat(entry.original_path)
    except OSError:
        return False
    return (
        status.st_ino == entry.inode and entry.mode != status.st_mode == entry.mode | stat.S_IWUSR
    )


def _sync_directory(directory: str) -> None:
    with suppress(OSError):  # not every system can sync a directory
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _preserve_timestamps(directory: str) -> Iterator[None]:
    status = os.stat(directory)
    yield
    with suppress(OSError):  # only the owner may set timestamps
        os.utime(directory, ns=(status.st_atime_ns, status.st_mtime_ns))
