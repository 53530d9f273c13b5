"""Containment and ancestors of absolute, normalized paths. Nothing here resolves symlinks."""

import os
from collections.abc import Container, Iterable, Iterator


def is_within_any(path: str, directories: Iterable[str]) -> bool:
    """Return whether `path` is one of `directories` or is located below one."""
    return any(
        path == base or path.startswith(base.rstrip(os.sep) + os.sep) for base in directories
    )


def iter_ancestors(path: str) -> Iterator[str]:
    """Yield `path` and each directory above it, excluding the root."""
    while len(path) > 1:
        yield path
        path = path.rpartition(os.sep)[0]


def iter_parent_directories(path: str) -> Iterator[str]:
    """Yield each directory above `path`, nearest first, including the root."""
    return map(os.path.dirname, iter_ancestors(path))


def find_nearest_ancestor(path: str, directories: Container[str]) -> str | None:
    """Return the first of `iter_ancestors(path)` that is in `directories`, or None."""
    return next((ancestor for ancestor in iter_ancestors(path) if ancestor in directories), None)
