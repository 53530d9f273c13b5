"""Finds a skill's manifests, and combines them into one `Permissions`."""

import re
from collections.abc import Callable
from functools import reduce
from typing import Literal

from skillauditor.permissions.model import (
    ManifestError,
    Permissions,
    intersect_permissions,
    sort_unique,
)
from skillauditor.permissions.validators import MAX_MANIFEST_BYTES
from skillauditor.skill.identity import Skill
lazy from skillauditor.permissions import isnad, skilljail
lazy from skillauditor.permissions.frontmatter_grants import parse_allowed_tools, parse_env_vars
lazy from skillauditor.permissions.skilljail import parse_frontmatter_permissions
lazy from skillauditor.skill.frontmatter import parse_metadata

ManifestFormat = Literal["skilljail", "isnad"]

MANIFEST_FILE_NAMES: dict[ManifestFormat, str] = {
    "skilljail": "skilljail.yaml",
    "isnad": "permissions.json",
}
SKILLWARE_FILE_NAME = "manifest.yaml"

_PERMISSIONS_BLOCK = (
    rb"(?m)^[\"']?permissions[\"']?[ \t]*:(?:.*\n(?=[ \t#\r\n]))*?"
    rb".*(?<![\w-])(?:fs|net|exec|pass|declare)[\"']?[ \t]*:"
)


def detect_manifest_format(data: bytes) -> ManifestFormat:
    """Detect the format from the keys, because a SkillJail manifest may also be JSON."""
    keys = data[:MAX_MANIFEST_BYTES].replace(b"\0", b"")  # so that UTF-16 reads as ASCII
    return "isnad" if b'"schema_version"' in keys or b'"skill_id"' in keys else "skilljail"


def parse_manifest(data: bytes, kind: ManifestFormat | None = None) -> Permissions:
    """Parse `data`, detecting its format if `kind` is None. Raises `ManifestError` if invalid."""
    if (kind or detect_manifest_format(data)) == "isnad":
        return isnad.parse_permissions(data)

    return skilljail.parse_permissions(data)


def find_manifest_files(skill: Skill) -> dict[ManifestFormat, str]:
    """Return manifest paths by format, ignoring another tool's `permissions.json`."""
    return {
        kind: path
        for kind, path in MANIFEST_FILE_NAMES.items()
        if path in skill.files
        and (kind != "isnad" or detect_manifest_format(skill.files[path]) == kind)
    }


def has_manifest(skill: Skill) -> bool:
    """Return whether `skill` may have a manifest, without parsing it.

    If the result is False, `read_skill_permissions(skill).source` is None.
    """
    frontmatter = _extract_frontmatter(skill)
    return bool(
        find_manifest_files(skill)
        or b"env_vars" in frontmatter
        or _has_env_vars(skill.files.get(SKILLWARE_FILE_NAME, b""))
        or _has_permissions_block(frontmatter)
    )


def read_skill_permissions(skill: Skill) -> Permissions:
    """Return the permissions that the skill's files declare, intersecting multiple manifests.

    Raises `ManifestError` if a manifest is invalid.
    """
    frontmatter, files = _extract_frontmatter(skill), find_manifest_files(skill)
    manifests = [
        _parse_file(path, parse_manifest, skill.files[path], kind) for kind, path in files.items()
    ]
    has_block = "skilljail" not in files and _has_permissions_block(frontmatter)
    if has_block and (block := _parse_file(skill.main, parse_frontmatter_permissions, frontmatter)):
        manifests.insert(0, block)
    tools, variables = _parse_frontmatter_grants(skill, frontmatter)
    if not manifests:
        manifests = [tools._replace(source="skillware" if variables.env else None)]
    elif manifests[0].source == "isnad" and tools.programs:
        manifests[0] = manifests[0]._replace(programs=tools.programs)
    combined = reduce(intersect_permissions, manifests)
    return combined._replace(
        env=sort_unique(combined.env + variables.env),
        required_env=sort_unique(combined.required_env + variables.required_env),
    )


def _parse_frontmatter_grants(skill: Skill, frontmatter: bytes) -> tuple[Permissions, Permissions]:
    """Return the permissions from `allowed-tools`, and those from `env_vars`."""
    skillware_manifest = skill.files.get(SKILLWARE_FILE_NAME, b"")
    if not (
        b"allowed-tools" in frontmatter
        or b"env_vars" in frontmatter
        or _has_env_vars(skillware_manifest)
    ):
        return Permissions(), Permissions()

    fields = parse_metadata(skill).fields
    path, variables = skill.main, fields.get("env_vars")
    if _has_env_vars(skillware_manifest):
        metadata = parse_metadata(
            Skill.from_files({SKILLWARE_FILE_NAME: skillware_manifest, "skill.py": b""})
        )
        if metadata.error:
            raise ManifestError(f"{SKILLWARE_FILE_NAME}: {metadata.error}")
        path, variables = SKILLWARE_FILE_NAME, metadata.fields.get("env_vars")
    return parse_allowed_tools(fields.get("allowed-tools")), _parse_file(
        path, parse_env_vars, variables or None
    )


def _has_env_vars(skillware_manifest: bytes) -> bool:
    return b"env_vars" in skillware_manifest.replace(b"\0", b"")  # so that UTF-16 reads as ASCII


def _extract_frontmatter(skill: Skill) -> bytes:
    """Return the main file's frontmatter, without importing YAML."""
    start = (
        skill.files[skill.main][:MAX_MANIFEST_BYTES].removeprefix(b"\xef\xbb\xbf").lstrip(b"\r\n")
    )
    return start[: start.find(b"\n---", 3) + 1] if start.startswith(b"---") else b""


def _has_permissions_block(frontmatter: bytes) -> bool:
    return b"permissions" in frontmatter and re.search(_PERMISSIONS_BLOCK, frontmatter) is not None


def _parse_file[T](path: str, parse: Callable[..., T], *arguments: object) -> T:
    try:
        return parse(*arguments)
    except ManifestError as error:
        raise ManifestError(f"{path}: {error}") from error
