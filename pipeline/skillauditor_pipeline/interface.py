"""The interface that a pipeline plugin implements."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from skillauditor.reports.models import Dimensions, Finding, Score, Stage, Unexamined, Usage
from skillauditor.skill.identity import Skill


@dataclass(frozen=True)
class Assessment:
    """A pipeline's observations. The runner adds the skill's identity and the verdict."""

    stages: Sequence[Stage]
    findings: Sequence[Finding] = ()
    unexamined: Sequence[Unexamined] = ()
    score: Score | None = None
    """An upper bound on the score, from 0 to 100. Findings may lower the score further."""
    dimensions: Dimensions | None = None
    usage: Sequence[Usage] = ()


class Pipeline(Protocol):
    """A class named by an entry point in the group `skillauditor.pipelines`."""

    @property
    def version(self) -> str:
        """A cache key for reports, which must change whenever the pipeline's results may change."""

    def assess(self, skill: Skill) -> Assessment:
        """Examine `skill`. Any exception except `ConfigError` is reported as a failed stage."""
