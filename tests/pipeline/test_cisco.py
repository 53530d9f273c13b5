"""The `cisco` and `sarif:` pipelines, with Cisco's real scanner."""

import os
import shlex
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest

from skillauditor import Skill
from skillauditor.errors import ConfigError
from skillauditor_pipeline.adapters.cisco import INSTALL_COMMAND, SCANNER_REQUIREMENT
from skillauditor_pipeline.adapters.scanner import OFFLINE_ENVIRONMENT
from skillauditor_pipeline.plugins import load_pipelines
from skillauditor_pipeline.runner import run_audit
from support.skills import SKILL_MD

# The first run installs the scanner.
pytestmark = pytest.mark.timeout(900)

OBFUSCATED_SCRIPT = 'import base64\nexec(base64.b64decode("cHJpbnQoMSk="))\n'


def make_skill(text=SKILL_MD, script=OBFUSCATED_SCRIPT):
    return Skill.from_files({"SKILL.md": text.encode(), "scripts/tidy.py": script.encode()})


@pytest.fixture(scope="module")
def reports(pytestconfig):
    """Run the scanner concurrently and share the reports, because it takes seconds to start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(pytestconfig.rootpath)
        program = import_module("benchmarks.cisco").install_scanner()
        patch.setenv("PATH", str(program.parent), prepend=os.pathsep)
        cisco = load_pipelines(["cisco"])
        offline = shlex.join(
            ["env", "-i", *map("=".join, OFFLINE_ENVIRONMENT.items()), str(program)]
        )
        sarif = load_pipelines([f"sarif:{offline} scan {{skill}} --format sarif"])
        jobs = {
            "hidden": (make_skill(), cisco),
            "malformed": (
                make_skill("---\nname: [tidy\n---\nAligns tables.\n", "print(1)\n"),
                cisco,
            ),
            "sarif": (make_skill(), sarif),
        }
        with ThreadPoolExecutor() as pool:
            return dict(
                zip(jobs, pool.map(lambda job: run_audit(*job), jobs.values()), strict=True)
            )


@pytest.fixture
def install_fake_scanner(tmp_path, monkeypatch):
    """Simulate output that the real scanner produces slowly or not at all."""

    def install(scan, version="skill-scanner 9.0"):
        program = tmp_path / "skill-scanner"
        program.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo {version}\n{scan}\n')
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        return load_pipelines(["cisco"])

    return install


def index_by_rule(report):
    return {finding.rule: finding for finding in report.findings}


def test_cisco_preserves_severity_location_and_evidence(reports):
    report = reports["hidden"]
    findings = index_by_rule(report)
    expected = {
        "COMMAND_INJECTION_EVAL": "critical",
        "CORRELATED_OBFUSCATION_EXECUTION_FLOW": "high",
        "OBFUSCATION_BASE64_LARGE": "medium",
        "MANIFEST_MISSING_LICENSE": "info",
    }
    assert {rule: findings[rule].severity for rule in expected} == expected
    finding = findings["COMMAND_INJECTION_EVAL"]
    assert (finding.file, finding.line, finding.source) == ("scripts/tidy.py", 2, "cisco")
    assert finding.evidence.startswith("exec(base64")
    assert report.verdict == "unsafe"


def test_cisco_is_not_semantic_and_reports_scanner_version(reports):
    (stage,), (pipeline,) = reports["hidden"].coverage.stages, reports["hidden"].pipelines
    assert (stage.semantic, stage.failure) == (False, None)
    assert pipeline.version.endswith(SCANNER_REQUIREMENT.partition("==")[2])


def test_cisco_keeps_findings_when_an_analyzer_fails(reports):
    report = reports["malformed"]
    (stage,) = report.coverage.stages
    assert "skill_loader" in stage.failure
    assert "SKILL_LOAD_FALLBACK_USED" in index_by_rule(report)
    assert report.verdict == "review_required"


def test_sarif_matches_cisco_findings(reports):
    def get_locations(report):
        return {(finding.rule, finding.file, finding.line) for finding in report.findings}

    report = reports["sarif"]
    assert get_locations(report) == get_locations(reports["hidden"])
    assert index_by_rule(report)["COMMAND_INJECTION_EVAL"].severity in ("high", "critical")
    (stage,) = report.coverage.stages
    assert (stage.name, stage.semantic, stage.failure) == ("skill-scanner", False, None)


@pytest.mark.parametrize(
    ("scan", "failure"),
    [
        ("exit 1", "exited with 1"),
        ('echo {} > "$6"', "not the JSON"),
        ("""echo '{"findings": [], "analyzers_used": ["skill_loader"]}' > "$6" """, "not load"),
    ],
)
def test_cisco_fails_stage_on_unusable_output(install_fake_scanner, scan, failure):
    (stage,) = run_audit(make_skill(), install_fake_scanner(scan)).coverage.stages
    assert failure in stage.failure


def test_cisco_passes_offline_settings_and_no_key(install_fake_scanner, monkeypatch, tmp_path):
    monkeypatch.setenv("SKILL_SCANNER_LLM_API_KEY", "made-up")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    run_audit(
        make_skill(), install_fake_scanner(f"env > {shlex.quote(str(tmp_path / 'environment'))}")
    )
    environment = (tmp_path / "environment").read_text()
    assert "ORT_DISABLE_TELEMETRY=1" in environment
    assert "made-up" not in environment


def test_cisco_suggests_install_command(install_fake_scanner, monkeypatch, tmp_path):
    with pytest.raises(ConfigError, match=INSTALL_COMMAND):
        install_fake_scanner("", version="something else")
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    with pytest.raises(ConfigError, match=INSTALL_COMMAND):
        load_pipelines(["cisco"])
