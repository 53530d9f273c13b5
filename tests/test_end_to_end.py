"""One skill from audit to revocation, through the commands that people type."""

import json

from support.polling import wait_until


def test_audit_stamp_index_verify_revoke(devnet, node, skill, cli, tmp_path):
    identity = cli("hash", skill).out.strip()
    report = tmp_path / "report.json"
    assert cli("audit", skill, "-o", report).code == 0
    assert json.loads(report.read_bytes())["verdict"] == "review_required"

    override_arguments = ("stamp", report, "--verdict", "safe", "--score", "90", "--yes")
    assert "--note" in cli(*override_arguments).err
    name = f"{identity[2:10]}.skills.skillauditor.eth"
    assert name in cli(*override_arguments, "--note", "Read in full.").out

    route = f"/v1/skills/{identity}"
    wait_until(lambda: node.get_json(route).get("ensSubname") == name)
    detail = wait_until(lambda: (response := node.get_json(route))["description"] and response)
    assert (detail["name"], detail["latestVerdict"], detail["latestScore"]) == (
        "tidy-table",
        "safe",
        90,
    )
    assert detail["latestAudit"]["review"]["note"] == "Read in full."
    page = node.get_json("/v1/skills?verdict=safe")
    assert (page["total"], page["page"], page["pageSize"]) == (1, 1, 20)
    assert page["skills"][0]["hash"] == identity
    assert node.get_json("/v1/skills?verdict=unsafe")["total"] == 0

    assert cli("sync").code == 0
    code, out, _ = cli("verify", skill, "--json")
    assert (code, json.loads(out)["status"], json.loads(out)["ensSubname"]) == (0, "verified", name)

    assert cli("revoke", identity.upper()[2:], "--reason", "malicious", "--yes").code == 0
    cli("sync")
    code, out, _ = cli("verify", skill, "--json")
    assert (code, json.loads(out)["status"], json.loads(out)["trust"]) == (1, "revoked", "kadhdhab")
    wait_until(lambda: node.get_json(route)["latestVerdict"] == "unsafe")
    assert node.send_request(f"/v1/skills/0x{'1' * 64}")[0] == 404
    assert node.send_request("/v1/skills/nonsense")[0] == 400


def test_demo_changes_neither_skill_nor_mirror(command, skill, tmp_path):
    before = command("hash", skill).out
    code, out, err = command("demo", skill)
    assert (code, err) == (0, "")
    assert [line.split()[1] for line in out.splitlines()] == [
        *("start", "audit", "stamp", "api", "resolve", "verify", "tamper", "revoke", "verify")
    ]
    assert command("hash", skill).out == before
    assert not (tmp_path / "state").exists()
