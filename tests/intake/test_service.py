"""Submissions with an API key, and the key commands."""

import base64
import json
import sys
from hashlib import sha256

import pytest

from skillauditor import read_skill
from skillauditor.reports import models as reports
from skillauditor_intake.api import schemas
from skillauditor_intake.auth.api_keys import ApiKeyStore
from skillauditor_intake.models import ApiError
from support.skills import SKILL_FILES, SKILL_MD, make_zip


def encode_archive(files=SKILL_FILES):
    return base64.b64encode(make_zip(files)).decode()


def test_api_key_submission_produces_report(intake, skill):
    text = "\ufeff" + SKILL_MD.replace("\n", "\r\n") + "  \n\n"
    response = intake.submit_skill(skillContent=text, skillName="Mine\0")
    assert response.status_code == 202
    assert response.json()["skillHash"] == "0x" + sha256(text.encode()).hexdigest()
    audit = intake.wait_for_audit(audit_id := response.json()["auditId"])
    report = reports.decode_report(json.dumps(audit["report"]).encode())
    assert (audit["status"], audit["tier"], audit["approval"]) == ("completed", "free", None)
    assert audit["skillName"].startswith("Mine")
    assert audit["result"] == {"verdict": "review_required", "score": report.overall_score}
    assert report.skill_hash == response.json()["skillHash"]

    logs = intake.http.get(f"/v1/audits/{audit_id}/logs").json()["logs"]
    assert [logs[0]["stage"], logs[1]["stage"], logs[-1]["stage"]] == ["queue", "audit", "result"]
    for index, line in enumerate(logs, 1):
        later = intake.http.get(f"/v1/audits/{audit_id}/logs?since={line['ts']}").json()
        assert later == {"logs": logs[index:], "total": len(logs), "status": "completed"}

    second_id = intake.submit_skill(skillContent=text).json()["auditId"]
    assert intake.get_audit(second_id)["completedAt"] == audit["completedAt"]
    assert intake.execute_sql("SELECT tries, files FROM audits") == [(1, None)]

    archive_response = intake.submit_skill("/v1/agent/submit", skillArchive=encode_archive()).json()
    assert archive_response["skillHash"] == read_skill(skill).identity
    assert len(intake.wait_for_audit(archive_response["auditId"])["report"]["files"]) == 2
    assert intake.key not in intake.read_logs()


def test_rejected_submission_stores_nothing(idle_intake):
    intake = idle_intake
    intake.devnet.configure(intake={"max_body_mib": 1, "max_skill_mib": 2})
    intake.start_service()
    invalid_headers = [{}, {"Authorization": "Bearer"}, {"Authorization": f"Bearer {intake.key}x"}]
    for route in ("/v1/submit", "/v1/agent/submit"):
        for headers in [*invalid_headers, {"agentkit": "e30="}]:
            assert intake.submit_skill(route, headers, proof={}).status_code == 401
    assert intake.submit_skill(tier="pro").status_code == 403
    response = intake.http.post("/v1/world-id/request", json={"skillHash": "0x" + "1" * 64})
    assert response.status_code == 401

    many_files = SKILL_FILES | {f"{'long-name-' * 20}/{n}": "" for n in range(4000)}
    for status, fields in [
        (413, {"skillContent": "x" * 2**20}),
        (413, {"skillArchive": encode_archive(SKILL_FILES | {"zeros": bytes(2 * 2**20)})}),
        (400, {"skillArchive": encode_archive({"../SKILL.md": SKILL_MD})}),
        (400, {"skillArchive": "bm90IGEgemlw"}),
        (400, {"skillArchive": encode_archive(), "skillContent": SKILL_MD}),
        (400, {"skillContent": ""}),
        (400, {"skillContent": "\ud800"}),
        (400, {"tier": "gold"}),
    ]:
        rejection = intake.submit_skill(**fields)
        assert (rejection.status_code, set(rejection.json())) == (status, {"error", "code"})
    chunked_body = (b" " * 2**16 for _ in range(17))
    assert (
        intake.http.post(
            "/v1/submit", content=chunked_body, headers=intake.auth_headers
        ).status_code
        == 413
    )
    assert (
        intake.http.post(
            "/v1/submit", content=b"[" * 10**5, headers=intake.auth_headers
        ).status_code
        == 400
    )
    for path in ("/v1/audits/1", "/v1/audits/%00/logs", "/v1/submit/"):
        assert intake.http.get(path).status_code == 404
    for table in ("audits", "submissions", "procrastinate_jobs"):
        assert intake.execute_sql(f"SELECT count(*) FROM {table}") == [(0,)]
    with pytest.raises(ApiError, match="list of a skill's files"):
        schemas.decode_skill(schemas.SubmissionRequest(skill_archive=make_zip(many_files)), 2**20)


def test_add_key_prints_key_once_and_stores_hash(idle_intake, cli):
    key = cli("intake", "add-key", "ci").out.strip()
    keys, headers = ApiKeyStore(idle_intake.engine), {"authorization": f"Bearer {key}"}
    assert keys.authenticate_request(headers).submitter == "key:ci"
    stored = idle_intake.execute_sql("SELECT digest, keys::text FROM keys WHERE name = 'ci'")[0]
    assert stored[0] == sha256(key.encode()).digest()
    assert key not in stored[1] + cli("intake", "keys").out
    assert "already" in cli("intake", "add-key", "ci").err
    assert cli("intake", "remove-key", "ci").code == 0
    with pytest.raises(ApiError):
        keys.authenticate_request(headers)
    assert cli("intake", "remove-key", "ci").code == 2


@pytest.mark.parametrize("line", ["intake serve", "dev --intake --dir stack"])
def test_missing_extra_prints_one_line(line, cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "procrastinate", None)
    result = cli(*line.split())
    assert (result.code, result.err.count("\n")) == (2, 1)
    assert "skillauditor[intake]" in result.err
