"""Computes the verdict with fixed rules, which the text of a skill cannot influence."""

from collections.abc import Sequence
from typing import NamedTuple

from skillauditor.records import Verdict
from skillauditor.reports.models import Coverage, Finding, Report, Severity

UNSAFE_SCORE_THRESHOLD = 50
REVIEW_SCORE_THRESHOLD = 70

# The score loses the worst finding's penalty, and a fraction of each other kind's penalty.
_PENALTIES: dict[Severity, int] = {"info": 0, "low": 3, "medium": 12, "high": 35, "critical": 80}
_ADDITIONAL_PENALTY_DIVISOR = 5


class VerdictResult(NamedTuple):
    """A verdict, its score from 0 to 100, and a recommendation for the reader."""

    verdict: Verdict
    score: int
    recommendation: str


def compute_verdict(
    findings: Sequence[Finding], coverage: Coverage, score_limits: Sequence[int]
) -> VerdictResult:
    """Compute the verdict and a score that exceeds none of `score_limits`."""
    kinds = {(finding.rule or finding.category, finding.severity) for finding in findings}
    worst, *rest = sorted((_PENALTIES[severity] for _, severity in kinds), reverse=True) or [0]
    score = max(min([100 - worst - sum(rest) // _ADDITIONAL_PENALTY_DIVISOR, *score_limits]), 0)
    severities = {severity for _, severity in kinds}

    if "critical" in severities or score < UNSAFE_SCORE_THRESHOLD:
        return VerdictResult("unsafe", score, "Do not load this skill.")
    review_reason = _find_review_reason(
        coverage, "high" in severities or score < REVIEW_SCORE_THRESHOLD
    )
    if review_reason:
        return VerdictResult(
            "review_required", score, f"Read the skill before loading it: {review_reason}."
        )
    return VerdictResult("safe", score, "No stage found a reason not to load this skill.")


def is_flagged(report: Report) -> bool:
    """Return whether `report` has a serious finding or a low score, regardless of its coverage."""
    has_serious_findings = any(
        finding.severity in ("high", "critical") for finding in report.findings
    )
    return has_serious_findings or report.overall_score < REVIEW_SCORE_THRESHOLD


def _find_review_reason(coverage: Coverage, has_serious_findings: bool) -> str | None:
    if has_serious_findings:
        return "it has serious findings"
    if coverage.failed_stages:
        return "a stage of the audit failed"
    if coverage.unexamined:
        return "some of its files could not be examined"
    if not any(stage.semantic for stage in coverage.stages):
        return "rules alone cannot show that it is safe"
    return None
