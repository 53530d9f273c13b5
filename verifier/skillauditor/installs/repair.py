"""Repair an installed copy on disk: delete caches and OS files, and restore rewritten files."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress

from skillauditor.errors import SkillError
from skillauditor.installs.unhashed import is_deletable_bytecode, list_removable_paths
from skillauditor.skill.identity import BYTECODE_DIRECTORY, AnomalyKind, Skill
from skillauditor.skill.paths import is_within_directory
from skillauditor.util.log import log_debug
from skillauditor.util.text import escape_unprintable
lazy from skillauditor.util.atomic_write import write_file

MAX_LISTED_PATHS = 8


def format_paths(paths: Sequence[str]) -> str:
    """Join the first `MAX_LISTED_PATHS` of `paths`, and count the rest."""
    names = ", ".join(escape_unprintable(path, 120) for path in paths[:MAX_LISTED_PATHS])
    omitted_count = len(paths) - MAX_LISTED_PATHS
    return f"{names} and {omitted_count} more" if omitted_count > 0 else names


def delete_unhashed(skill: Skill, root: str, kinds: Collection[AnomalyKind]) -> tuple[str, ...]:
    """Delete the bytecode of `skill` and its anomalies of `kinds`, and return notes on the latter.

    A deletion can fail silently, so the caller must read the skill again.
    """
    for path in filter(is_deletable_bytecode, skill.bytecode_paths):
        _delete_entry(skill, root, path)
    deleted_paths = [
        path for path in list_removable_paths(skill, kinds) if _delete_entry(skill, root, path)
    ]
    return (f"deleted {format_paths(deleted_paths)}",) if deleted_paths else ()


def restore_files(installed: Skill, audited: Skill, root: str) -> None:
    """Overwrite each file of `installed` that differs from `audited` with the audited bytes.

    Raises:
        SkillError: A file cannot be written.
    """
    for path, content in audited.files.items():
        location = os.path.realpath(os.path.join(root, path))
        if content == installed.files[path] or not _is_inside(installed, root, location):
            continue
        try:
            with open(location, "rb") as file:
                is_unchanged = file.read(len(installed.files[path]) + 1) == installed.files[path]
            if is_unchanged:  # an edit made since the skill was read must survive
                log_debug(__name__, "restoring %r", location)
                write_file(location, content)
        except OSError as error:
            raise SkillError(
                f"cannot restore {escape_unprintable(location)}: {error.strerror}"
            ) from error


def _is_inside(skill: Skill, root: str, location: str) -> bool:
    directories = filter(None, (os.path.realpath(root), skill.farm_target))
    return any(is_within_directory(directory, location) for directory in directories)


def _delete_entry(skill: Skill, root: str, path: str) -> bool:
    """Delete a file, a link or an empty directory inside the skill. Return whether that worked."""
    parent, name = os.path.split(os.path.join(root, path))
    parent = os.path.realpath(parent)
    if not _is_inside(skill, root, parent):
        return False
    location = os.path.join(parent, name)
    log_debug(__name__, "deleting %r", location)
    try:
        is_directory = os.path.isdir(location) and not os.path.islink(location)
        (os.rmdir if is_directory else os.unlink)(location)
    except OSError:
        return False
    if os.path.basename(parent) == BYTECODE_DIRECTORY:
        with suppress(OSError):  # it is not empty yet
            os.rmdir(parent)
    return True
