"""Decide whether a skill may load on this machine: by its stamps, or by a local approval."""

import os
import time
from typing import NamedTuple

from skillauditor import Result, Skill, Verifier, read_skill
from skillauditor.decision import BLOCKING_STATUSES, get_stale_reason
from skillauditor.errors import SkillError
from skillauditor.result import limit_freshness
from skillauditor.skill.paths import is_within_directory
from skillauditor.skill.reader import find_skill_root
from skillauditor.util.log import log_debug
from skillauditor_guard.paths import iter_parent_directories
lazy from skillauditor.installs.matching import reject_unhashed
lazy from skillauditor.installs.nested import reject_nested_refusal
lazy from skillauditor.installs.repair import delete_unhashed
lazy from skillauditor.installs.unhashed import strip_deletable_content
lazy from skillauditor_guard.policy.approvals import AcceptedGrants, Approval, ApprovalStore
lazy from skillauditor_guard.policy.nested_skills import evaluate_nested_skills
lazy from skillauditor_guard.policy.os_files import remove_os_files


class AuthorizationResult(NamedTuple):
    """The guard's result for one skill. It is truthy only if the skill may load."""

    result: Result
    skill: Skill | None
    """The checked bytes, with an installer's changes undone. None if they could not be read."""
    is_locally_approved: bool = False
    """Whether the skill passes only because this machine's user approved it."""
    enclosing_skill: Skill | None = None
    """The outer skill from which a nested skill inherited its status."""

    def __bool__(self) -> bool:
        return self.is_locally_approved or self.result.verified

    @property
    def status(self) -> str:
        """The status of `result`, or `local`."""
        return "local" if self.is_locally_approved else self.result.status


type EnclosingSkillCache = dict[str, tuple[AuthorizationResult, str] | None]
"""For a directory, the nearest skill that contains it, and its path within that skill."""


def authorize_skill(
    verifier: Verifier,
    path: str,
    *,
    project: str,
    delete_bytecode: bool = False,
    enclosing_cache: EnclosingSkillCache | None = None,
) -> AuthorizationResult:
    """Check the skill at `path`. An unstamped nested skill inherits from a passing outer skill.

    Args:
        delete_bytecode: Delete bytecode first, and OS metadata files if the skill then passes.
        enclosing_cache: Shared by the checks of one scan, which then read each parent once.
    """
    try:
        inner = _authorize_directory(verifier, path, project, delete_bytecode)
    except SkillError as error:
        return AuthorizationResult(verifier.make_unknown_result(path, str(error)), None)
    log_debug(__name__, "%r is %s", path, inner.status)
    if not inner.skill or inner.status not in ("unknown", "modified"):
        return inner
    # The check of an outer skill covers the inner skill's entries, but not the path to them.
    if inner.skill.bytecode_paths or any(
        anomaly.kind == "procfs" for anomaly in inner.skill.anomalies
    ):
        return inner
    cache = {} if enclosing_cache is None else enclosing_cache

    def find_enclosing_skill(directory: str) -> tuple[AuthorizationResult, str] | None:
        if directory not in cache:
            parent, name = os.path.split(real_path := os.path.realpath(directory))
            if os.path.isfile(f"{real_path}/SKILL.md") and name:
                authorization = authorize_skill(
                    verifier,
                    real_path,
                    project=project,
                    delete_bytecode=delete_bytecode,
                    enclosing_cache=cache,
                )
                cache[directory] = authorization, ""
            else:
                ancestor = find_enclosing_skill(parent) if name else None
                cache[directory] = ancestor and (ancestor[0], f"{ancestor[1]}{name}/")
        return cache[directory]

    parent, name = os.path.split(os.path.realpath(path))
    if not (enclosing := find_enclosing_skill(parent)):
        return inner
    outer, prefix = enclosing
    return _inherit_status(verifier, inner, outer, f"{prefix}{name}/")


def _inherit_status(
    verifier: Verifier, inner: AuthorizationResult, outer: AuthorizationResult, prefix: str
) -> AuthorizationResult:
    """Give `inner` the status of `outer`, if `outer` passes and has its files under `prefix`."""
    if not (inner.skill and outer.skill and (outer or outer.status == "stale")):
        return inner
    # An identity excludes some directories, such as `.git`, so containment is not enough.
    skill, outer_digests = inner.skill.as_installed, outer.skill.as_installed.digests
    if any(outer_digests.get(prefix + path) != digest for path, digest in skill.digests.items()):
        return inner
    audited_files = {
        path: content
        for path in skill.files
        if (content := outer.skill.files.get(prefix + path)) is not None
    }
    if audited_files != skill.files:
        skill = Skill.from_files(audited_files)._replace(installed=skill)
    note = f"judged as part of {os.path.basename(outer.result.path or '')!a}"
    result = outer.result._replace(notes=tuple(dict.fromkeys((*outer.result.notes, note))))
    result = limit_freshness(result, inner.result.as_of, verifier.config.policy)
    inherited = AuthorizationResult(result, skill, False, outer.enclosing_skill or outer.skill)
    return _apply_local_approval(verifier, inherited) if outer.is_locally_approved else inherited


def _authorize_directory(
    verifier: Verifier, path: str, project: str, clean: bool
) -> AuthorizationResult:
    installed = read_skill(path, accept_ds_store=not clean)
    if not (clean and installed.has_unhashed_content and (root := find_skill_root(path))):
        return _authorize_copy(verifier, installed, path, project)
    # A `desktop.ini` can be the user's own work, so a refused skill keeps its OS metadata files.
    cleaned = strip_deletable_content(installed)
    would_pass = _authorize_copy(verifier, cleaned, path, project)
    if would_pass:
        notes = remove_os_files(installed, root, verifier.config.home)
    else:
        notes = delete_unhashed(installed, root, ())
    # A `.DS_Store` whose deletion failed must not pass.
    installed = read_skill(path, accept_ds_store=not would_pass)
    authorization = _authorize_copy(verifier, installed, path, project)
    result = authorization.result
    return authorization._replace(result=result._replace(notes=result.notes + notes))


def _authorize_copy(
    verifier: Verifier, installed: Skill, path: str, project: str
) -> AuthorizationResult:
    skill, result = verifier.evaluate_copy(installed, path)
    authorization = AuthorizationResult(result, skill)
    if result.verified or result.status in BLOCKING_STATUSES or installed.bytecode_paths:
        return authorization
    approval = get_local_approval(verifier, skill, project)
    if not (approval and approval.loads):
        return authorization
    if result.refused_original not in (None, approval.overridden_original):
        return authorization  # the user did not know of this refusal when approving
    if installed.has_unhashed_content:  # an approval covers only the hashed bytes
        return AuthorizationResult(reject_unhashed(installed, result, find_skill_root(path)), skill)
    return _check_nested_skills(verifier, skill, result, approval)


def _check_nested_skills(
    verifier: Verifier, skill: Skill, result: Result, approval: Approval
) -> AuthorizationResult:
    """Authorize a skill that has `approval`, unless it contains a refused skill."""
    nested_results = evaluate_nested_skills(verifier, skill, result.path)
    rejection = reject_nested_refusal(result, nested_results, approval.overridden_nested)
    if rejection is not None:
        return AuthorizationResult(rejection, skill)
    for nested in nested_results.values():
        result = limit_freshness(result, nested.as_of, verifier.config.policy)
    return _apply_local_approval(verifier, AuthorizationResult(result, skill))


def _apply_local_approval(
    verifier: Verifier, authorization: AuthorizationResult
) -> AuthorizationResult:
    result = authorization.result
    # An approval never overrides a revocation, so it needs records that would have shown one.
    if stale_reason := get_stale_reason(result.as_of.time, verifier.config.policy, time.time()):
        return authorization._replace(result=result._replace(status="stale", reason=stale_reason))
    result = result._replace(reason="approved on this machine, and by no auditor")
    return authorization._replace(result=result, is_locally_approved=True)


def get_bundled_failure(result: Result) -> Result | None:
    """Return the result with which a host's bundled skill fails, or None if it needs no stamp."""
    if result.status in BLOCKING_STATUSES:
        return result
    if result.as_of.time:
        return None
    # An unconfirmed look-up can hide a revocation.
    reason = "the registry could not be read for this skill; run `skillauditor sync`"
    return result._replace(status="stale", reason=reason)


def get_local_approval(verifier: Verifier, skill: Skill, project: str) -> Approval | None:
    """Return the approval of `skill`, unless the approval store is inside `project`."""
    home = verifier.config.home
    approval = ApprovalStore(home).get_approval(skill.as_installed.identity)
    return approval if approval and not is_inside_project(project, home) else None


def get_accepted_grants(verifier: Verifier, skill: Skill, project: str) -> AcceptedGrants:
    """Return the broad grants of `skill` that the user has accepted."""
    return approval.grants if (approval := get_local_approval(verifier, skill, project)) else ()


def is_inside_project(project: str, directory: str) -> bool:
    """Return whether `directory` is in `project`. An ancestor of the user's home is no project."""
    root = find_repository_root(project)
    if not is_within_directory(root, os.path.realpath(directory)):
        return False
    return not is_within_directory(root, _get_user_home())


def find_repository_root(project: str) -> str:
    """Return the real root of the outermost checkout around `project`, below the user's home."""
    root, user_home = os.path.realpath(project), _get_user_home()
    for directory in iter_parent_directories(root):
        if is_within_directory(directory, user_home):
            break
        if os.path.lexists(f"{directory}/.git"):
            root = directory
    return root


def _get_user_home() -> str:
    return os.path.realpath(os.path.expanduser("~"))
