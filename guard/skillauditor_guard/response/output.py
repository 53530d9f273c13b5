"""Renders an incident as the sections that `respond` prints."""

import os
import time
from collections.abc import Callable, Iterator

from skillauditor.util.text import escape_unprintable, format_count
from skillauditor_guard.response.incident import Incident

MAX_SECTION_LINES = 20


def iter_sections(
    incident: Incident, redact: Callable[[str, int], str]
) -> Iterator[tuple[str, list[str]]]:
    """Yield each section's title and its unescaped lines.

    `redact(line, max_length)` is applied to diffs, because settings files contain API keys.
    """
    paths = list(dict.fromkeys(map(os.path.abspath, incident.installed_paths)))
    yield "Installed at", paths or ["nowhere that was found"]

    records = incident.load_records
    loads = [f"{time.ctime(load.timestamp)}  {load.host}  {load.project}" for load in records]
    if len(loads) > MAX_SECTION_LINES:
        loads[1 : 1 - MAX_SECTION_LINES] = ["…"]
    title = f"The guard let it load {format_count(len(records), 'time')}"
    yield title, loads or ["it may have loaded unguarded"]

    findings = dict.fromkeys(
        f"{finding.severity} {finding.file or ''}: {finding.description} {finding.evidence}"
        for report in incident.reports
        for finding in report.findings
        if finding.severity != "info"
    )
    urls = sorted({url for report in incident.reports for url in report.structure.urls})
    fallback = "none in its reports" if incident.reports else "no report is available"
    yield "Indicators", list(findings)[:MAX_SECTION_LINES] + urls or [fallback]

    if incident.referenced_credentials:
        yield "Rotate these first, which it names", incident.referenced_credentials
    readable = incident.readable_credentials or ["nothing was found"]
    yield "If it ran, rotate whatever else it could read", readable

    for path, diff in incident.file_changes:
        title = f"Changed since before it first loaded: {escape_unprintable(path)}"
        yield title, [redact(line, 300) for line in diff]
    if records and not incident.file_changes:
        yield "The agent's identity and settings files", ["are as they were before it first loaded"]
