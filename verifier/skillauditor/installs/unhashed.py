"""Decide which unhashed entries can be deleted without losing the user's work."""

from collections.abc import Collection
from itertools import filterfalse

from skillauditor.skill.identity import BYTECODE_DIRECTORY, GIT_DIRECTORY, AnomalyKind, Skill

CLEAN_KINDS: tuple[AnomalyKind, ...] = ("os-file", "directory")
"""The anomalies that `--clean` deletes, from a copy of a stamped skill."""
GUARD_KINDS: tuple[AnomalyKind, ...] = ("os-file",)
"""The anomalies that the guard deletes, from a skill that then passes."""


def is_deletable_bytecode(path: str) -> bool:
    """Return whether a cache entry is a `.pyc` file or a link. Others may be the user's work."""
    return path.endswith((".pyc", BYTECODE_DIRECTORY))


def list_removable_paths(skill: Skill, kinds: Collection[AnomalyKind]) -> list[str]:
    """List the paths of the anomalies of `kinds`, with each directory after its entries."""
    paths = {
        path
        for path, kind, _ in skill.anomalies
        # A nested repository is invalid without its empty directories, such as `refs`.
        if kind in kinds and not (kind == "directory" and f"{GIT_DIRECTORY}/" in f"{path}/")
    }
    return sorted(paths, reverse=True)


def strip_deletable_content(skill: Skill) -> Skill:
    """Return `skill` without the bytecode and the anomalies that the guard deletes."""
    return skill._replace(
        bytecode_paths=tuple(filterfalse(is_deletable_bytecode, skill.bytecode_paths)),
        anomalies=tuple(anomaly for anomaly in skill.anomalies if anomaly.kind not in GUARD_KINDS),
    )
