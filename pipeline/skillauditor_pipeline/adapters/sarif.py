"""The `sarif:COMMAND` pipeline: any scanner that writes SARIF 2.1."""

import shlex
from hashlib import sha256
from typing import Any

import msgspec

from skillauditor.errors import ConfigError
from skillauditor.reports.models import Finding, Severity, Stage
from skillauditor.skill.identity import Skill
from skillauditor_pipeline.adapters.scanner import (
    ScannerError,
    ScannerResult,
    find_program,
    run_scanner,
)
from skillauditor_pipeline.interface import Assessment

_LEVELS: dict[str, Severity] = {"error": "high", "warning": "medium", "note": "low", "none": "info"}
# The `security-severity` property, as GitHub's code scanning reads it.
_SEVERITY_THRESHOLDS: tuple[tuple[float, Severity], ...] = (
    (9, "critical"),
    (7, "high"),
    (4, "medium"),
    (0, "low"),
)


class Sarif:
    """Runs `command`. The constructor raises `ConfigError` if the command is invalid."""

    def __init__(self, command: str = "") -> None:
        words = shlex.split(command)
        if not any("{skill}" in word for word in words[1:]):
            raise ConfigError("name the scanner's command, as in --pipeline 'sarif:scan {skill}'")
        self._command = [find_program(words[0]), *words[1:]]
        # The version is public, and the command may contain a key or a local path.
        self.version = sha256(command.encode()).hexdigest()[:12]

    def assess(self, skill: Skill) -> Assessment:
        """Scan a copy of `skill`. A scanner error is reported as a failed stage."""
        try:
            scanner_result = run_scanner(self._command, skill)
            runs = msgspec.json.decode(scanner_result.output.removeprefix(b"\xef\xbb\xbf"))["runs"]
            return Assessment(
                [_convert_run(run) for run in runs],
                [
                    _convert_result(result, run, scanner_result)
                    for run in runs
                    for result in _list_failed_results(run)
                ],
            )
        except ScannerError as error:
            failure = str(error)
        except msgspec.DecodeError, LookupError, TypeError, AttributeError, ValueError:
            failure = "the scanner's output is not SARIF"
        return Assessment([Stage("sarif", semantic=False, failure=failure)])


def _convert_run(run: dict[str, Any]) -> Stage:
    # In SARIF, a missing `results` array means that the tool did not run.
    succeeded = run.get("results") is not None
    succeeded &= all(
        invocation.get("executionSuccessful", True) for invocation in run.get("invocations", [])
    )
    failure = None if succeeded else "the scanner says that it failed"
    return Stage(run["tool"]["driver"]["name"][:60], semantic=False, failure=failure)


def _list_failed_results(run: dict[str, Any]) -> list[dict[str, Any]]:
    """Include suppressed results, so that a comment in the skill cannot hide a finding."""
    passing_kinds = ("pass", "notApplicable")
    return [
        result for result in run.get("results") or [] if result.get("kind") not in passing_kinds
    ]


def _convert_result(
    result: dict[str, Any], run: dict[str, Any], scanner_result: ScannerResult
) -> Finding:
    driver = run["tool"]["driver"]
    rules, index = driver.get("rules") or [], result.get("ruleIndex", -1)
    matching_rules = (rule for rule in rules if rule.get("id") == result.get("ruleId"))
    rule: dict[str, Any] = rules[index] if 0 <= index < len(rules) else next(matching_rules, {})
    location = (result.get("locations") or [{}])[0].get("physicalLocation", {})
    region = location.get("region", {})
    return Finding(
        severity=_get_severity(result, rule),
        category="scanner",
        description=result["message"].get("text")
        or rule.get("shortDescription", {}).get("text", ""),
        evidence=region.get("snippet", {}).get("text", ""),
        rule=result.get("ruleId") or rule.get("id"),
        file=scanner_result.get_relative_path(location.get("artifactLocation", {}).get("uri")),
        line=region.get("startLine"),
        source=driver["name"][:60],
    )


def _get_severity(result: dict[str, Any], rule: dict[str, Any]) -> Severity:
    properties = {**rule.get("properties", {}), **result.get("properties", {})}
    if str(score := properties.get("security-severity", "")).replace(".", "", 1).isdigit():
        return next(
            severity for threshold, severity in _SEVERITY_THRESHOLDS if float(score) >= threshold
        )
    return _LEVELS[
        result.get("level") or rule.get("defaultConfiguration", {}).get("level", "warning")
    ]
