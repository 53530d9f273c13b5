"""Creates an empty placeholder for a missing write grant, since a mount needs an existing path.

The placeholder must appear absent until the command creates it, or a program could parse the empty
file as an earlier result. A placeholder has `st_mtime == 0`, which distinguishes it, for every run,
from an empty file that a command created.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from stat import S_ISDIR

from skillauditor.permissions.paths import is_likely_file
from skillauditor_guard.paths import iter_ancestors
from skillauditor_guard.sandbox.filesystem.leases import LeaseStore
from skillauditor_guard.sandbox.paths import resolve_symlink_chain


class MountPlaceholders:
    """Creates, tracks and removes the placeholders of one run."""

    def __init__(self, leases: LeaseStore) -> None:
        self._leases = leases
        self._created_paths: list[str] = []
        self.files: set[str] = set()
        """The placeholder files that the command can reach, from any run."""
        self.removed_directories: set[str] = set()
        """Granted directories whose removal was reported to the command as successful."""

    @contextmanager
    def track_creation(self, roots: Collection[str]) -> Iterator[None]:
        """Lock the leases while the caller fills `roots` and calls `create_placeholder`."""
        with self._leases.lock_exclusively():
            self._remove_stale_placeholders()  # a killed run may have left some
            try:
                yield
            finally:
                lease = self._leases.acquire_lease(roots, self._created_paths)
            unused = filter(_is_untouched, self._list_all_placeholders())
            self.files = {
                path for path in unused if lease.overlaps_path(path) and os.path.isfile(path)
            }

    def create_placeholder(self, path: str) -> None:
        """Create `path` and its missing parents as placeholders."""
        for missing in reversed(
            [ancestor for ancestor in iter_ancestors(path) if not os.path.lexists(ancestor)]
        ):
            with _preserve_parent_mtime(missing):
                if missing == path and is_likely_file(path):
                    os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o666))
                else:
                    os.mkdir(missing)
            os.utime(missing, (0, 0))
            self._created_paths.append(missing)

    def is_unclaimed_file(self, path: str) -> bool:
        """Return whether `path` is a placeholder file that no command has created yet."""
        return path in self.files and _is_untouched(path)

    def claim_directory(self, path: str) -> bool:
        """Return whether a `mkdir` of the existing `path` should succeed, and mark it as used."""
        was_removed = path in self.removed_directories
        self.removed_directories.discard(path)
        if not (_is_untouched(path) and os.path.isdir(path)):
            return was_removed
        with self._leases.lock_exclusively():  # a later run may have created it
            if is_unclaimed := path in self._list_all_placeholders() and _is_untouched(path):
                os.utime(path, follow_symlinks=False)
        return is_unclaimed or was_removed

    def remove_unused(self) -> None:
        """Release this run's lease, and remove the placeholders that no run needs."""
        with self._leases.lock_exclusively():
            self._leases.release_lease()
            self._remove_stale_placeholders()

    def _remove_stale_placeholders(self) -> None:
        """Remove the unused placeholders of ended runs, unless an active run can reach them."""
        leases = self._leases.list_leases()
        ended = [lease for lease in leases if not lease.is_active]
        created = {path for lease in ended for path in lease.placeholder_paths}
        in_use = {
            path
            for path in created
            for lease in leases
            if lease.is_active and lease.overlaps_path(path)
        }
        for path in sorted(created - in_use, reverse=True):
            was_removed = path in self.removed_directories
            if (was_removed or _is_untouched(path)) and resolve_symlink_chain(path) == [path]:
                with suppress(OSError), _preserve_parent_mtime(path):
                    (os.rmdir if was_removed or os.path.isdir(path) else os.unlink)(path)
        for lease in ended:
            if in_use.isdisjoint(lease.placeholder_paths):
                os.unlink(lease.file_path)

    def _list_all_placeholders(self) -> set[str]:
        return {path for lease in self._leases.list_leases() for path in lease.placeholder_paths}


@contextmanager
def _preserve_parent_mtime(path: str) -> Iterator[None]:
    """Keep the parent marked as a placeholder while `path` is created or removed."""
    is_placeholder = _is_untouched(directory := os.path.dirname(path))
    yield
    if is_placeholder:
        with suppress(PermissionError):  # another user owns it, so it is no placeholder
            os.utime(directory, (0, 0))


def _is_untouched(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return status.st_mtime == 0 and (S_ISDIR(status.st_mode) or not status.st_size)
