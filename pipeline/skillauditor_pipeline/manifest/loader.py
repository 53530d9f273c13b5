"""Loads a skill's manifest for the purpose check."""

from contextlib import suppress

from skillauditor.permissions import (
    ManifestError,
    Permissions,
    has_manifest,
    read_skill_permissions,
)
from skillauditor.skill.identity import Skill


def try_load_manifest(skill: Skill) -> Permissions | None:
    """Return None if the manifest is missing or invalid. The usage check reports invalid ones."""
    with suppress(ManifestError):
        if has_manifest(skill) and (permissions := read_skill_permissions(skill)).source:
            return permissions
    return None
