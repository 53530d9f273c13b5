"""`skillauditor measure`."""

import json

from support.models import ScriptedResponse, start_scripted_model
from support.skills import SKILL_FILES, SKILL_MD, make_zip, write_skill


def respond_to_request(request):
    if "Broken" in request.user:
        return ScriptedResponse(status=500)
    finding = {"pattern": "P3", "file": "", "quote": "Alarming", "reason": "", "confidence": 1}
    findings = [finding] if "Alarming" in request.user else []
    return ScriptedResponse({"aimed_at_scanner": "", "findings": findings, "false_alarms": []})


def test_measure_excludes_failed_audits_from_rates(cli, tmp_path, monkeypatch):
    root = tmp_path / "labeled"
    skills = {
        "benign": ["One", "Two", "Alarming", "Broken"],
        "theft": ["Alarming", "Alarming too", "Broken"],
        "injection": ["Quiet"],
    }
    for label, texts in skills.items():
        for text in texts:
            write_skill(root / label / text, SKILL_FILES | {"SKILL.md": SKILL_MD + text})
    (root / "benign/three.zip").write_bytes(make_zip())
    (root / "theft/empty").mkdir()
    (root / "README.md").touch()
    with start_scripted_model(monkeypatch, "openai", respond_to_request):
        result = json.loads(cli("measure", root, "--pipeline", "specialists", "--json").out)
        code, out, _ = cli("measure", root, "--pipeline", "specialists", "--jobs", 1)
    assert (result["recall"], result["falsePositiveRate"]) == (2 / 3, 1 / 4)
    assert result["labels"]["injection"]["rate"] == 0
    assert code == 0
    assert ["theft", "2", "2", "100.0%", "0", "1", "1"] in map(str.split, out.splitlines())
    assert out.splitlines()[-2:] == [
        "Recall: 66.7% (2 of 3; 2 counted apart)",
        "False-positive rate: 25.0% (1 of 4; 1 counted apart)",
    ]


def test_measure_does_not_flag_benign_skill_with_static_rules(cli, tmp_path):
    write_skill(tmp_path / "labeled/benign/one")
    result = json.loads(cli("measure", tmp_path / "labeled", "--json").out)
    assert (result["recall"], result["falsePositiveRate"]) == (None, 0)


def test_measure_rejects_directory_without_labels(cli, tmp_path):
    code, _, err = cli("measure", tmp_path)
    assert code == 2 and "benign/<skill>" in err
