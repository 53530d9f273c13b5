"""Renders audit results as Markdown, for a comment on an issue or a merge request.

Text from a skill appears only inside a code span, and never at the start of a line, so it cannot
add markup, mention a user or run a quick action.
"""

from collections.abc import Sequence

from skillauditor.reports.models import SEVERITIES, Finding, Report
from skillauditor.util.text import escape_unprintable, format_count
from skillauditor_pipeline.batch import AuditResult
from skillauditor_pipeline.output.summary import format_finding_title

COMMENT_MARKER = "<!-- skillauditor audit -->"
MAX_CHARACTERS = 60_000  # GitHub takes 65,536, and GitLab more
MAX_FINDINGS_PER_SKILL = 5
MAX_UNEXAMINED_PER_SKILL = 5

_RULE_CATEGORIES = {
    "Injection": ("P1", "P2", "P3", "P4", "E4"),
    "Exfiltration": ("E1", "E2", "E3"),
    "Privilege": ("PE1", "PE2", "PE3"),
    "Supply chain": ("SC1", "SC2", "SC3"),
}
# Replaces the characters that could end a code span or a table cell.
_HOMOGLYPH_TABLE = str.maketrans("`|\\<", "\u02cb\u00a6\u2216\u2039")


def format_code_span(text: str, limit: int = 120) -> str:
    """Return untrusted `text` as an escaped code span, truncated to `limit` characters."""
    return f"` {escape_unprintable(text, limit).translate(_HOMOGLYPH_TABLE)} `"


def compute_risk_score(report: Report) -> int:
    """Convert the report's score to a risk from 0 (lowest) to 10."""
    return (100 - report.overall_score + 5) // 10


def render_markdown(results: Sequence[AuditResult]) -> str:
    """Render a table and details, highest risk first, truncated near `MAX_CHARACTERS`."""
    ranked = sorted(
        results, key=lambda result: -(compute_risk_score(result.report) if result.report else 11)
    )
    columns = ["Skill", "Risk", "Verdict", *_RULE_CATEGORIES]
    lines = [
        COMMENT_MARKER,
        f"## Skill audit: {format_count(len(results), 'skill')}",
        "",
        f"| {' | '.join(columns)} |",
        "|---" * len(columns) + "|",
        *map(_format_row, ranked),
        *(line for result in ranked for line in _format_details(result)),
    ]
    text = "\n".join(lines)
    if len(text) > MAX_CHARACTERS:
        text = text[:MAX_CHARACTERS].rpartition("\n")[0] + "\n\nThe rest did not fit."
    return text + "\n"


def _format_row(result: AuditResult) -> str:
    report, cells = result.report, ["?", "not audited", *[""] * len(_RULE_CATEGORIES)]
    if report:
        matched_rules = {finding.rule for finding in report.findings if finding.severity != "info"}
        categories = [
            ", ".join(rule for rule in rules if rule in matched_rules)
            for rules in _RULE_CATEGORIES.values()
        ]
        # Mark incomplete audits in the table, because the details may be truncated.
        verdict = report.verdict.replace("_", " ") + (
            ", incomplete" if _format_coverage_gaps(report) else ""
        )
        cells = [f"{compute_risk_score(report)}/10", verdict, *categories]
    return f"| {' | '.join([format_code_span(result.path), *cells])} |"


def _format_coverage_gaps(report: Report) -> list[str]:
    failed = report.coverage.failed_stages
    unexamined = report.coverage.unexamined
    items = [
        f"- Failed stage: {format_code_span(f'{stage.name}: {stage.failure}', 200)}"
        for stage in failed
    ]
    items += [
        f"- Unexamined: {format_code_span(entry.path)} {format_code_span(entry.reason)}"
        for entry in unexamined[:MAX_UNEXAMINED_PER_SKILL]
    ]
    if omitted_count := len(unexamined[MAX_UNEXAMINED_PER_SKILL:]):
        items.append(f"- and {omitted_count} more unexamined")
    return items


def _format_finding(finding: Finding) -> str:
    title = format_code_span(format_finding_title(finding))
    item = f"- **{finding.severity}** {title} {format_code_span(finding.description, 200)}"
    return f"{item}<br>{format_code_span(finding.evidence)}" if finding.evidence else item


def _format_details(result: AuditResult) -> list[str]:
    if result.report is None:
        items = [f"- Not audited: {format_code_span(result.error or '', 200)}"]
    else:
        notable = [f for f in result.report.findings if f.severity in SEVERITIES[2:]]
        items = [*map(_format_finding, notable[:MAX_FINDINGS_PER_SKILL])]
        if omitted_count := len(notable[MAX_FINDINGS_PER_SKILL:]):
            items.append(f"- and {omitted_count} more")
        items += _format_coverage_gaps(result.report)
    return ["", f"### {format_code_span(result.path)}", "", *items] if items else []
