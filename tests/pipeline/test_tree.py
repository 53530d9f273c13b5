"""Audits of directory trees, the `sarif:` pipeline and the output formats."""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from skillauditor import Skill
from skillauditor.errors import ConfigError
from skillauditor.reports import models as reports
from skillauditor_pipeline import Finding, Stage, Unexamined
from skillauditor_pipeline.batch import AuditResult
from skillauditor_pipeline.output.gitlab import GitLabThread
from skillauditor_pipeline.output.markdown import COMMENT_MARKER, render_markdown
from skillauditor_pipeline.plugins import load_pipelines
from skillauditor_pipeline.runner import run_audit
from support.skills import SKILL_MD, write_skill

# A scanner that logs each run, and reports a finding for any skill that contains bad.py.
SCANNER = """
import json, pathlib, sys
skill = pathlib.Path(sys.argv[2])
with open(sys.argv[1], "a") as runs:
    runs.write("run\\n")
location = {"artifactLocation": {"uri": (skill / "bad.py").as_uri()}, "region": {"startLine": 3}}
result = {"ruleId": "B1", "message": {"text": f"Bad, in {skill}/bad.py"},
          "locations": [{"physicalLocation": location}], "suppressions": [{"kind": "inSource"}]}
rule = {"id": "B1", "properties": {"security-severity": "9.8"}}
results = [result] if (skill / "bad.py").exists() else []
tool = {"driver": {"name": "mini", "rules": [rule]}}
print(json.dumps({"runs": [{"tool": tool, "results": results}]}))
sys.exit(len(results))
"""


@pytest.fixture
def repository(tmp_path):
    root = tmp_path / "repository"
    write_skill(root / ".claude/skills/good")
    write_skill(root / ".claude/skills/good/inner", {"skill.md": SKILL_MD})
    write_skill(root / "a b/bad", {"SKILL.md": SKILL_MD, "bad.py": ""})
    write_skill(root / ".git/hidden")
    return root


@pytest.fixture
def scanner(tmp_path):
    (tmp_path / "scanner.py").write_text(SCANNER)
    return ("--pipeline", f"sarif:{sys.executable} {tmp_path}/scanner.py {tmp_path}/runs {{skill}}")


def test_audit_tree_reuses_cached_reports(repository, scanner, command, tmp_path):
    def count_runs():
        return (tmp_path / "runs").read_text().count("run")

    code, out, _ = command(
        "audit", repository, *scanner, "-o", tmp_path / "out", "--fail-on", "unsafe"
    )
    assert (code, count_runs()) == (1, 3)
    assert "3 skills: 2 review_required, 1 unsafe" in out
    written = [reports.decode_report(path.read_bytes()) for path in (tmp_path / "out").iterdir()]
    (finding,) = [finding for report in written for finding in report.findings]
    assert (finding.severity, finding.file, finding.line) == ("critical", "bad.py", 3)
    assert (finding.description, len(written)) == ("Bad, in bad.py", 3)

    (repository / "a b/bad/bad.py").unlink()
    assert (command("audit", repository, *scanner, "--fail-on", "unsafe").code, count_runs()) == (
        0,
        4,
    )
    assert (command("audit", repository, *scanner, "--fresh").code, count_runs()) == (0, 7)


def test_audit_tree_reports_unreadable_skill_in_json_and_sarif(repository, scanner, command):
    (write_skill(repository / "linked") / "ref.md").symlink_to(repository / "a b/bad/bad.py")
    code, out, _ = command("audit", ".", *scanner, "--format", "json", cwd=repository)
    rows = {row["path"]: row for row in map(json.loads, out.splitlines())}
    assert (code, len(rows), rows["a b/bad"]["report"]["verdict"]) == (2, 4, "unsafe")
    assert "leaves the skill" in rows["linked"]["error"]

    (run,) = json.loads(command("audit", ".", *scanner, "--format", "sarif", cwd=repository).out)[
        "runs"
    ]
    uris = {
        r["ruleId"]: r["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
        for r in run["results"]
    }
    assert uris == {"B1": "a%20b/bad/bad.py", "not-audited": "linked"}


@pytest.mark.parametrize(
    "output", ["", "nonsense", '{"runs": []}', '{"runs": [{"tool": {"driver": {"name": "x"}}}]}']
)
def test_sarif_fails_stage_on_unusable_output(skill, cli, output):
    report = json.loads(
        cli(
            "audit", skill, "--pipeline", f"sarif:sh -c 'printf %s \"$1\"' {{skill}} '{output}'"
        ).out
    )
    assert report["coverage"]["stages"][0]["failure"]


def test_sarif_disables_scanner_telemetry(skill, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    cli("audit", skill, "--pipeline", f"sarif:sh -c 'env > {tmp_path}/environment' {{skill}}")
    assert "ORT_DISABLE_TELEMETRY=1" in (tmp_path / "environment").read_text()


def test_audit_shows_coverage_gaps_in_sarif_and_markdown(skill, cli):
    write_skill(skill, {f"{n}.bin": "\0" for n in range(7)})
    arguments = (
        "audit",
        skill,
        "--pipeline",
        "static",
        "--pipeline",
        "sarif:true {skill}",
        "--format",
    )
    results = json.loads(cli(*arguments, "sarif").out)["runs"][0]["results"]
    (failed,) = [result for result in results if result["ruleId"] == "stage-failed"]
    unexamined = [result for result in results if result["ruleId"] == "unexamined"]
    assert failed["message"]["text"].startswith("sarif: ")
    assert len(unexamined) == 7 and "0.bin" in json.dumps(unexamined[0]["locations"])
    body = cli(*arguments, "markdown").out
    for fragment in (
        "incomplete |",
        "stage: ` sarif: ",
        "` 0.bin ` ` it is not text `",
        "2 more unex",
    ):
        assert fragment in body


def test_audit_tree_reports_symlink_to_external_skill(repository, command, tmp_path):
    def get_error_paths(root):
        code, out, _ = command("audit", ".", "--format", "json", cwd=root)
        rows = [row for row in map(json.loads, out.splitlines()) if not row["report"]]
        assert code == 2 and all("leaves the tree" in row["error"] for row in rows)
        return [row["path"] for row in rows]

    outside = write_skill(tmp_path / "elsewhere/skill")
    (tmp_path / "empty").mkdir()
    targets = {"one": outside, "many": outside.parent, "git": ".git/hidden"}
    for name, target in (targets | {"inside": "a b/bad", "none": tmp_path / "empty"}).items():
        (repository / name).symlink_to(target)
    assert get_error_paths(repository) == ["git", "many", "one"]
    (tmp_path / "empty/only").symlink_to(outside)
    assert get_error_paths(tmp_path / "empty") == ["only"]


def test_audit_tree_invalidates_cache_for_new_bytecode(repository, command):
    assert "BINARY" not in command("audit", repository, "--format", "json").out
    write_skill(repository / "a b/bad", {"__pycache__/bad.cpython-312.pyc": "inert"})
    assert "BINARY" in command("audit", repository, "--format", "json").out


def test_audit_explains_invalid_arguments(skill, cli, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "no SKILL.md" in cli("audit", tmp_path / "empty").err
    assert "change its identity" in cli("audit", skill, "-o", skill / "report.json").err
    assert "{skill}" in cli("audit", skill, "--pipeline", "sarif").err
    assert "not on PATH" in cli("audit", skill, "--pipeline", "sarif:no-such-scanner {skill}").err


BASE_REPORT = run_audit(
    Skill.from_files({"SKILL.md": SKILL_MD.encode()}), load_pipelines(["static"])
)
MARKDOWN_FRAGMENTS = [
    "`",
    "``",
    "|",
    "\\",
    "\n",
    "\r",
    "\u2028",
    "/close",
    "@all",
    "#1",
    "<img src=x>",
    "[a](b)",
    "**",
    " ",
]


@given(st.lists(st.sampled_from(MARKDOWN_FRAGMENTS), max_size=8).map("".join))
@example("`\n/merge\n@all | <script>")
def test_render_markdown_confines_skill_text_to_code_spans(text):
    def parse_outside_code_spans(untrusted_text):
        finding = Finding(
            "high", untrusted_text, untrusted_text, untrusted_text, file=untrusted_text
        )
        coverage = reports.Coverage(
            (Stage(untrusted_text, False, untrusted_text),),
            0,
            (Unexamined(untrusted_text, untrusted_text),),
        )
        report = replace(BASE_REPORT, findings=(finding,), coverage=coverage)
        results = [
            AuditResult(untrusted_text, report),
            AuditResult(untrusted_text, None, untrusted_text),
        ]
        body = render_markdown(results)
        assert not [line for line in body.splitlines() if line.lstrip().startswith("/")]
        tokens = [
            t
            for block in MarkdownIt("gfm-like", {"linkify": False}).parse(body)
            for t in [block, *(block.children or [])]
        ]
        return [(t.type, "" if t.type in ("code_inline", "inline") else t.content) for t in tokens]

    assert parse_outside_code_spans(f"x{text}") == parse_outside_code_spans("x")


class GitLabHandler(BaseHTTPRequestHandler):
    """The notes API, as GitLab documents it, with one note to a page."""

    def handle_request(self):
        notes, (path, _, query) = self.server.notes, self.path.partition("?")
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        status, headers = 200, {}
        if self.headers["Authorization"] != "Bearer good-token":
            status, response = 401, {"message": "401 Unauthorized"}
        elif path == "/api/v4/user":
            response = {"id": 7}
        elif not path.startswith("/api/v4/projects/team%2Fskills/merge_requests/34/notes"):
            status, response = 404, {"message": "404 Not found"}
        elif self.command == "GET":
            index = int(query.partition("at=")[2].partition("&")[0] or 0)
            response = notes[index : index + 1]
            if notes[index + 1 :]:
                headers["Link"] = (
                    f'<http://{self.headers["Host"]}{path}?at={index + 1}>; rel="next"'
                )
        elif self.command == "POST":
            notes.append(response := {"id": len(notes), "author": {"id": 7}, **body})
        else:
            response = notes[int(path.rpartition("/")[2])]
            response.update(body)
        self.send_response(status)
        for header in {"Content-Type": "application/json", **headers}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    do_GET = do_POST = do_PUT = handle_request  # noqa: N815

    def log_message(self, *_):
        pass


def test_audit_updates_existing_gitlab_comment(skill, cli, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), GitLabHandler) as server:
        server.notes = [{"id": 0, "author": {"id": 9}, "body": COMMENT_MARKER + " by someone else"}]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("GITLAB_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GITLAB_TOKEN", "bad-token")
        code, _, err = cli("audit", skill, "--gitlab", "team/skills!34")
        assert (code, "401" in err, "bad-token" in err) == (2, True, False)
        monkeypatch.setenv("GITLAB_TOKEN", "good-token")
        cli("audit", skill, "--gitlab", "team/skills!34")
        os.rename(skill, skill.with_name("renamed"))
        cli("audit", skill.with_name("renamed"), "--gitlab", "team/skills!34")
        server.shutdown()
    other_note, audit_note = server.notes
    assert other_note["body"].endswith("someone else")
    assert ("renamed" in audit_note["body"], "/10" in audit_note["body"]) == (True, True)


def test_gitlab_thread_requires_tls(monkeypatch):
    monkeypatch.setenv("GITLAB_URL", "http://gitlab.example")
    monkeypatch.setenv("GITLAB_TOKEN", "dummy")
    with pytest.raises(ConfigError, match="without TLS"):
        GitLabThread("team/skills!34")
