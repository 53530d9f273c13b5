"""Applies composition rules R3 and R4, so that a run gets no grant that the hook would block."""

from skillauditor import Skill, Verifier
from skillauditor.permissions import Permissions
from skillauditor_guard.policy.authorization import get_accepted_grants
from skillauditor_guard.policy.composition import find_broad_grants


def remove_broad_grants(
    permissions: Permissions, verifier: Verifier, skill: Skill, project: str, allow_broad: bool
) -> tuple[Permissions, dict[str, str]]:
    """Return the remaining permissions, and the reason for each removed grant."""
    strict = verifier.config.guard.strict
    withheld: dict[str, str] = {}
    if not permissions.source or not find_broad_grants(permissions):
        return permissions, withheld
    accepted = get_accepted_grants(verifier, skill, project)
    for field, violation in find_broad_grants(permissions, accepted, strict=strict):
        if field == "programs":  # these programs never run, and each attempt is reported
            continue
        if violation.action == "note" or (violation.action == "ask" and allow_broad):
            continue
        remedy = (
            "narrow it, approve it, or pass --allow-broad"
            if violation.action == "ask"
            else "narrow it"
        )
        for grant in violation.detail:
            withheld.setdefault(grant, f"{violation.why} ({violation.rule}); {remedy}")
        remaining = tuple(
            rule for rule in getattr(permissions, field) if rule not in violation.detail
        )
        permissions = permissions._replace(**{field: remaining})  # type: ignore[arg-type]
    return permissions, withheld
