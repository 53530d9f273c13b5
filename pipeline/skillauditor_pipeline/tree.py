"""Audits a directory tree that contains any number of skills."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from skillauditor.errors import ConfigError, SkillError
from skillauditor.reports.models import encode_report
from skillauditor.skill.identity import GIT_DIRECTORY, find_main_file
from skillauditor.skill.paths import is_within_directory
from skillauditor.skill.reader import read_skill
from skillauditor.util.atomic_write import write_file
from skillauditor.util.text import escape_unprintable
from skillauditor_pipeline.batch import AuditResult, audit_skills
from skillauditor_pipeline.discovery import find_skills
from skillauditor_pipeline.source import read_source

EXTERNAL_SYMLINK_MESSAGE = "it is a link that leaves the tree; audit its target, or copy that in"
MAX_DIRECTORIES = 1000


class SkillTree:
    """The skills below `root`. The constructor raises `SkillError` if there are none."""

    def __init__(self, root: str) -> None:
        self._paths, self._symlinks = find_skills(root), list(_find_external_symlinks(root))
        self.result_count = len(self._paths) + len(self._symlinks)
        if not self.result_count:
            raise SkillError(f"{escape_unprintable(root)} holds no SKILL.md, at any depth")

    def audit(
        self,
        pipeline_names: Sequence[str],
        *,
        jobs: int,
        ignore_cache: bool = False,
        source_url: str | None = None,
        output_directory: str | None = None,
    ) -> Iterator[AuditResult]:
        """Yield a result for each skill, and an error for each symlink to an external skill.

        Writes each report to `output_directory`, and raises `ConfigError` if that directory is
        inside a skill.
        """
        require_outside_skills(output_directory, self._paths)
        for symlink in self._symlinks:
            yield AuditResult(symlink, None, EXTERNAL_SYMLINK_MESSAGE)
        for result in audit_skills(
            self._paths, pipeline_names, jobs=jobs, ignore_cache=ignore_cache
        ):
            result = _attach_source(result, source_url)
            if output_directory and (report := result.report):
                name = re.sub(r"[^\w-]+", "-", report.skill_name, flags=re.ASCII).strip("-")[:64]
                file_name = f"{name or 'skill'}-{report.skill_hash[2:18]}.json"
                write_file(os.path.join(output_directory, file_name), encode_report(report))
            yield result


def get_skill_directory(path: str) -> str:
    """Return the parent directory if `path` names a skill's main file, and otherwise `path`."""
    is_main_file = os.path.basename(path).lower() in ("skill.md", "manifest.yaml")
    return (os.path.dirname(path) or ".") if is_main_file else path


def require_outside_skills(output_path: str | None, skill_directories: Iterable[str]) -> None:
    """Raise `ConfigError` if a file at `output_path` would become part of a skill."""
    target = output_path and os.path.realpath(output_path)
    for directory in skill_directories:
        if target and is_within_directory(os.path.realpath(directory), target):
            raise ConfigError(
                f"a report inside {escape_unprintable(directory)} would change its identity; "
                "write it elsewhere"
            )


def _attach_source(result: AuditResult, url: str | None) -> AuditResult:
    if not (url and result.report):
        return result
    try:
        skill = read_skill(result.path, confine=True)
        if skill.identity != result.report.skill_hash:
            raise SkillError("the skill changed during its audit")
        source = read_source(url, result.path, skill)
    except SkillError as error:
        return AuditResult(result.path, None, str(error))
    return result._replace(report=replace(result.report, source=source))


def _find_external_symlinks(root: str) -> Iterator[str]:
    """Yield the symlinks below `root` that may lead to a skill that the audit does not read."""
    real_root = os.path.realpath(root)
    for directory, names, _ in os.walk(root):
        names[:] = sorted(name for name in names if name != GIT_DIRECTORY)
        for symlink in filter(os.path.islink, (os.path.join(directory, name) for name in names)):
            parts = os.path.relpath(os.path.realpath(symlink), real_root).split(os.sep)
            if (parts[0] == os.pardir or GIT_DIRECTORY in parts) and _can_contain_skill(symlink):
                yield os.path.normpath(symlink)


def _can_contain_skill(symlink: str) -> bool:
    """Search by file name, and return True if the target is too large or cannot be listed."""
    errors: list[OSError] = []
    walk = enumerate(os.walk(symlink, onerror=errors.append, followlinks=True))
    return any(
        index >= MAX_DIRECTORIES or find_main_file(files) for index, (_, _, files) in walk
    ) or bool(errors)
