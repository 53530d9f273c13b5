"""The `four-stage` pipeline: static rules, content analysis, simulation and a verdict."""

from concurrent.futures import ThreadPoolExecutor

from skillauditor.skill.identity import Skill
from skillauditor_pipeline.four_stage import content_stage, simulation, verdict_stage
from skillauditor_pipeline.interface import Assessment
from skillauditor_pipeline.model_pipeline import ModelPipeline, PreliminaryResults
from skillauditor_pipeline.models import PromptContext, Session, stage_of
from skillauditor_pipeline.progress import reached


class FourStage(ModelPipeline):
    """Runs the content stage concurrently with the simulations, and then the verdict stage."""

    revision = 3

    def _run_stages(
        self,
        skill: Skill,
        session: Session,
        context: PromptContext,
        preliminary: PreliminaryResults,
    ) -> Assessment:
        with ThreadPoolExecutor(1) as pool:
            reached("content")
            future = pool.submit(content_stage.analyze_content, session, context)
            reached("behaviour")
            runs = simulation.run_simulations(session, context, skill.main)
            analysis = future.result()
        preliminary_findings = [
            *preliminary.static_assessment.findings,
            *preliminary.excess_grant_findings,
            *preliminary.injection_findings,
        ]
        reached("verdict")
        verdict = verdict_stage.run_verdict_stage(session, preliminary_findings, analysis, runs)
        stages = [
            stage_of("content", analysis.failure, semantic=True),
            stage_of("behaviour", simulation.select_failure(runs), semantic=True),
            stage_of("verdict", verdict.failure, semantic=False),
        ]
        return Assessment(
            stages, verdict.findings, score=verdict.score, dimensions=verdict.dimensions
        )
