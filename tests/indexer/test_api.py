"""The JSON API of a running node."""

import json
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path
from xml.etree import ElementTree

import pytest
import requests

from skillauditor.reports.models import encode_cid
from skillauditor.reports.store import DirectoryReportStore
from support.polling import wait_until
from support.skills import SKILL_MD, make_skill_hash, write_skill

PARENT = "skills.skillauditor.eth"


def wait_until_synced(devnet, node):
    sizes = [c.functions.logHead().call()[0] for c in (devnet.registry, devnet.registrar)]
    wait_until(lambda: [log["size"] for log in node.get_json("/v1/status")["logs"]] == sizes)


def get_hashes(page):
    return [bytes.fromhex(skill["hash"][2:]) for skill in page["skills"]]


def test_verify_accepts_hash_and_content(devnet, node, tmp_path):
    identity = devnet.publish_skill(write_skill(tmp_path / "lone", {"SKILL.md": SKILL_MD}))
    wait_until_synced(devnet, node)
    _, response = node.send_request("/v1/verify", {"skillContent": SKILL_MD})
    assert node.send_request("/v1/verify", {"skillHash": identity[2:].upper()})[1] == response
    assert (response["skillHash"], response["verified"], response["score"]) == (identity, True, 90)
    assert response["ensSubname"] == f"{identity[2:10]}.{PARENT}"
    stamp = response["onchainStamp"]
    receipt = devnet.web3.eth.get_transaction_receipt(stamp["txHash"])
    assert (receipt["to"], stamp["auditor"]) == (stamp["contractAddress"], devnet.auditors[0])
    assert response["asOf"]["block"] >= receipt["blockNumber"]

    _, other = node.send_request("/v1/verify", {"skillContent": SKILL_MD + " "})
    assert (other["verified"], other["verdict"], other["onchainStamp"]) == (False, None, None)
    assert node.get_json("/v1/skills")["total"] == 1
    assert (
        node.send_request("/v1/verify", {"skillHash": identity, "skillContent": "other"})[0] == 400
    )


def test_api_serves_names_auditors_reports_and_badge(devnet, node, skill):
    identity = devnet.publish_skill(skill)
    devnet.stamp_skill(make_skill_hash(1), auditor_index=1)
    devnet.burn_auditor(1)
    wait_until_synced(devnet, node)
    name_response = node.get_json(f"/v1/names/{identity[2:10].upper()}.{PARENT}")
    assert (name_response["skillHash"], name_response["skillName"]) == (identity, "tidy-table")
    assert node.get_json(f"/v1/names/{identity[2:10]}")["skill"]["verified"]
    assert node.get_json(f"/v1/names/{identity[:10]}")["name"] == name_response["name"]
    assert node.send_request(f"/v1/names/{identity[2:14]}")[0] == 404

    auditors = [
        (a["address"], a["standing"], a["skillCount"])
        for a in node.get_json("/v1/auditors")["auditors"]
    ]
    assert auditors == list(
        zip(devnet.auditors, ["active", "burned", "active"], [1, 0, 0], strict=True)
    )
    voided = node.get_json(f"/v1/skills/{make_skill_hash(1).hex()}")
    assert (voided["status"], voided["latestAudit"], len(voided["history"])) == ("unknown", None, 1)

    cid = node.get_json(f"/v1/skills/{identity}")["latestAudit"]["reportCid"]
    assert encode_cid(sha256(requests.get(f"{node.url}/v1/reports/{cid}").content).digest()) == cid
    assert node.send_request(f"/v1/reports/{encode_cid(make_skill_hash(9))}")[0] == 404

    for skill_hash, label in ((identity, "verified 90"), (make_skill_hash(7).hex(), "unknown")):
        svg = requests.get(f"{node.url}/v1/skills/{skill_hash}/badge.svg")
        assert svg.headers["content-type"] == "image/svg+xml"
        assert ElementTree.fromstring(svg.content).get("aria-label") == f"skill audit: {label}"


def test_get_skill_ignores_report_about_other_skill(devnet, node, skill):
    identity = devnet.publish_skill(skill)
    report = devnet.registry.functions.getStamp(identity).call()[4]
    devnet.stamp_skill(make_skill_hash(1), report=report)
    wait_until_synced(devnet, node)
    wait_until(lambda: node.get_json(f"/v1/skills/{identity}")["description"])
    detail = node.get_json(f"/v1/skills/{make_skill_hash(1).hex()}")
    assert (detail["name"], detail["latestAudit"]["recommendation"]) == (None, None)


def test_get_skill_ignores_report_of_burned_auditor(devnet, node, skill):
    identity = devnet.publish_skill(skill)
    directory = devnet.directory / "reports"
    forged = next(directory.iterdir()).read_bytes().replace(b"Aligns", b"Forged")
    devnet.stamp_skill(
        identity, auditor_index=1, report=DirectoryReportStore(str(directory)).put(forged)
    )
    wait_until(lambda: "Forged" in str(node.get_json(f"/v1/skills/{identity}").get("description")))
    devnet.burn_auditor(1)
    wait_until(lambda: "Aligns" in str(node.get_json(f"/v1/skills/{identity}")["description"]))


def test_list_skills_pagination_matches_reference_list(devnet, node):
    rng, latest = random.Random(1), {}
    for _ in range(18):  # Over two buckets, with gaps where skills were stamped again.
        auditor_index = rng.randrange(3)
        batch = []
        for skill in map(make_skill_hash, rng.sample(range(1500), 130)):
            entries = latest.pop(skill, {})
            revision = entries.get(auditor_index, (0, 0))[1]
            entries[auditor_index] = (rng.choices([0, 1, 2], [1, 3, 30])[0], revision + 1)
            latest[skill] = entries
            batch.append((skill, entries[auditor_index][0], 90, bytes(32), revision))
        devnet.send_transaction(
            devnet.registry.functions.stampBatch(batch), devnet.auditors[auditor_index]
        )
    wait_until_synced(devnet, node)

    def get_verdict_codes(entries):
        return [code for code, _ in entries.values()]

    filters = {
        "": lambda entries: True,
        "verdict=unsafe": lambda entries: min(get_verdict_codes(entries)) == 0,
        "trust=mutawatir": lambda entries: get_verdict_codes(entries) == [2, 2, 2],
        f"auditor={devnet.auditors[2]}&verdict=safe": lambda e: (
            2 in e and min(get_verdict_codes(e)) == 2
        ),
        "trust=kadhdhab": lambda entries: False,
    }
    for query, predicate in filters.items():
        expected = [skill for skill, entries in reversed(latest.items()) if predicate(entries)]
        by_cursor, cursor = [], ""
        while cursor is not None:
            page = node.get_json(f"/v1/skills?limit=97&{query}&cursor={cursor}")
            assert page["total"] == len(expected)
            by_cursor, cursor = by_cursor + get_hashes(page), page["nextCursor"]
        pages = range(1, len(expected) // 97 + 3)
        by_page = [
            h
            for n in pages
            for h in get_hashes(node.get_json(f"/v1/skills?limit=97&{query}&page={n}"))
        ]
        assert by_cursor == by_page == expected


def test_list_skills_searches_names_descriptions_and_hashes(devnet, node, skill):
    identity = bytes.fromhex(devnet.publish_skill(skill)[2:])
    for n, name in enumerate(["pdf-reader", "PDF_Straße", "表格"]):
        devnet.stamp_skill(make_skill_hash(n), "unsafe" if n else "safe")
        devnet.register_name(make_skill_hash(n), name)
    wait_until_synced(devnet, node)
    wait_until(lambda: node.get_json(f"/v1/skills/{identity.hex()}")["description"])
    searches = {
        "pdf": [make_skill_hash(1), make_skill_hash(0)],
        "PDF read": [make_skill_hash(0)],
        "strasse": [make_skill_hash(1)],
        "表格": [make_skill_hash(2)],
        "markdown alig": [identity],
        f"0x{identity.hex()[:5]}": [identity],
        f"{identity.hex()[:8]}.{PARENT}": [identity],
        "pdf' | 'tidy": [],
        "!&:*\0": [],
    }
    for text, expected in searches.items():
        page = requests.get(f"{node.url}/v1/skills", {"q": text}).json()
        assert (get_hashes(page), page["total"]) == (expected, len(expected)), text
    assert get_hashes(node.get_json("/v1/skills?q=pdf&verdict=safe")) == [make_skill_hash(0)]
    cursor = node.get_json("/v1/skills?q=pdf&limit=1")["nextCursor"]
    assert get_hashes(node.get_json(f"/v1/skills?q=pdf&cursor={cursor}")) == [make_skill_hash(0)]


def test_get_skill_is_never_verified_after_observed_revocation(devnet, node):
    devnet.stamp_skill(make_skill_hash(1))
    wait_until_synced(devnet, node)
    url, observed_revocations = f"{node.url}/v1/skills/{make_skill_hash(1).hex()}", []

    def poll_until_revoked(_):
        with requests.Session() as session:
            for _ in range(2000):
                was_observed = bool(observed_revocations)
                if not session.get(url).json()["verified"]:
                    observed_revocations.append(True)
                if was_observed:
                    return not session.get(url).json()["verified"]
        return False

    with ThreadPoolExecutor(4) as pool:
        results = pool.map(poll_until_revoked, range(4))
        devnet.revoke_skill(make_skill_hash(1))
        assert all(results)


def test_etag_ignores_new_blocks_and_changes_on_revocation(devnet, node):
    devnet.stamp_skill(make_skill_hash(1))
    wait_until_synced(devnet, node)
    url = f"{node.url}/v1/skills/{make_skill_hash(1).hex()}"
    first = requests.get(url, headers={"Origin": "https://site.example"})
    assert first.headers["access-control-allow-origin"] == "*"
    assert first.headers["cache-control"] == "no-cache"
    conditional_headers = {"If-None-Match": first.headers["etag"]}

    block = devnet.stamp_skill(make_skill_hash(2))["blockNumber"]
    wait_until_synced(devnet, node)
    second = requests.get(url, headers=conditional_headers)
    assert (second.status_code, second.headers["x-as-of-block"]) == (304, str(block))
    devnet.revoke_skill(make_skill_hash(1))
    wait_until_synced(devnet, node)
    assert requests.get(url, headers=conditional_headers).json()["status"] == "revoked"


def test_error_responses_share_one_schema(node):
    cases = [
        ("GET", "/v1/nothing", None, 404, "not_found"),
        ("DELETE", "/v1/skills", None, 405, "method_not_allowed"),
        ("GET", "/v1/skills?limit=101", None, 400, "bad_request"),
        ("GET", "/v1/skills?verdict=fine", None, 400, "bad_request"),
        ("GET", "/v1/skills/%00", None, 400, "bad_request"),
        ("GET", f"/v1/skills/{'0' * 64}", None, 404, "not_found"),
        ("GET", "/v1/reports/Qm", None, 400, "bad_request"),
        ("POST", "/v1/verify", b"{", 400, "bad_request"),
        ("POST", "/v1/verify", b'{"x":' + b"[" * 100_000, 400, "bad_request"),
        ("POST", "/v1/verify", b'{"skillContent": "\\ud800"}', 400, "bad_request"),
        ("POST", "/v1/verify", b" " * (2**20 + 1), 413, "too_large"),
    ]
    for method, route, body, status, code in cases:
        response = requests.request(method, node.url + route, data=body)
        assert (response.status_code, response.json()["code"]) == (status, code), route
        assert response.json().keys() == {"error", "code"}
        assert response.headers["access-control-allow-origin"] == "*"


def test_cors_preflight_succeeds(node):
    headers = {
        "Origin": "https://site.example",
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "content-type, if-none-match",
    }
    response = requests.options(f"{node.url}/v1/verify", headers=headers)
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, "*")
    assert requests.options(f"{node.url}/v1/verify").json()["code"] == "method_not_allowed"


def test_node_reports_stale_when_behind(devnet, database_url):
    devnet.configure(policy={"max_age": "2s"})
    with devnet.start_node(database_url, wait=False) as node:
        devnet.stamp_skill(make_skill_hash(1))
        devnet.stamp_skill(make_skill_hash(2), "unsafe")

        def get_status(n):
            return node.send_request("/v1/verify", {"skillHash": make_skill_hash(n).hex()})[1].get(
                "status"
            )

        node.process.wait_until(lambda: "serving" in node.log_path.read_text())
        wait_until(lambda: get_status(1) == "stale")
        assert get_status(2) == "unsafe"
        code, health = node.send_request("/healthz")
        assert (code, "behind" in health["error"]) == (503, True)
        assert node.get_json("/v1/status")["status"] == "behind"
        assert not node.get_json("/v1/skills?verdict=safe")["skills"][0]["verified"]
        devnet.chain.call_rpc("evm_mine", int(time.time()) + 5)
        wait_until(lambda: get_status(1) == "verified")
        assert node.send_request("/healthz")[0] == 200


def iter_events(response):
    event = {}
    for line in response.iter_lines(chunk_size=None, decode_unicode=True):
        if line:
            event.update([line.split(": ", 1)])
        elif "data" in event:
            yield event["event"], json.loads(event["data"]), event["id"]
            event = {}


def test_event_stream_sends_records_and_reorgs_and_resumes(devnet, node):
    url = f"{node.url}/v1/events"
    with requests.get(url, stream=True, timeout=20) as response:
        events = iter_events(response)
        assert next(events)[:2] == ("start", {"seq": 3})
        devnet.stamp_skill(make_skill_hash(1))
        kind, record, last_id = next(events)
        assert (kind, record["seq"], record["verdict"]) == ("record", 3, "safe")

        devnet.chain.call_rpc("anvil_rollback", 1)
        devnet.chain.call_rpc("evm_setNextBlockTimestamp", int(time.time()) + 10)
        devnet.revoke_skill(make_skill_hash(2), "malicious")
        kind, reorg, _ = next(events)
        assert (kind, reorg["seq"] <= 3) == ("reorg", True)
        replayed = [next(events)[1] for _ in range(reorg["seq"], 4)]
        assert replayed[-1]["reason"] == "malicious"

    with requests.get(url, headers={"Last-Event-ID": last_id}, stream=True, timeout=20) as response:
        events = iter_events(response)
        assert [next(events)[0] for _ in range(2)] == ["start", "reorg"]
    with requests.get(f"{url}?start=0", stream=True, timeout=20) as response:
        events = iter_events(response)
        assert [next(events)[1].get("kind") for _ in range(2)] == [None, "admitted"]


def test_node_exports_metrics_and_json_logs(devnet, node, database_url):
    node.get_json("/v1/skills")
    metrics = requests.get(f"{node.url}/metrics").text
    assert 'skillauditor_log_records{log="registry"} 3.0' in metrics
    assert 'skillauditor_request_seconds_count{route="/v1/skills",status="200"} 1.0' in metrics
    log_text = node.log_path.read_text()
    assert {"following", "serving", "proved"} <= {
        json.loads(line)["event"] for line in log_text.splitlines()
    }
    assert database_url.split(":")[2].partition("@")[0] not in log_text


@pytest.mark.timeout(600)
def test_api_passes_schemathesis(devnet, node, skill, tmp_path):
    devnet.publish_skill(skill)
    wait_until_synced(devnet, node)
    checks = (
        "not_a_server_error,status_code_conformance,content_type_conformance,"
        "response_schema_conformance,negative_data_rejection,unsupported_method"
    )
    run = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{node.url}/openapi.json"),
            *("--checks", checks, "--max-examples", "25", "--seed", "1", "--no-color"),
            *("--phases", "coverage,fuzzing", "--exclude-path", "/v1/events"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-6000:]
