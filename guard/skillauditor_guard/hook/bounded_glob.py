"""Glob expansion with a work limit, which the `glob` module lacks."""

import os
from contextlib import suppress
from fnmatch import fnmatchcase

_MAX_NAME_LENGTH = 255


def expand_glob(base: str, pattern: str, budget: int) -> tuple[list[str] | None, int]:
    """Return the matching paths and the number of names examined.

    The paths are None if the search would examine more than `budget` names.
    """
    level, examined_count = ["/" if pattern.startswith("/") else base], 0
    for part in filter(None, pattern.split("/")):
        next_level = []
        for directory in level:
            names = _list_candidates(directory, part)
            if (examined_count := examined_count + 1 + len(names)) > budget:
                return None, budget
            next_level += [
                os.path.join(directory, name)
                for name in names
                if name == part or fnmatchcase(name, part)
            ]
        level = next_level
    return level, examined_count


def _list_candidates(directory: str, part: str) -> list[str]:
    """Return the names in `directory` that the pattern component `part` may match."""
    if len(part) > _MAX_NAME_LENGTH or not set(part) & set("*?["):
        return [part] if os.path.lexists(os.path.join(directory, part)) else []
    with suppress(OSError):
        return [name for name in os.listdir(directory) if name[0] != "." or part[0] == "."]
    return []
