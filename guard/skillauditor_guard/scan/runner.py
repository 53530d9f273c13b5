"""Evaluates every discovered skill, and selects those that may be quarantined."""

import os
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from skillauditor import Verifier
from skillauditor.decision import BLOCKING_STATUSES, get_stale_reason
from skillauditor.util.log import log_debug
from skillauditor_guard.discovery.inventory import (
    HOSTS,
    DiscoveredSkill,
    discover_skills,
    find_loose_skill_files,
    get_movable_paths,
)
from skillauditor_guard.discovery.roots import NO_EXTRA_DIRECTORIES, ExtraDirectories
from skillauditor_guard.paths import is_within_any, iter_parent_directories
from skillauditor_guard.policy.authorization import find_repository_root
from skillauditor_guard.policy.composition import (
    RuleViolation,
    SkillCapabilities,
    check_composition,
)
from skillauditor_guard.scan.evaluator import SkillEvaluation, SkillEvaluator
lazy from skillauditor_guard.response.quarantine import resolve_parent_path


class ScanEntry(NamedTuple):
    """The scan result for one skill in one host."""

    skill: DiscoveredSkill
    evaluation: SkillEvaluation
    shadowed_paths: Sequence[str]
    shadows_verified_skill: bool
    """Whether this skill is unverified and loads instead of a verified one."""
    violations: Sequence[RuleViolation] = ()
    """The violations if this skill were loaded with every passing skill of its host."""


def scan_skills(
    verifier: Verifier,
    project: str,
    hosts: Iterable[str] = HOSTS,
    *,
    project_only: bool = False,
    extra_directories: ExtraDirectories = NO_EXTRA_DIRECTORIES,
) -> list[ScanEntry]:
    """Discover and evaluate the skills that `hosts` would load in `project`."""
    evaluator = SkillEvaluator(verifier, project)
    skills = discover_skills(
        project,
        hosts,
        project_only=project_only,
        extra_directories=extra_directories,
        is_leaf=lambda path: evaluator.evaluate_skill(path).is_leaf,
        get_name=lambda path: evaluator.evaluate_skill(path).declared_name,
    )
    log_debug(__name__, "discovered %d host skills for project %r", len(skills), project)
    for skill in skills:
        if skill.tier == "bundled":
            evaluator.mark_bundled(skill.path)
    evaluations = {skill.path: evaluator.evaluate_skill(skill.path) for skill in skills}
    return _build_entries(skills, evaluations, strict=verifier.config.guard.strict)


def _build_entries(
    skills: Sequence[DiscoveredSkill], evaluations: dict[str, SkillEvaluation], *, strict: bool
) -> list[ScanEntry]:
    """Add the relations between skills: shadowing and composition violations."""
    shadowed_by_winner: dict[tuple[str, str], list[str]] = {}
    capabilities_by_host: dict[str, dict[SkillCapabilities, None]] = {}
    for skill in skills:
        if skill.shadowed_by:
            shadowed_by_winner.setdefault((skill.host, skill.shadowed_by), []).append(skill.path)
        elif (evaluation := evaluations[skill.path]).skill_permissions and evaluation.is_passing:
            capabilities = evaluation.skill_permissions.capabilities
            capabilities_by_host.setdefault(skill.host, {})[capabilities] = None
    entries = []
    for skill in skills:
        evaluation = evaluations[skill.path]
        shadows = shadowed_by_winner.get((skill.host, skill.path), ())
        shadows_verified = not evaluation.result and any(
            evaluations[path].result for path in shadows
        )
        violations: Sequence[RuleViolation] = ()
        if evaluation.skill_permissions and not evaluation.is_bundled:
            others = () if skill.shadowed_by else capabilities_by_host.get(skill.host, ())
            subject = evaluation.skill_permissions._replace(status=evaluation.status)
            violations = check_composition(subject, others, strict=strict)
        entries.append(ScanEntry(skill, evaluation, shadows, shadows_verified, violations))
    return entries


def compute_exit_code(entries: Sequence[ScanEntry]) -> int:
    """Return 0 if all skills pass, 2 if one is unreadable, and otherwise 1, as `verify` does."""
    failing = [entry.evaluation.result for entry in entries if entry.evaluation.is_failing]
    # R1 applies only to skills in the same session, which a scan cannot know.
    actions = {item.action for entry in entries for item in entry.violations if item.rule != "R1"}
    return max(
        (1 if result.skill_hash else 2 for result in failing), default=int("block" in actions)
    )


def select_quarantine_paths(verifier: Verifier, entries: Sequence[ScanEntry]) -> list[str]:
    """Return the outermost paths of the failing skills that may be moved."""
    bundled_paths = {
        os.path.realpath(entry.skill.path) for entry in entries if entry.evaluation.is_bundled
    }
    protected_paths = bundled_paths.union(*map(iter_parent_directories, bundled_paths))
    loose_files = find_loose_skill_files(entry.skill for entry in entries)
    selected = {
        path
        for entry in entries
        if _is_movable(verifier, entry.evaluation)
        for path in get_movable_paths(entry.skill.path, loose_files)
        if os.path.realpath(path) not in protected_paths
    }
    # Skip paths below another selected path: a moved symlink's target must stay intact.
    return sorted(path for path in selected if selected.isdisjoint(iter_parent_directories(path)))


def partition_by_project(project: str, paths: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the `paths` in the project's repository, and the resolved paths of the others."""
    root = find_repository_root(project)
    resolved = {path: resolve_parent_path(path) for path in paths}
    inside = [path for path in paths if is_within_any(resolved[path], [root])]
    return inside, [resolved[path] for path in paths if path not in inside]


def has_installed_failures(entries: Sequence[ScanEntry]) -> bool:
    """Return whether any failing skill is still at its path."""
    loose_files = find_loose_skill_files(entry.skill for entry in entries)
    failing = [entry.skill.path for entry in entries if entry.evaluation.is_failing]
    parts = (part for path in failing for part in get_movable_paths(path, loose_files))
    return any(map(os.path.exists, parts))


def _is_movable(verifier: Verifier, evaluation: SkillEvaluation) -> bool:
    if not evaluation.is_failing or evaluation.is_bundled:
        return False
    # A stale mirror may only lack a newer stamp.
    is_stale = evaluation.status == "stale" or get_stale_reason(
        evaluation.result.as_of.time, verifier.config.policy, time.time()
    )
    return evaluation.status in BLOCKING_STATUSES or not is_stale
