"""The base class of the pipelines that use a model."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from skillauditor.reports.models import Finding, Stage
from skillauditor.skill.identity import Skill
from skillauditor_pipeline.interface import Assessment
from skillauditor_pipeline.manifest.loader import try_load_manifest
from skillauditor_pipeline.manifest.purpose_check import check_against_purpose
from skillauditor_pipeline.models import Model, PromptContext, Session
from skillauditor_pipeline.models.injection_detection import detect_with_rules
from skillauditor_pipeline.static import Static


class PreliminaryResults(NamedTuple):
    """The results of the stages that run before a model reads the skill."""

    static_assessment: Assessment
    excess_grant_findings: list[Finding]
    """Grants that go beyond the skill's purpose."""
    injection_findings: list[Finding]
    """Text that addresses the scanner, as detected by rules."""
    stages: list[Stage]


class ModelPipeline(ABC):
    """Runs the static rules and the purpose check, and then a subclass's model stages."""

    revision: int
    """The version of the subclass's prompts and rules."""

    def __init__(self) -> None:
        self._static, self._model = Static(), Model()
        self.version = f"{self.revision} {self._model.name} static:{self._static.version}"

    def assess(self, skill: Skill) -> Assessment:
        """Run every stage on `skill`, within one token budget."""
        static = self._static.assess(skill)
        session = self._model.session()
        context = PromptContext(skill, self._model.settings.max_bytes)
        purpose = check_against_purpose(session, skill, try_load_manifest(skill))
        stages = [*static.stages, *context.stages, *purpose.stages]
        preliminary = PreliminaryResults(
            static, [*purpose.findings], detect_with_rules(context), stages
        )
        assessment = self._run_stages(skill, session, context, preliminary)
        return Assessment(
            stages=[*preliminary.stages, *assessment.stages],
            findings=assessment.findings,
            unexamined=[*context.unexamined, *static.unexamined],
            score=min(
                (score for score in (static.score, assessment.score) if score is not None),
                default=None,
            ),
            dimensions=assessment.dimensions,
            usage=[session.usage],
        )

    @abstractmethod
    def _run_stages(
        self,
        skill: Skill,
        session: Session,
        context: PromptContext,
        preliminary: PreliminaryResults,
    ) -> Assessment:
        """Return the subclass's stages and all findings, including those in `preliminary`."""
