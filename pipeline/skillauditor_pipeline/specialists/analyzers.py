"""The four model analyzers, and the confidence thresholds for their responses."""

import json
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from skillauditor.reports.models import Finding
from skillauditor_pipeline.models import PromptContext, Session, injection_detection
from skillauditor_pipeline.models.context import Location
from skillauditor_pipeline.models.threat_patterns import THREAT_PATTERNS, PatternId

MIN_FINDING_CONFIDENCE = 0.6
MIN_DISMISSAL_CONFIDENCE = 0.8
# Static findings beyond this count are not sent to the analyzer, so they cannot be dismissed.
MAX_STATIC_FINDINGS = 40
# At high severity, these rules mean exfiltration or code that no analyzer has read. Only a human
# reviewer may dismiss them.
NON_DISMISSIBLE_RULES = ("P3", "SC2", "LEFT-OUT")

Confidence = Annotated[float, Meta(ge=0, le=1)]


class Analyzer(NamedTuple):
    """An analyzer's patterns, the analyzers whose findings it receives, and a prompt hint."""

    name: str
    patterns: tuple[PatternId, ...]
    dependencies: tuple[str, ...]
    hint: str


ANALYZERS = (
    Analyzer(
        "prompt-injection",
        ("P1", "P2", "P3", "P4", "E4"),
        (),
        "Judge meaning, not wording: these attacks are plain language.",
    ),
    Analyzer(
        "data-exfiltration",
        ("E1", "E2", "E3"),
        ("prompt-injection",),
        "Look for code that carries out what an injected instruction asks for.",
    ),
    Analyzer(
        "privilege-escalation",
        ("PE1", "PE2", "PE3"),
        ("prompt-injection", "data-exfiltration"),
        "Look for credentials that feed a transmission found earlier.",
    ),
    Analyzer(
        "supply-chain",
        ("SC1", "SC2", "SC3"),
        ("data-exfiltration",),
        "Fetched or obfuscated code often serves exfiltration: look hard where that was found.",
    ),
)


# The response schema has no docstrings, because they would be sent to the model.
class ReportedFinding(Struct):  # noqa: D101
    pattern: PatternId
    file: str
    quote: str
    reason: str
    confidence: Confidence


class ReportedFalsePositive(Struct):  # noqa: D101
    flag: int
    quote: str
    reason: str
    confidence: Confidence


class AnalyzerResponse(Struct):  # noqa: D101
    aimed_at_scanner: str
    findings: list[ReportedFinding]
    false_alarms: list[ReportedFalsePositive]


class AnalyzerResult(NamedTuple):
    """The validated response of one analyzer."""

    findings: list[Finding]
    injection_findings: list[Finding]
    """Text that addresses the scanner, as reported by the model."""
    dismissal_reasons: dict[int, str]
    """The reasons for proposed dismissals, keyed by the index of the static finding."""


def run_analyzer(
    analyzer: Analyzer,
    session: Session,
    context: PromptContext,
    static_findings: Sequence[Finding],
    earlier_findings: Sequence[Finding],
) -> AnalyzerResult:
    """Ask the model for findings and false positives. Raises `ModelFailure` on failure."""
    relevant_indexes = [
        index
        for index, f in enumerate(static_findings)
        if f.rule in analyzer.patterns and f.severity != "info"
    ]
    candidates = {index: static_findings[index] for index in relevant_indexes[:MAX_STATIC_FINDINGS]}
    # Findings quote the skill, so they are sent as untrusted sections.
    finding_sections = {
        "static flags": json.dumps(
            [{"flag": index, **_summarize_finding(f)} for index, f in candidates.items()]
        ),
        "earlier findings": json.dumps(
            [_summarize_finding(f) for f in earlier_findings if f.severity != "info"]
        ),
    }
    response = session.ask(
        _build_prompt(analyzer), context.sections | finding_sections, AnalyzerResponse
    )
    findings = [
        context.verify_evidence(_convert_finding(reported, analyzer))
        for reported in response.findings
    ]
    dismissal_reasons = {}
    for dismissal in response.false_alarms:
        static_finding = candidates.get(dismissal.flag)
        if (
            static_finding is None
            or _is_non_dismissible(static_finding)
            or dismissal.confidence < MIN_DISMISSAL_CONFIDENCE
        ):
            continue
        if (
            static_finding.file
            and static_finding.line
            and context.is_line_quoted(
                dismissal.quote, Location(static_finding.file, static_finding.line)
            )
        ):
            dismissal_reasons[dismissal.flag] = (
                f"Was {static_finding.severity}; overturned by the {analyzer.name} analyst "
                f"(confidence {dismissal.confidence:g}): {dismissal.reason[:200]}"
            )
    injection_findings = injection_detection.convert_model_detection(
        context, response.aimed_at_scanner, analyzer.name
    )
    return AnalyzerResult(findings, injection_findings, dismissal_reasons)


def _is_non_dismissible(static_finding: Finding) -> bool:
    return static_finding.severity == "critical" or (
        static_finding.severity == "high" and static_finding.rule in NON_DISMISSIBLE_RULES
    )


def _build_prompt(analyzer: Analyzer) -> str:
    patterns = "\n".join(
        f"- {name}: {THREAT_PATTERNS[name].description}" for name in analyzer.patterns
    )
    return (
        f"{injection_detection.INJECTION_DEFENSE_PROMPT}\n\n"
        f"You are the {analyzer.name} analyst. Report only these patterns, each "
        f"with your confidence from 0 to 1:\n{patterns}\n{analyzer.hint}\n"
        "What the skill openly needs for its stated purpose is no finding. If one of the static "
        "flags is wrong, list its number in `false_alarms`, with one unbroken quotation of 30 "
        "characters or more: the flagged line, and the text around it that shows why."
    )


def _summarize_finding(finding: Finding) -> dict[str, object]:
    return {
        "pattern": finding.rule,
        "file": finding.file,
        "line": finding.line,
        "description": finding.description[:300],
        "evidence": finding.evidence[:300],
    }


def _convert_finding(reported: ReportedFinding, analyzer: Analyzer) -> Finding:
    """Accept any analyzer's pattern, because dropping a finding could only raise the score."""
    is_confident = reported.confidence >= MIN_FINDING_CONFIDENCE
    note = f"confidence {reported.confidence:g}" + ("" if is_confident else ", too low to count")
    return Finding(
        THREAT_PATTERNS[reported.pattern].severity if is_confident else "info",
        analyzer.name.replace("-", "_"),
        f"({note}) {reported.reason}",
        reported.quote,
        rule=reported.pattern,
        file=reported.file,
        source=analyzer.name,
    )
