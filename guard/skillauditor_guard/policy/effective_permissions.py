"""Compute a skill's permissions: from its auditors' attached manifests, else from its own.

Most skills have no manifest, so the manifest parser is imported lazily.
"""

from functools import reduce
from typing import cast

from skillauditor import Skill, Verifier
from skillauditor_guard.policy.attached_manifests import (
    ReportUnavailableError,
    get_attached_manifests,
)
from skillauditor_guard.policy.authorization import AuthorizationResult, get_accepted_grants
lazy from skillauditor.permissions import (
    ManifestError,
    Permissions,
    has_manifest,
    intersect_permissions,
    parse_manifest,
    read_skill_permissions,
)
lazy from skillauditor.permissions.manifests import ManifestFormat
lazy from skillauditor_guard.policy.composition import SkillPermissions

MANIFEST_FILES = frozenset(("skilljail.yaml", "permissions.json", "manifest.yaml"))


def get_effective_permissions(
    verifier: Verifier, authorization: AuthorizationResult
) -> Permissions:
    """Return what the attached manifests grant, or else what the skill's own manifest grants.

    Raises:
        ManifestError: A manifest is invalid, or a report that might grant less is unavailable.
    """
    try:
        attached = authorization.skill and get_attached_manifests(
            verifier, authorization.result, best_effort=False
        )
    except ReportUnavailableError as error:
        raise ManifestError(str(error)) from error
    if attached:
        return _intersect_attached(authorization, attached)
    return _read_declared_permissions(authorization)


def get_skill_permissions(
    verifier: Verifier,
    authorization: AuthorizationResult,
    project: str,
    *,
    ignore_attached: bool = False,
) -> SkillPermissions | None:
    """Return the input to the composition rules, or None if the skill has no manifest."""
    skill, result = authorization.skill, authorization.result
    if skill is None:
        return None
    attached = []
    if result.verdict is not None and not ignore_attached:
        attached = get_attached_manifests(verifier, result, best_effort=True)
    if not (attached or has_manifest_marker(skill)):
        return None
    permissions: Permissions | ManifestError
    try:
        if attached:
            permissions = _intersect_attached(authorization, attached)
        elif not (has_manifest(skill) and (permissions := read_skill_permissions(skill)).source):
            return None
    except ManifestError as error:
        permissions = error
    accepted_grants = get_accepted_grants(verifier, skill, project)
    return SkillPermissions(result.skill_hash, permissions, authorization.status, accepted_grants)


def has_manifest_marker(skill: Skill) -> bool:
    """Return whether `has_manifest` can be true, without importing the manifest parser."""
    if not MANIFEST_FILES.isdisjoint(skill.files):
        return True
    content = skill.files[skill.main]
    frontmatter = content[: content.find(b"\n---", content.find(b"---") + 3) + 1]
    return b"permissions" in frontmatter or b"env_vars" in frontmatter


def _read_declared_permissions(authorization: AuthorizationResult) -> Permissions:
    if authorization.skill is None:
        raise ManifestError("the skill's files cannot be read")
    inner = read_skill_permissions(authorization.skill)
    if authorization.enclosing_skill is None:
        return inner
    # The audit covered only the outer skill's manifest, so a nested manifest cannot add grants.
    outer = read_skill_permissions(authorization.enclosing_skill)
    return (
        intersect_permissions(outer, inner) if inner.source else intersect_permissions(inner, outer)
    )


def _intersect_attached(
    authorization: AuthorizationResult, attached: list[tuple[bytes, str]]
) -> Permissions:
    """Return the permissions that every attached manifest grants."""
    try:
        manifests = [parse_manifest(text, cast("ManifestFormat", kind)) for text, kind in attached]
    except ManifestError as error:
        raise ManifestError(f"the manifest that an auditor attached: {error}") from error
    # No stamp approves a local skill, and its user agreed only to the skill's own manifest.
    if authorization.is_locally_approved:
        declared = _read_declared_permissions(authorization)
        # The first manifest sets `source`, which decides whether `run` allows an unlisted program.
        manifests = [*manifests, declared] if declared.programs else [declared, *manifests]
    return reduce(intersect_permissions, manifests)._replace(attached=True)
