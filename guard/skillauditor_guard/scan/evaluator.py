"""Evaluate each skill that a scan finds."""

import os
from functools import cache
from typing import NamedTuple

from skillauditor import Result, Verifier
from skillauditor.skill.declared_name import parse_declared_name
from skillauditor.skill.paths import crosses_procfs
from skillauditor_guard.discovery.names import read_declared_name
from skillauditor_guard.policy import authorization as authorization_policy
from skillauditor_guard.policy.composition import SkillPermissions
from skillauditor_guard.policy.effective_permissions import get_skill_permissions
from skillauditor_guard.scan.requirements import (
    NO_MISSING_REQUIREMENTS,
    MissingRequirements,
    RequirementChecker,
)


class SkillEvaluation(NamedTuple):
    """The facts about one skill directory that do not depend on the host."""

    result: Result
    status: str
    """The status of `result`, or `local`."""
    missing_requirements: MissingRequirements = NO_MISSING_REQUIREMENTS
    main_file: str = "SKILL.md"
    skill_permissions: SkillPermissions | None = None
    declared_name: str | None = None
    is_leaf: bool = False
    """Whether the skill's files show that it contains no nested skill."""
    is_bundled: bool = False

    @property
    def is_passing(self) -> bool:
        """Whether the skill may load."""
        return self.status in ("verified", "local")

    @property
    def is_failing(self) -> bool:
        """Whether the skill fails the scan. A bundled skill needs no stamp."""
        if self.is_bundled:
            return authorization_policy.get_bundled_failure(self.result) is not None
        return not self.is_passing


def _resolve_path(path: str) -> str:
    """Resolve links, except through `/proc`: such a path must not share its target's result."""
    return path if crosses_procfs(path) else os.path.realpath(path)


class SkillEvaluator:
    """Evaluates each real directory once, however many paths lead to it."""

    def __init__(self, verifier: Verifier, project: str) -> None:
        self._verifier, self._project = verifier, project
        self._requirement_checker = RequirementChecker(project)
        self._resolve_path = cache(_resolve_path)
        self._real_paths: dict[str, str] = {}
        self._evaluations: dict[str, SkillEvaluation] = {}
        self._enclosing_cache: authorization_policy.EnclosingSkillCache = {}

    def evaluate_skill(self, path: str) -> SkillEvaluation:
        """Return the evaluation of the skill at `path`, from the cache if possible."""
        if not (real_path := self._real_paths.get(path)):
            if os.path.islink(path):
                real_path = self._resolve_path(path)
            else:  # most skills share a parent, which is resolved once
                parent, name = os.path.split(path)
                real_path = os.path.join(self._resolve_path(parent), name)
            self._real_paths[path] = real_path
        if real_path not in self._evaluations:
            self._evaluations[real_path] = self._evaluate_directory(path, real_path)
        return self._evaluations[real_path]

    def mark_bundled(self, path: str) -> None:
        """Record that a host ships the skill at `path`."""
        evaluation = self.evaluate_skill(path)
        if (failure := authorization_policy.get_bundled_failure(evaluation.result)) is not None:
            evaluation = evaluation._replace(result=failure, status=failure.status)
        self._evaluations[self._real_paths[path]] = evaluation._replace(is_bundled=True)

    def _evaluate_directory(self, path: str, real_path: str) -> SkillEvaluation:
        authorization = authorization_policy.authorize_skill(
            self._verifier, path, project=self._project, enclosing_cache=self._enclosing_cache
        )
        result, status = authorization.result, authorization.status
        if not (skill := authorization.skill):
            return SkillEvaluation(result, status, declared_name=read_declared_name(path))
        paths = "\n".join([*skill.files, ""]).casefold()
        is_leaf = not skill.bytecode_paths and "/skill.md\n" not in paths
        if not is_leaf and "SKILL.md" in skill.files:  # saves reading it again for nested skills
            self._enclosing_cache[real_path] = authorization, ""
        is_skillware = skill.main == "manifest.yaml"
        return SkillEvaluation(
            result=result,
            status=status,
            missing_requirements=self._requirement_checker.find_missing_requirements(skill),
            main_file=skill.main,
            skill_permissions=get_skill_permissions(self._verifier, authorization, self._project),
            declared_name=None if is_skillware else parse_declared_name(skill.files[skill.main]),
            is_leaf=is_leaf,
        )
