"""Renders audit results as text for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

from skillauditor.reports.models import Finding
from skillauditor.util.text import escape_unprintable, format_count
from skillauditor_pipeline.batch import AuditResult

_VERDICT_SYMBOLS = {"safe": "✓", "review_required": "?", "unsafe": "✗"}
_SERIOUS_SEVERITIES = ("high", "critical")


def format_finding_title(finding: Finding) -> str:
    """Return the finding's rule and `file:line`, which the caller must escape."""
    location = ":".join(str(part) for part in (finding.file, finding.line) if part)
    return f"{finding.rule or finding.category} {location}"


def render_summary(results: Sequence[AuditResult]) -> str:
    """Render every finding for a single skill, or only the serious findings for several."""
    lines = [line for result in results for line in _format_result(result, len(results) == 1)]
    if len(results) > 1:
        counts = Counter(
            result.report.verdict if result.report else "not audited" for result in results
        )
        totals = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
        lines += ["", f"{format_count(len(results), 'skill')}: {totals}"]
    return "\n".join(lines) + "\n"


def _format_result(result: AuditResult, is_detailed: bool) -> Iterator[str]:
    path, report = escape_unprintable(result.path), result.report
    if report is None:
        yield f"! {path}  not audited  {escape_unprintable(result.error or '')}"
        return
    outcome = f"{report.verdict} {report.overall_score}"
    finding_count = format_count(len(report.findings), "finding")
    yield f"{_VERDICT_SYMBOLS[report.verdict]} {path}  {outcome}  {finding_count}"
    for finding in report.findings:
        if is_detailed or finding.severity in _SERIOUS_SEVERITIES:
            summary = f"{format_finding_title(finding)}  {finding.description}"
            yield f"  {finding.severity:<8} {escape_unprintable(summary, 400)}"
        if is_detailed and finding.evidence:
            yield f"           > {escape_unprintable(finding.evidence, 160)}"
    for stage in report.coverage.failed_stages:
        yield f"  failed   {escape_unprintable(f'{stage.name}: {stage.failure}')}"
    if is_detailed:
        for entry in report.coverage.unexamined[:20]:
            yield f"  skipped  {escape_unprintable(f'{entry.path}: {entry.reason}')}"
        yield f"{report.recommendation}\n{report.skill_hash}"
