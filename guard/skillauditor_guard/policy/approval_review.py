"""The local approval policy: what a user may approve, and what the approval then covers."""

import os
from typing import NamedTuple

from skillauditor import Skill, Verifier
from skillauditor.decision import BLOCKING_STATUSES
from skillauditor.errors import ConfigError, SkillError
from skillauditor.installs.matching import reject_unhashed
from skillauditor.installs.nested import reject_nested_refusal
from skillauditor.installs.unhashed import strip_deletable_content
from skillauditor.permissions import Permissions
from skillauditor.skill.reader import find_skill_root
from skillauditor_guard.policy.approvals import AcceptedGrants, Approval, ApprovalStore
from skillauditor_guard.policy.attached_manifests import (
    ReportUnavailableError,
    get_attached_manifests,
)
from skillauditor_guard.policy.authorization import (
    AuthorizationResult,
    authorize_skill,
    is_inside_project,
)
from skillauditor_guard.policy.composition import (
    RuleViolation,
    SkillPermissions,
    check_composition,
    find_broad_grants,
)
from skillauditor_guard.policy.effective_permissions import get_skill_permissions
from skillauditor_guard.policy.nested_skills import evaluate_nested_skills


class ApprovalReview(NamedTuple):
    """What a user must see before approving a skill."""

    authorization: AuthorizationResult
    skill: Skill
    """The copy as it is installed."""
    is_grants_only: bool
    """The skill passes or is `stale`. A full approval would outlive a withdrawn stamp."""
    refusal: str | None = None
    """Why the skill cannot be approved."""
    report_error: str | None = None
    violations: tuple[RuleViolation, ...] = ()
    pending_grants: AcceptedGrants = ()
    """The broad grants that rule R4 still asks about."""
    overridden_nested: tuple[str, ...] = ()
    """The refused skills that its nested skills resemble."""


def review_skill(
    verifier: Verifier, path: str, project: str, *, over_revocation: bool
) -> ApprovalReview:
    """Check whether the skill at `path` can be approved, and collect its broad grants.

    Raises:
        ConfigError: The approval store is inside `project`.
        SkillError: `path` is not a readable skill.
    """
    if is_inside_project(project, verifier.config.home):
        raise ConfigError(
            "SKILLAUDITOR_HOME is inside this project, and a project cannot approve itself"
        )
    root = find_skill_root(path) if os.path.exists(path) else None
    authorization = authorize_skill(verifier, root or path, project=project, delete_bytecode=True)
    result = authorization.result
    if not authorization.skill:
        raise SkillError(result.reason)
    is_grants_only = bool(authorization) or result.status == "stale"
    review = ApprovalReview(authorization, authorization.skill.as_installed, is_grants_only)
    if result.status in BLOCKING_STATUSES:
        return review._replace(
            refusal="an auditor refuses it, and no local approval overrides that"
        )
    if not is_grants_only:
        # The guard deletes OS metadata files once the skill is approved, but not in an archive.
        skill = strip_deletable_content(review.skill) if root else review.skill
        if skill.has_unhashed_content:
            reason = reject_unhashed(skill, result, root).reason
            return review._replace(
                refusal=f"cannot approve content that the hash does not cover: {reason}"
            )
        nested_results = evaluate_nested_skills(verifier, skill, path)
        originals = tuple(
            filter(None, (nested.refused_original for nested in nested_results.values()))
        )
        if (rejection := reject_nested_refusal(result, nested_results, originals)) is not None:
            return review._replace(refusal=rejection.reason)
        if (result.refused_original or originals) and not over_revocation:
            subject = "a nested skill" if originals else "this"
            original = originals[0] if originals else result.refused_original
            return review._replace(
                refusal=f"{subject} resembles {original}, which an auditor refuses; "
                "if you have read it and it is safe, pass --over-revocation"
            )
        review = review._replace(overridden_nested=originals)
        authorization = authorization._replace(is_locally_approved=True)
    try:
        if result.verdict is not None:  # fills the cache that `get_skill_permissions` reads
            get_attached_manifests(verifier, result, best_effort=False)
    except ReportUnavailableError as error:
        review = review._replace(report_error=str(error))
    # A local approval can outlive the stamp, and with it the manifest that an auditor attached.
    manifests = [
        permissions._replace(status="local")
        for ignore_attached in {False, authorization.is_locally_approved}
        if (
            permissions := get_skill_permissions(
                verifier, authorization, project, ignore_attached=ignore_attached
            )
        )
    ]
    violations = [
        violation for manifest in manifests for violation in check_composition(manifest, ())
    ]
    grants = [grant for manifest in manifests for grant in _find_pending_grants(manifest)]
    return review._replace(
        violations=tuple(dict.fromkeys(violations)), pending_grants=tuple(dict.fromkeys(grants))
    )


def save_approval(store: ApprovalStore, review: ApprovalReview, path: str) -> None:
    """Store the approval that `review` describes, merged with an earlier one of the same bytes."""
    identity = review.skill.identity
    previous = store.get_approval(identity) or Approval(identity, path, loads=False)
    approval = previous._replace(
        path=os.path.abspath(path), grants=(*previous.grants, *review.pending_grants)
    )
    if not review.is_grants_only:
        approval = approval._replace(
            loads=True,
            overridden_original=review.authorization.result.refused_original,
            overridden_nested=review.overridden_nested,
        )
    store.add_approval(approval)


def _find_pending_grants(manifest: SkillPermissions) -> AcceptedGrants:
    if not isinstance(manifest.permissions, Permissions):
        return ()
    return tuple(
        (field, rule)
        for field, violation in find_broad_grants(manifest.permissions, manifest.accepted_grants)
        if violation.action == "ask"
        for rule in violation.detail
    )
