"""Renders scan results as a table, as JSON lines or as SARIF."""

import os
from collections.abc import Iterator, Sequence
lazy import json

from skillauditor.decision import BLOCKING_STATUSES
from skillauditor.util.text import escape_unprintable, format_count
from skillauditor_guard.discovery.roots import get_home_path
from skillauditor_guard.policy.composition import RuleViolation
from skillauditor_guard.scan.runner import ScanEntry
lazy from skillauditor.reports.sarif import Alert, render_sarif

_HEADINGS = (" ", "SKILL", "HOST", "TIER", "STATUS", "TRUST", "PATH")
_MAX_PADDING = 40
_SHADOWING_WARNING = "WARNING: NOT VERIFIED, YET HIDES A VERIFIED SKILL: "
_SEVERITIES = {"note": "info", "ask": "medium", "block": "high"}


def render_table(entries: Sequence[ScanEntry], project: str) -> Iterator[str]:
    """Yield the table's lines. Hosts share a row if a skill has the same name, path and tier."""
    if not entries:
        yield "no skills were found"
        return
    project_prefix, home_prefix = os.path.join(project, ""), get_home_path("")

    def shorten_path(path: str) -> str:
        if path.startswith(project_prefix) and not home_prefix.startswith(project_prefix):
            return escape_unprintable(path[len(project_prefix) :])
        return escape_unprintable(
            "~/" + path[len(home_prefix) :] if path.startswith(home_prefix) else path
        )

    groups: dict[tuple[str, str, str], list[ScanEntry]] = {}
    for entry in entries:
        groups.setdefault((entry.skill.name, entry.skill.path, entry.skill.tier), []).append(entry)
    rows: list[tuple[tuple[str, ...], list[str]]] = [(_HEADINGS, [])]
    for (name, path, tier), group in sorted(groups.items()):
        evaluation = group[0].evaluation
        notes = [evaluation.result.reason] * (evaluation.is_failing and not evaluation.is_passing)
        notes += [f"note: {note}" for note in evaluation.result.notes]
        for entry in group:
            if winner := entry.skill.shadowed_by:
                notes.append(f"in {entry.skill.host}, shadowed by {shorten_path(winner)}")
            if entry.shadowed_paths:
                warning = _SHADOWING_WARNING * entry.shadows_verified_skill
                shadows = ", ".join(map(shorten_path, entry.shadowed_paths))
                notes.append(f"{warning}in {entry.skill.host}, shadows {shadows}")
        notes += _describe_missing(group[0])
        notes += dict.fromkeys(
            _describe_violation(violation) for entry in group for violation in entry.violations
        )
        mark = "✓" if evaluation.is_passing else "✗" if evaluation.is_failing else "-"
        hosts = ",".join([entry.skill.host for entry in group])
        cells = (hosts, tier, evaluation.status, evaluation.result.trust, shorten_path(path))
        rows.append(((mark, escape_unprintable(name, 80), *cells), notes))
    columns = list(zip(*(row for row, _ in rows), strict=True))[:-1]
    layout = (
        "".join(f"{{:{min(max(map(len, cells)), _MAX_PADDING)}}}  " for cells in columns) + "{}"
    )
    for row, notes in rows:
        yield layout.format(*row)
        for note in notes:
            yield f"     {escape_unprintable(note, 1000)}"
    evaluations = {id(entry.evaluation): entry.evaluation for entry in entries}.values()
    failing_count = sum(evaluation.is_failing for evaluation in evaluations)
    summary = f"\n{format_count(len(evaluations), 'skill')}, {failing_count} failing"
    count = len({id(entry.evaluation) for entry in entries if entry.shadows_verified_skill})
    yield summary + (f", {count} hiding a verified skill" if count else "")


def render_json_lines(entries: Sequence[ScanEntry]) -> Iterator[str]:
    """Yield one JSON object for each entry."""
    for skill, evaluation, shadows, hides_verified, violations in entries:
        yield json.dumps(
            evaluation.result.as_json()
            | {
                "path": skill.path,
                "status": evaluation.status,
                "host": skill.host,
                "tier": skill.tier,
                "name": escape_unprintable(skill.name),
                "fails": evaluation.is_failing,
                "shadowedBy": skill.shadowed_by,
                "shadows": shadows,
                "hidesVerified": hides_verified,
                "missingVariables": evaluation.missing_requirements.variables,
                "missingRequirements": evaluation.missing_requirements.requirements,
                "composition": [violation._asdict() for violation in violations],
            }
        )


def render_scan_sarif(entries: Sequence[ScanEntry]) -> str:
    """Return a SARIF log of the failures, shadowed skills, missing requirements and violations."""
    alerts = []
    for entry in entries:
        status, reason = entry.evaluation.status, entry.evaluation.result.reason
        path = os.path.join(entry.skill.path, entry.evaluation.main_file)
        if entry.evaluation.is_failing:
            severity = "critical" if status in BLOCKING_STATUSES else "high"
            alerts.append(Alert(f"scan/{status}", severity, reason, path))
        if entry.shadows_verified_skill:
            message = f"not verified, yet it loads in place of {', '.join(entry.shadowed_paths)}"
            severity = "high" if entry.evaluation.is_failing else "medium"
            alerts.append(Alert("scan/hides-verified", severity, message, path))
        alerts += [Alert("scan/not-ready", "info", text, path) for text in _describe_missing(entry)]
        for violation in entry.violations:
            rule, severity = f"scan/{violation.rule}", _SEVERITIES[violation.action]
            alerts.append(Alert(rule, severity, _describe_violation(violation), path))
    return render_sarif(list(dict.fromkeys(alerts)))


def _describe_violation(violation: RuleViolation) -> str:
    detail = f": {escape_unprintable(', '.join(violation.detail))}" if violation.detail else ""
    return f"{violation.rule} ({violation.action}) {violation.why}{detail}"


def _describe_missing(entry: ScanEntry) -> list[str]:
    variables, requirements = entry.evaluation.missing_requirements
    kinds = (("variables", variables), ("requirements", requirements))
    return [f"missing {kind}: {', '.join(names)}" for kind, names in kinds if names]
