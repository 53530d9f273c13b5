"""Renders audit results as JSON Lines or SARIF."""

import os
from collections.abc import Sequence

import msgspec

from skillauditor.reports import sarif as writer
from skillauditor_pipeline.batch import AuditResult


def render_json_lines(results: Sequence[AuditResult]) -> str:
    """Render one JSON object for each result."""
    rows = [
        {**result._asdict(), "path": os.fsencode(result.path).decode(errors="replace")}
        for result in results
    ]
    return msgspec.json.Encoder().encode_lines(rows).decode()


def render_audit_sarif(results: Sequence[AuditResult]) -> str:
    """Render findings, failed stages and unexamined files as SARIF alerts."""
    alerts = []
    for path, report, error in results:
        if report is None:
            alerts.append(writer.Alert("not-audited", "high", error or "", path))
            continue
        alerts += [
            writer.Alert(
                finding.rule or finding.category,
                finding.severity,
                finding.description,
                os.path.join(path, finding.file or ""),
                finding.line,
                finding.evidence,
            )
            for finding in report.findings
        ]
        # Without these alerts, an incomplete audit would look like one with no findings.
        alerts += [
            writer.Alert("stage-failed", "high", f"{stage.name}: {stage.failure}", path)
            for stage in report.coverage.failed_stages
        ]
        alerts += [
            writer.Alert("unexamined", "medium", entry.reason, os.path.join(path, entry.path))
            for entry in report.coverage.unexamined
        ]
    return writer.render_sarif(alerts)
