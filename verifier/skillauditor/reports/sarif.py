"""SARIF 2.1.0 output, for code-scanning services."""

import json
import os
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from skillauditor.util.text import escape_unprintable

_LEVELS = {"critical": "error", "high": "error", "medium": "warning"}
_SCORES = {"critical": "9.5", "high": "8.0", "medium": "5.0", "low": "2.0", "info": "0.0"}
# In a message, brackets denote links, and braces denote placeholders.
_ESCAPES = str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})


class Alert(NamedTuple):
    """One SARIF result."""

    rule: str
    severity: str
    message: str
    path: str
    line: int | None = None
    evidence: str = ""


def render_sarif(alerts: Sequence[Alert]) -> str:
    """Return a SARIF log of `alerts`, with paths relative to the working directory if inside it."""
    driver = {
        "name": "SkillAuditor",
        "rules": [{"id": rule} for rule in sorted({alert.rule for alert in alerts})],
    }
    run = {"tool": {"driver": driver}, "results": [_build_result(alert) for alert in alerts]}
    return json.dumps({"version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _build_result(alert: Alert) -> dict[str, object]:
    relative_path = os.path.relpath(alert.path)
    is_outside = relative_path.split(os.sep)[0] == os.pardir
    uri = "file://" * is_outside + quote(
        os.fsencode(os.path.abspath(alert.path) if is_outside else relative_path)
    )
    region: dict[str, object] = {"startLine": max(alert.line or 1, 1)}
    if alert.evidence:
        region["snippet"] = {"text": alert.evidence}
    return {
        "ruleId": alert.rule,
        "level": _LEVELS.get(alert.severity, "note"),
        "message": {"text": escape_unprintable(alert.message, 1000).translate(_ESCAPES)},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
        "properties": {"security-severity": _SCORES[alert.severity]},
    }
