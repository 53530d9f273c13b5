"""Records each run's mounts and placeholders, so that no run removes a path that another uses."""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from fcntl import LOCK_EX, LOCK_NB, flock
from typing import NamedTuple

from skillauditor_guard.paths import find_nearest_ancestor, is_within_any


class Lease(NamedTuple):
    """The mounted roots and created placeholders of one run."""

    file_path: str
    is_active: bool
    roots: Collection[str]
    placeholder_paths: Collection[str]

    def overlaps_path(self, path: str) -> bool:
        """Return whether `path` is inside one of the roots, or contains one."""
        return bool(find_nearest_ancestor(path, self.roots)) or any(
            is_within_any(root, [path]) for root in self.roots
        )


class LeaseStore:
    """One file for each run. The run locks its file, so that even a killed run shows as ended."""

    def __init__(self, directory: str) -> None:
        os.makedirs(directory, 0o700, exist_ok=True)
        self._directory = directory
        self._lease_descriptor: int | None = None

    @contextmanager
    def lock_exclusively(self) -> Iterator[None]:
        """Lock the store. Call the other methods only while this lock is held."""
        descriptor = os.open(self._directory, os.O_RDONLY)
        try:
            flock(descriptor, LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def acquire_lease(self, roots: Collection[str], placeholder_paths: Collection[str]) -> Lease:
        """Create and lock this run's lease."""
        file_path = f"{self._directory}/{os.urandom(8).hex()}"
        self._lease_descriptor = os.open(file_path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
        flock(self._lease_descriptor, LOCK_EX)
        with open(self._lease_descriptor, "w", closefd=False) as file:
            file.write(json.dumps([[*roots], [*placeholder_paths]]))
        return Lease(file_path, True, roots, placeholder_paths)

    def release_lease(self) -> None:
        """Unlock this run's lease, which marks the run as ended."""
        if self._lease_descriptor is not None:
            os.close(self._lease_descriptor)

    def list_leases(self) -> list[Lease]:
        """Return the leases of all active and ended runs."""
        return [_read_lease(f"{self._directory}/{name}") for name in os.listdir(self._directory)]


def _read_lease(file_path: str) -> Lease:
    is_active, roots, placeholder_paths = True, [], []
    with open(file_path, "rb") as file:
        with suppress(BlockingIOError):
            flock(file, LOCK_EX | LOCK_NB)
            is_active = False
        with suppress(ValueError):  # the run was killed while it wrote the file
            roots, placeholder_paths = json.load(file)
    return Lease(file_path, is_active, set(roots), placeholder_paths)
