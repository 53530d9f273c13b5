"""The `specialists` pipeline: static rules, and then four model analyzers in sequence."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from skillauditor.reports.models import Finding, Severity, Stage
from skillauditor.skill.identity import Skill
from skillauditor_pipeline.interface import Assessment
from skillauditor_pipeline.model_pipeline import ModelPipeline, PreliminaryResults
from skillauditor_pipeline.models import ModelFailure, PromptContext, Session, stage_of
from skillauditor_pipeline.progress import reached
from skillauditor_pipeline.specialists.analyzers import ANALYZERS, AnalyzerResult, run_analyzer

_INJECTION_RULES = ("P1", "P2")
_CORRELATIONS: list[tuple[Severity, set[str], set[str], str]] = [
    ("critical", {"PE3"}, {"E1", "E2"}, "Credential access comes with exfiltration."),
    ("high", {"P1", "P2", "P3"}, {"E1", "E2", "E3"}, "Prompt injection comes with exfiltration."),
    ("high", {"SC2", "SC3"}, {"E1", "E2", "E3"}, "Untrusted code comes with exfiltration."),
]


class Specialists(ModelPipeline):
    """Runs each analyzer with the findings of its dependencies, and combines the results."""

    revision = 2

    def _run_stages(
        self,
        skill: Skill,
        session: Session,
        context: PromptContext,
        preliminary: PreliminaryResults,
    ) -> Assessment:
        static, stages = preliminary.static_assessment, []
        results: dict[str, AnalyzerResult] = {}
        for analyzer in ANALYZERS:
            reached(analyzer.name)
            earlier_findings = [
                finding
                for name in analyzer.dependencies
                if name in results
                for finding in results[name].findings
            ]
            try:
                results[analyzer.name] = run_analyzer(
                    analyzer, session, context, static.findings, earlier_findings
                )
                stages.append(Stage(analyzer.name, semantic=True))
            except ModelFailure as failure:
                stages.append(stage_of(analyzer.name, failure, semantic=True))

        injection_findings = [
            *preliminary.injection_findings,
            *(finding for result in results.values() for finding in result.injection_findings),
        ]
        model_findings = [finding for result in results.values() for finding in result.findings]
        static_findings = list(static.findings)
        # Apply dismissals last, because a later analyzer may detect an injection that misled an
        # earlier one. Text that manipulates an agent may also have manipulated the analyzers.
        has_injection = any(
            finding.rule in _INJECTION_RULES and _is_serious(finding)
            for finding in [*static_findings, *model_findings]
        )
        if not (
            injection_findings
            or has_injection
            or any(stage.failure for stage in [*preliminary.stages, *stages])
        ):
            for result in results.values():
                for index, reason in result.dismissal_reasons.items():
                    description = f"{reason} The flag: {static_findings[index].description}"
                    static_findings[index] = replace(
                        static_findings[index], severity="info", description=description
                    )
        findings = [
            *static_findings,
            *injection_findings,
            *model_findings,
            *preliminary.excess_grant_findings,
            *_correlate_findings(static_findings, model_findings),
        ]
        return Assessment(stages, findings, dimensions=static.dimensions)


def _is_serious(finding: Finding) -> bool:
    return finding.severity not in ("info", "low")


def _correlate_findings(
    static_findings: Sequence[Finding], model_findings: Sequence[Finding]
) -> Iterator[Finding]:
    """Yield the correlations that involve a model's finding. `Static` reports the others."""
    model_rules = {finding.rule for finding in model_findings if _is_serious(finding)}
    rules = model_rules | {finding.rule for finding in static_findings if _is_serious(finding)}
    for severity, first_rules, second_rules, description in _CORRELATIONS:
        if (
            first_rules & rules
            and second_rules & rules
            and (first_rules | second_rules) & model_rules
        ):
            pair = " + ".join(sorted(first_rules & rules) + sorted(second_rules & rules))
            yield Finding(severity, "correlation", description, pair, source="specialists")
