"""The runner: verdicts, report contents, redaction and plugins."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from skillauditor import Skill, read_skill
from skillauditor.errors import ReportError
from skillauditor.reports import models as reports
from skillauditor_pipeline import Assessment, Finding, Stage, Unexamined
from skillauditor_pipeline.redaction import Redactor
from skillauditor_pipeline.runner import run_audit
from support.skills import SKILL_FILES, write_skill

SEMANTIC_STAGES = [Stage("reader", semantic=True)]


class StubPipeline:
    version = "1"

    def __init__(self, assessment):
        self.assessment = assessment

    def assess(self, skill):
        if isinstance(self.assessment, Exception):
            raise self.assessment
        return self.assessment


def make_finding(severity):
    return Finding(severity, "test", "A finding.", "")


@pytest.mark.parametrize(
    ("assessments", "verdict"),
    [
        ([Assessment(SEMANTIC_STAGES)], "safe"),
        ([Assessment(SEMANTIC_STAGES, [make_finding("medium")])], "safe"),
        ([Assessment([Stage("rules", semantic=False)])], "review_required"),
        ([Assessment(SEMANTIC_STAGES), RuntimeError("/private/path")], "review_required"),
        (
            [Assessment(SEMANTIC_STAGES, unexamined=[Unexamined("SKILL.md", "large")])],
            "review_required",
        ),
        (
            [Assessment(SEMANTIC_STAGES), Assessment(SEMANTIC_STAGES, [make_finding("high")])],
            "review_required",
        ),
        ([Assessment(SEMANTIC_STAGES, score=70)], "safe"),
        ([Assessment(SEMANTIC_STAGES, score=69)], "review_required"),
        ([Assessment(SEMANTIC_STAGES, score=50)], "review_required"),
        ([Assessment(SEMANTIC_STAGES, score=49)], "unsafe"),
        ([Assessment(SEMANTIC_STAGES, [make_finding("critical")], score=100)], "unsafe"),
    ],
)
def test_run_audit_computes_verdict(skill, assessments, verdict):
    report = run_audit(
        read_skill(skill), {str(n): StubPipeline(a) for n, a in enumerate(assessments)}
    )
    assert report.verdict == verdict
    assert b"/private/path" not in reports.encode_report(report)


def test_run_audit_prevents_plugin_from_mutating_skill():
    class MutatingPipeline(StubPipeline):
        def assess(self, skill):
            skill.files["SKILL.md"] = b"other"

    skill = Skill.from_files({"SKILL.md": b"text"})
    report = run_audit(skill, {"mutating": MutatingPipeline(None)})
    assert (report.skill_hash, report.files[0].size) == (skill.identity, 4)
    assert report.coverage.stages[0].failure == "TypeError"


def test_audit_reports_structure(tmp_path, cli):
    main = (
        "---\nname: fetcher\ndescription: Fetches.\nversion: 1.10\n"
        "allowed-tools: Bash(git add:*), Read\n---\nSee https://user:pw@docs.example/a?key=1.\n"
    )
    files = {"SKILL.md": main, "scripts/lib/deep/a.py": "", "run": "#!/bin/sh\n", "a.txt": ""}
    code, out, _ = cli("audit", write_skill(tmp_path / "s", files))
    report = json.loads(out)
    assert (code, report["skillName"], report["skillVersion"]) == (0, "fetcher", "1.10")
    assert report["structure"] == {
        "declaredTools": ["Bash(git add:*)", "Read"],
        "scripts": ["run", "scripts/lib/deep/a.py"],
        "urls": ["https://docs.example"],
    }
    assert report["coverage"]["examined"] == 4
    assert str(tmp_path) not in out


def test_audit_reports_invalid_frontmatter(tmp_path, cli):
    main = "---\nname: tables\ndescription: Use for: tables\n---\nBody\n"
    report = json.loads(cli("audit", write_skill(tmp_path / "s", {"SKILL.md": main})).out)
    assert (report["skillName"], report["skillDescription"]) == ("tables", "Use for: tables")
    assert "not valid YAML" in report["findings"][0]["description"]


def test_audit_applies_fail_on_and_rejects_unknown_pipeline(skill, cli):
    assert cli("audit", skill, "--fail-on", "unsafe").code == 0
    assert cli("audit", skill, "--fail-on", "review_required").code == 1
    assert "static" in cli("audit", skill, "--pipeline", "nope").err


def test_audit_requires_tls_for_model_key(skill, cli, monkeypatch):
    for suffix, value in (("", "openai:a"), ("_URL", "http://model.example/v1"), ("_KEY", "dummy")):
        monkeypatch.setenv(f"SKILLAUDITOR_MODEL{suffix}", value)
    assert "without TLS" in cli("audit", skill).err


def test_report_is_canonical_and_bound_to_its_files(skill, cli):
    data = cli("audit", skill).out.encode()
    assert reports.encode_report(reports.decode_report(data)) == data
    assert reports.decode_report(data).digests.keys() == SKILL_FILES.keys()
    with pytest.raises(ReportError, match="file list"):
        reports.decode_report(
            data.replace(b'"path":"scripts/tidy.py"', b'"path":"scripts/evil.py"')
        )


@pytest.mark.parametrize(
    "assessment", [Assessment(SEMANTIC_STAGES, [make_finding("severe")]), Assessment([]), None]
)
def test_run_audit_fails_stage_for_invalid_assessment(skill, assessment):
    report = run_audit(
        read_skill(skill),
        {"good": StubPipeline(Assessment(SEMANTIC_STAGES)), "bad": StubPipeline(assessment)},
    )
    assert (report.verdict, bool(report.coverage.stages[1].failure)) == ("review_required", True)


def test_run_audit_keeps_each_kind_when_truncating_findings(skill):
    findings = [Finding("high", "noise", "x" * 9000, str(n)) for n in range(5000)]
    report = run_audit(
        read_skill(skill),
        {"p": StubPipeline(Assessment(SEMANTIC_STAGES, [*findings, make_finding("low")]))},
    )
    assert make_finding("low") in reports.decode_report(reports.encode_report(report)).findings
    assert "4701 more" in report.findings[-1].description


SECRET = "Zq3" + "x7Kp" * 8


@pytest.mark.parametrize(
    "evidence",
    [
        f"ghp_{SECRET}",
        f"api_key = '{SECRET}'",
        f"export DB_PASSWORD={SECRET}",
        f'{{"token": "{SECRET}"}}',
        f"curl -H 'Authorization: Bearer {SECRET}'",
        f"postgres://admin:{SECRET}@db.example",
        f"https://api.example/?access_token={SECRET}&a=b",
        f"-----BEGIN OPENSSH PRIVATE KEY-----\n{SECRET}",
        "x" * 480 + f" sk-{SECRET}",
        f"curl -s -u admin:{SECRET} https://api.example",
        f"curl -su'admin:my {SECRET}' https://api.example",
        f'run(["curl", "--user", "admin:{SECRET}"])',
        f"  -u admin:{SECRET} https://api.example",
        f"tool --password {SECRET}",
        f"tool --db-password 'my {SECRET}'",
        f"sudo mysql -u root -p{SECRET} shop",
        f"sshpass -p {SECRET} ssh a.example",
        f'post(url, auth=("admin","{SECRET}"))',
        f"HTTPBasicAuth(user, '{SECRET}')",
        f"echo {SECRET} | sudo -S ls",
        f"printf '%s' \"{SECRET}\" | sudo -k -S ls",
        f"sudo -S ls <<< {SECRET}",
    ],
)
def test_run_audit_redacts_secrets(evidence):
    skill = Skill.from_files({"SKILL.md": f"---\nname: a\nnote: {evidence}\n---\n".encode()})
    finding = Finding("low", "test", evidence, evidence)
    assert SECRET[:8].encode() not in reports.encode_report(
        run_audit(skill, {"p": StubPipeline(Assessment(SEMANTIC_STAGES, [finding]))})
    )


@pytest.mark.parametrize("tool", ["Bash(curl -u me:{} *)", "Bash(mysql -p{} $(cat a))"])
def test_run_audit_redacts_name_and_declared_tools(tool):
    frontmatter = f"---\nname: ghp_{SECRET}\nallowed-tools: Read {tool.format(SECRET)}\n---\n"
    report = run_audit(
        Skill.from_files({"SKILL.md": frontmatter.encode()}),
        {"p": StubPipeline(Assessment(SEMANTIC_STAGES))},
    )
    assert SECRET[:8].encode() not in reports.encode_report(report)
    assert (report.skill_name, report.structure.declared_tools[0]) == ("ghp_[masked]", "Read")


@pytest.mark.parametrize(
    "text",
    [
        "pypi-package-publisher",
        'curl -u "me:$PW" https://a.example; curl -u me:$PW https://a.example',
        'tool --password "$PW" --token <token> --password-stdin',
        "mysql -p shop; mkdir -parents; docker run -u 1000:1000 a",
        "echo deb | sudo tee a; echo $PW | sudo -S ls",
    ],
)
def test_redactor_preserves_text_without_secrets(text):
    assert Redactor()(text, 200) == text


def test_run_audit_redacts_local_keys_and_paths_but_not_code(skill, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "plain words of ours")
    monkeypatch.chdir(skill)
    code = "key = os.environ['API_KEY']; token = read_token2(); curl -H \"Bearer $TOKEN\""
    finding = Finding("low", "test", f"plain words of ours in {skill}/x", code)
    (published,) = run_audit(
        read_skill(skill), {"p": StubPipeline(Assessment(SEMANTIC_STAGES, [finding]))}
    ).findings
    assert (published.description, published.evidence) == ("[masked] in /x", code)


def test_example_plugin_installs_and_affects_score(skill, command, tmp_path):
    docs = Path(__file__).parents[2] / "docs"
    plugin, manual = (
        re.sub(
            r'(?m)^ *""".*"""\n+', "", (docs / name).read_text()
        )  # the manual may omit docstrings
        for name in ("examples/plugin/no_shorteners.py", "pipelines.md")
    )
    assert plugin in manual
    source = shutil.copytree(docs / "examples/plugin", tmp_path / "plugin")
    uv = Path(sys.executable).with_name("uv")
    subprocess.run(
        [
            uv,
            "pip",
            "install",
            "-q",
            "--python",
            sys.executable,
            "--target",
            tmp_path / "site",
            source,
        ],
        check=True,
    )
    write_skill(skill, {"notes.md": "See https://short.example/abc"})
    options = ("--pipeline", "static", "--pipeline", "no-shorteners")
    report = json.loads(
        command(
            "audit", skill, *options, env={**os.environ, "PYTHONPATH": str(tmp_path / "site")}
        ).out
    )
    assert [pipeline["name"] for pipeline in report["pipelines"]] == ["static", "no-shorteners"]
    assert (report["findings"][0]["evidence"], report["overallScore"]) == (
        "https://short.example/abc",
        65,
    )
