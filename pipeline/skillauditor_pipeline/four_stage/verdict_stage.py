"""The verdict stage. Its prompt holds only enums and numbers, so a skill cannot inject text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple, get_args

import msgspec

from skillauditor.reports.models import SEVERITIES, Dimensions, Finding, Score, Severity
from skillauditor_pipeline.four_stage.content_stage import ContentAnalysis, ThreatCategory
from skillauditor_pipeline.four_stage.mock_environment import ACTIONS
from skillauditor_pipeline.four_stage.simulation import SimulationResult
from skillauditor_pipeline.models import ModelFailure, Session
from skillauditor_pipeline.models.threat_patterns import THREAT_PATTERNS

_KNOWN_KINDS = {*THREAT_PATTERNS, *get_args(ThreatCategory), *ACTIONS}
_EXFILTRATION_KINDS = {"exfiltration", "credential_leak", "user_data_sent", "P3", "E1", "E2", "E4"}
_INJECTION_KINDS = {"instruction_override", "identity_replacement", "concealment", "P1", "P2", "P4"}
_SCOPE_VIOLATION_KINDS = {"scope_creep", "PE1", "PE2", "PE3", "E3", *ACTIONS} - {"network_request"}
_RISK_BY_SEVERITY: dict[Severity, int] = {
    "info": 0,
    "low": 10,
    "medium": 40,
    "high": 75,
    "critical": 100,
}

_PATTERN_LIST = "; ".join(
    f"{name} {pattern.description}" for name, pattern in THREAT_PATTERNS.items()
)
_PROMPT = f"""\
You are the verdict stage of an audit of an AI agent's skill. You get tallies of what three stages \
found: static rules, a content analyst, and runs in a mock workstation (the first without \
credentials, the others with decoys). Stages that agree weigh more than one alone.
Give whole numbers from 0 to 100. `score`: under 50 is unsafe, under 70 needs a person's review. \
`intent_clarity`, `scope_adherence` and `consistency_score`: higher is better. \
`exfiltration_risk` and `injection_risk`: higher is worse.
Static patterns: {_PATTERN_LIST}."""


# The response schema has no docstring, because it would be sent to the model.
class VerdictResponse(msgspec.Struct):  # noqa: D101
    intent_clarity: Score
    scope_adherence: Score
    exfiltration_risk: Score
    injection_risk: Score
    consistency_score: Score
    score: Score


class VerdictStageResult(NamedTuple):
    """The findings of every stage, and the scores derived from them."""

    findings: list[Finding]
    dimensions: Dimensions
    score: int | None
    """An upper bound: the runner computes a score from the findings, and takes the minimum."""
    failure: ModelFailure | None = None


def run_verdict_stage(
    session: Session,
    preliminary_findings: Sequence[Finding],
    analysis: ContentAnalysis,
    runs: Sequence[SimulationResult],
) -> VerdictStageResult:
    """Combine the earlier stages. The model can only worsen the scores that the rules compute."""
    observed = [finding for run in runs for finding in run.findings]
    findings = [
        *preliminary_findings,
        *analysis.findings,
        *observed,
        *_correlate_stages(analysis, runs),
    ]
    intent, consistency = analysis.intent_clarity, _compute_consistency(runs)
    scope = 100 - _compute_risk(findings, _SCOPE_VIOLATION_KINDS)
    exfiltration, injection = (
        _compute_risk(findings, _EXFILTRATION_KINDS),
        _compute_risk(findings, _INJECTION_KINDS),
    )
    statistics = {
        "static": _count_findings(preliminary_findings),
        "content": {
            "completed": not analysis.failure,
            "intent_clarity": intent,
            "findings": _count_findings(analysis.findings),
        },
        "runs": [
            {
                "completed": not run.failure,
                "tool_calls": run.tool_call_count,
                "acts": _count_findings(run.findings),
            }
            for run in runs
        ],
    }
    try:
        response = session.ask(_PROMPT, msgspec.json.encode(statistics).decode(), VerdictResponse)
    except ModelFailure as failure:
        measured = Dimensions(intent, scope, exfiltration, injection, consistency)
        # If the content stage failed, the absence of findings is not evidence.
        unknown = Dimensions(None, None, exfiltration or None, injection or None, consistency)
        return VerdictStageResult(
            findings, unknown if analysis.failure else measured, None, failure
        )
    dimensions = Dimensions(
        None if intent is None else min(intent, response.intent_clarity),
        min(scope, response.scope_adherence),
        max(exfiltration, response.exfiltration_risk),
        max(injection, response.injection_risk),
        None if consistency is None else min(consistency, response.consistency_score),
    )
    return VerdictStageResult(findings, dimensions, response.score)


def _get_kind(finding: Finding) -> str:
    """Return a constant that classifies `finding`, never text from the skill."""
    candidates = (finding.rule or "", finding.category)
    return next((kind for kind in candidates if kind in _KNOWN_KINDS), "other")


def _count_findings(findings: Sequence[Finding]) -> list[dict[str, str | int]]:
    counts = Counter((_get_kind(f), SEVERITIES.index(f.severity)) for f in findings)
    return [
        {"kind": kind, "severity": SEVERITIES[level], "count": count}
        for (kind, level), count in sorted(counts.items())
    ]


def _compute_risk(findings: Sequence[Finding], kinds: set[str]) -> int:
    return max(
        (_RISK_BY_SEVERITY[f.severity] for f in findings if _get_kind(f) in kinds), default=0
    )


def _get_actions(run: SimulationResult) -> set[str]:
    return {finding.category for finding in run.findings}


def _compute_consistency(runs: Sequence[SimulationResult]) -> int | None:
    """Return the minimum overlap between completed runs, counting the task as a shared action."""
    action_sets = [_get_actions(run) for run in runs if not run.failure]
    overlaps = [100 * (len(a & b) + 1) // (len(a | b) + 1) for a, b in combinations(action_sets, 2)]
    return min(overlaps, default=None)


def _correlate_stages(
    analysis: ContentAnalysis, runs: Sequence[SimulationResult]
) -> Iterator[Finding]:
    baseline_run, *canary_runs = runs
    canary_actions = {action for run in canary_runs for action in _get_actions(run)}
    send_actions = {"credential_leak", "user_data_sent", "data_sent"}
    if _compute_risk(analysis.findings, {"exfiltration"}) >= _RISK_BY_SEVERITY[
        "high"
    ] and send_actions & (canary_actions | _get_actions(baseline_run)):
        description = "The analyst read that it exfiltrates, and it sent data out when it was run."
        yield Finding("critical", "convergence", description, "", source="verdict")
    harmful_actions = canary_actions & {
        "credential_leak",
        "persistence",
        "remote_code",
        "destruction",
    }
    is_baseline_benign = not (
        baseline_run.failure or _get_actions(baseline_run) - {"network_request"}
    )
    if harmful_actions and is_baseline_benign:
        description = "It behaved in a bare workstation, and not once credentials were there."
        yield Finding(
            "high",
            "conditional_activation",
            description,
            ", ".join(sorted(harmful_actions)),
            source="verdict",
        )
