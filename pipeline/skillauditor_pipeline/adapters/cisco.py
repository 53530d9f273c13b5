"""The `cisco` pipeline: Cisco's `skill-scanner`, with its default rules and no model."""

import os
import re
import subprocess
from typing import Literal

import msgspec

from skillauditor.errors import ConfigError
from skillauditor.reports.models import SEVERITIES, Finding, Severity, Stage
from skillauditor.skill.identity import Skill
from skillauditor_pipeline.adapters.scanner import (
    OFFLINE_ENVIRONMENT,
    TIMEOUT_SECONDS,
    ScannerError,
    ScannerResult,
    find_program,
    run_scanner,
)
from skillauditor_pipeline.interface import Assessment

SCANNER_REQUIREMENT = "cisco-ai-skill-scanner==2.3.2"
PYTHON_VERSION = "3.14"  # the newest that the scanner supports
INSTALL_COMMAND = f"uv tool install --python {PYTHON_VERSION} {SCANNER_REQUIREMENT}"

# The scanner inherits no other variable, so the environment cannot enable its model analyzers.
_INHERITED_VARIABLES = ("PATH", "HOME", "TMPDIR", "LANG", "LC_ALL")
_STAGE_NAME = "cisco"
_SEVERITIES: dict[str, Severity] = {severity.upper(): severity for severity in SEVERITIES}


class _Finding(msgspec.Struct):
    rule_id: str
    severity: Literal["INFO", "LOW", "MEDIUM", "HIGH", "CRITICAL"]
    category: str
    title: str
    description: str
    file_path: str | None = None
    line_number: int | None = None
    snippet: str | None = None


class _Failure(msgspec.Struct):
    analyzer: str


class _Result(msgspec.Struct):
    findings: list[_Finding]
    analyzers_used: list[str]
    analyzers_failed: list[_Failure] = []


class Cisco:
    """Runs `skill-scanner`. The constructor raises `ConfigError` if it is not installed."""

    def __init__(self) -> None:
        program = find_program("skill-scanner", f"; run `{INSTALL_COMMAND}`")
        variables = {
            name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ
        } | OFFLINE_ENVIRONMENT
        self._command = ["env", "-i", *map("=".join, variables.items()), program]
        self.version = f"1+skill-scanner.{_read_version(self._command)}"

    def assess(self, skill: Skill) -> Assessment:
        """Scan a copy of `skill`. A scanner error is reported as a failed stage."""
        arguments = ["scan", "{skill}", "--format", "json", "--output", "{output}"]
        try:
            scanner_result = run_scanner([*self._command, *arguments], skill)
            result = msgspec.json.decode(scanner_result.output, type=_Result)
        except ScannerError as error:
            failure = str(error)
        except msgspec.DecodeError:
            failure = "the scanner's output is not the JSON that was expected"
        else:
            stage = Stage(_STAGE_NAME, semantic=False, failure=_describe_failure(result))
            return Assessment(
                [stage], [_convert_finding(finding, scanner_result) for finding in result.findings]
            )
        return Assessment([Stage(_STAGE_NAME, semantic=False, failure=failure)])


def _read_version(command: list[str]) -> str:
    try:
        output = subprocess.run(
            [*command, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        ).stdout
    except subprocess.TimeoutExpired:
        output = b""
    if match := re.fullmatch(rb"skill-scanner (\d[\w.+-]{0,40})", output.strip()):
        return match[1].decode()
    raise ConfigError(f"`skill-scanner --version` gives no version; run `{INSTALL_COMMAND}`")


def _describe_failure(result: _Result) -> str | None:
    # Report only the analyzers' names, because their messages may contain local paths.
    if failed := sorted({failure.analyzer for failure in result.analyzers_failed}):
        return f"the scanner's analyzers failed: {', '.join(failed)}"
    # If a skill exceeds the scanner's size limits, only the loader runs, and it reports no failure.
    if not set(result.analyzers_used) - {"skill_loader"}:
        return "the scanner did not load the skill"
    return None


def _convert_finding(finding: _Finding, scanner_result: ScannerResult) -> Finding:
    return Finding(
        severity=_SEVERITIES[finding.severity],
        category=finding.category,
        description=f"{finding.title}. {finding.description}",
        evidence=finding.snippet or "",
        rule=finding.rule_id,
        file=scanner_result.get_relative_path(finding.file_path),
        line=finding.line_number,
        source=_STAGE_NAME,
    )
