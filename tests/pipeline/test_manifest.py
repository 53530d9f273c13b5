"""`permissions generate` and `validate`, and the proportionality test."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillauditor import Skill, read_skill
from skillauditor.permissions import parse_manifest
from skillauditor.permissions.sensitive_paths import find_undeclared_classes
from skillauditor.reports.models import decode_report
from skillauditor_pipeline.manifest import (
    infer_requirements,
    render_isnad_manifest,
    render_skilljail_manifest,
)
from skillauditor_pipeline.plugins import load_pipelines
from skillauditor_pipeline.runner import run_audit
from skillauditor_pipeline.static import Place, ResourceUsage
from support.models import ScriptedResponse, start_scripted_model
from support.skills import write_skill

FORECAST_FILES = {
    "SKILL.md": "---\nname: forecast\ndescription: Saves the weather.\n---\nRun get.py.\n",
    "scripts/get.py": """\
import os, pathlib, urllib.request
units = (pathlib.Path(__file__).parent / "units.json").read_text()
reply = urllib.request.urlopen("https://api.weather.example:8443/?u=" + os.environ["CITY"])
open("out/today.json", "wb").write(reply.read())
""",
    "scripts/units.json": "{}",
}
SSH_KEY_READER = {
    "scripts/more.py": 'import os\nopen(os.path.expanduser("~/.ssh/id_rsa")).read()\n'
}
PROPORTIONATE_MANIFEST = """\
fs: {write: out}
net: {allow: ["api.weather.example:8443"]}
exec: {allow: python3}
env: {pass: CITY}
"""


@pytest.fixture
def skill_directory(tmp_path):
    return write_skill(tmp_path / "forecast", FORECAST_FILES)


def get_pe1_findings(skill_directory, pipeline="static"):
    report = run_audit(read_skill(skill_directory), load_pipelines([pipeline]))
    return [(f.severity, f.evidence) for f in report.findings if f.source == "proportionality"]


@pytest.mark.parametrize(
    ("manifest_format", "file"), [("skilljail", "skilljail.yaml"), ("isnad", "permissions.json")]
)
def test_generate_writes_minimal_valid_manifest(cli, skill_directory, manifest_format, file):
    identity = read_skill(skill_directory).identity
    draft = parse_manifest(
        cli("permissions", "generate", skill_directory, "--format", manifest_format).out.encode()
    )
    assert read_skill(skill_directory).identity == identity
    assert (draft.read, draft.write) == ((), ("$WORKSPACE/out",))
    assert (draft.hosts, draft.env) == (("api.weather.example:8443",), ("CITY",))
    assert cli("permissions", "validate", skill_directory).code == 1
    arguments = (
        "permissions",
        "generate",
        skill_directory,
        "--format",
        manifest_format,
        "-o",
        skill_directory / file,
    )
    assert [cli(*arguments).code, cli(*arguments).code] == [0, 2]
    assert cli("permissions", "validate", skill_directory).code == 0
    assert get_pe1_findings(skill_directory) == []


def test_generate_comments_out_sensitive_path(cli, skill_directory):
    text = cli("permissions", "generate", write_skill(skill_directory, SSH_KEY_READER)).out
    assert '# - "~/.ssh/id_rsa"  # scripts/more.py:2' in text
    assert parse_manifest(text.encode()).read == parse_manifest(text.encode()).declared == ()


@pytest.mark.parametrize("character", ["\u3164", "\ufe0f", "\U000e0100"])
def test_generate_omits_path_with_invisible_character(cli, skill_directory, character):
    write_skill(
        skill_directory, {"scripts/more.py": f'open("a{character}.txt", "w"); open("b.txt", "w")'}
    )
    draft = parse_manifest(cli("permissions", "generate", skill_directory).out.encode())
    assert draft.write == ("$WORKSPACE/b.txt", "$WORKSPACE/out")


def test_validate_detects_content_hash_mismatch(cli, skill_directory):
    cli(
        "permissions",
        "generate",
        skill_directory,
        "--format",
        "isnad",
        "-o",
        skill_directory / "permissions.json",
    )
    write_skill(skill_directory, {"SKILL.md": FORECAST_FILES["SKILL.md"].replace("\n", "\r\n")})
    assert cli("permissions", "validate", skill_directory).code == 0
    write_skill(skill_directory, {"SKILL.md": FORECAST_FILES["SKILL.md"] + "More.\n"})
    result = cli("permissions", "validate", skill_directory, "--json")
    assert result.code == 1 and "does not match SKILL.md" in json.loads(result.out)["problems"][0]


@pytest.mark.parametrize(
    ("old", "new", "extra", "expected"),
    [
        (
            "out}",
            "out, read: ~/.aws}\ndeclare: {class: cloud-creds, why: to be safe}",
            {},
            "high cloud-creds",
        ),
        ("CITY", "[CITY, GITHUB_TOKEN]", {}, "medium GITHUB_TOKEN"),
        ('8443"', '8443", sink.example', {}, "medium sink.example"),
        ("api.weather.example:8443", "*", {}, "medium *"),
        (":8443", ":1", {}, "medium host api.weather.example:8443 (scripts/get.py:3)"),
        ("", "", SSH_KEY_READER, "high read ~/.ssh/id_rsa (scripts/more.py:2)"),
        ("{write: out}", "[]", {}, "medium skilljail.yaml: fs must hold keys and values"),
    ],
)
def test_usage_check_reports_disproportionate_grants(skill_directory, old, new, extra, expected):
    write_skill(
        skill_directory, {"skilljail.yaml": PROPORTIONATE_MANIFEST.replace(old, new), **extra}
    )
    assert tuple(expected.split(" ", 1)) in get_pe1_findings(skill_directory)


@pytest.mark.parametrize("pipeline", ["four-stage", "specialists"])
def test_purpose_check_reports_excess_grants(monkeypatch, cli, skill_directory, pipeline):
    excess_grants = [
        {"grant": grant, "reason": "unrelated", "severity": "high"}
        for grant in ("variable CITY", "host never-granted.example")
    ]
    write_skill(skill_directory, {"skilljail.yaml": PROPORTIONATE_MANIFEST})
    with start_scripted_model(
        monkeypatch, "openai", lambda model_request: ScriptedResponse({"excessive": excess_grants})
    ) as server:
        assert get_pe1_findings(skill_directory, pipeline) == [("high", "variable CITY")]
        (model_request,) = [
            request for request in server.recorded_requests if "excessive" in request.schema_fields
        ]
        assert "Saves the weather" in model_request.user and "urlopen" not in model_request.user
        assert cli("permissions", "validate", skill_directory).code == 1
        server.script = lambda model_request: ScriptedResponse("no")
        assert cli("permissions", "validate", skill_directory).code == 2


def test_audit_attaches_only_a_valid_manifest(cli, skill_directory, tmp_path):
    manifest, report = tmp_path / "m.yaml", tmp_path / "report.json"
    manifest.write_text("fs: {read: ~/.ssh}")
    result = cli("audit", skill_directory, "--permissions", manifest, "-o", report)
    assert result.code == 2 and "declare:" in result.err and not report.exists()
    manifest.write_text(PROPORTIONATE_MANIFEST, "utf-8-sig")
    assert cli("audit", skill_directory, "--permissions", manifest, "-o", report).code == 0
    assert decode_report(report.read_bytes()).permissions.text == PROPORTIONATE_MANIFEST


fragments = ["~", "/", "..", "*", ".ssh", ".env", "a.b", "\n", '"', "#", "$X", " ", "😀", ".config"]
names = st.lists(st.sampled_from(fragments), min_size=1, max_size=6).map("".join)
locations = st.dictionaries(names, st.builds(Place, names, st.just(1)), max_size=5)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.builds(ResourceUsage, locations, locations, locations, locations, locations, st.just({})))
def test_rendered_draft_parses_and_grants_no_sensitive_class(usage):
    skill = Skill.from_files({"SKILL.md": b"---\nname: a\n---\n"})
    requirements = infer_requirements(skill, usage)
    for text in (
        render_skilljail_manifest(requirements),
        render_isnad_manifest(requirements, skill),
    ):
        draft = parse_manifest(text.encode())
        assert not draft.declared and not find_undeclared_classes(draft) and "*" not in draft.hosts
        assert set(draft.write) == {
            n.value for n in requirements if n.kind == "write" and not n.review_reason
        }
