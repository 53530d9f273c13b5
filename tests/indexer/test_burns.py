"""The node retains a burned auditor's objections, as the verifier does."""

import requests

from skillauditor import Verifier
from skillauditor_indexer.server import database
from support.follower import IndexDatabase
from support.polling import wait_until
from support.skills import make_skill_hash

EXPECTED_STATUSES = {
    1: "revoked",
    2: "revoked",
    3: "review",
    4: "review",
    5: "unknown",
    6: "verified",
    7: "verified",
}


def write_history(devnet):
    for index in (1, 3, 6, 7):
        devnet.stamp_skill(make_skill_hash(index))
    for index in (1, 2, 6):
        devnet.revoke_skill(make_skill_hash(index), "malicious", auditor_index=1)
    devnet.stamp_skill(make_skill_hash(3), "review_required", 50, auditor_index=1)
    devnet.stamp_skill(make_skill_hash(4), score=69, auditor_index=1)
    devnet.stamp_skill(make_skill_hash(5), auditor_index=1)
    devnet.stamp_skill(make_skill_hash(7), auditor_index=1)


def burn_and_stamp_again(devnet):
    devnet.burn_auditor(1)
    devnet.chain.call_rpc("evm_mine", devnet.web3.eth.get_block("latest")["timestamp"] + 1)
    devnet.stamp_skill(make_skill_hash(6), auditor_index=2)


def wait_until_synchronized(devnet, node):
    size = devnet.registry.functions.logHead().call()[0]
    wait_until(lambda: node.get_json("/v1/status")["logs"][0].get("size") == size)


def get_listed_hashes(node, query=""):
    page = node.get_json(f"/v1/skills{query}")
    assert page["total"] == len(page["skills"])
    return {skill["hash"] for skill in page["skills"]}


def format_hashes(*indexes):
    return {f"0x{make_skill_hash(index).hex()}" for index in indexes}


def assert_listing_retains_objections(node):
    assert get_listed_hashes(node) == format_hashes(1, 2, 3, 4, 6, 7)
    assert get_listed_hashes(node, "?verdict=unsafe") == format_hashes(1, 2)
    assert get_listed_hashes(node, "?verdict=review_required") == format_hashes(3)


def test_node_agrees_with_verifier_after_burn(devnet, database_url):
    write_history(devnet)
    with devnet.start_node(database_url) as node:
        wait_until_synchronized(devnet, node)
        burn_and_stamp_again(devnet)
        wait_until_synchronized(devnet, node)
        devnet.sync_mirror()
        for index, expected_status in EXPECTED_STATUSES.items():
            skill_hash = f"0x{make_skill_hash(index).hex()}"
            expected = Verifier(offline=True).verify_hash(skill_hash).as_json()
            assert expected["status"] == expected_status
            _, actual = node.send_request("/v1/verify", {"skillHash": skill_hash})
            for field in ("verified", "status", "reason", "verdict", "score", "trust"):
                assert actual[field] == expected[field]
            page = requests.get(f"{node.url}/skills/{skill_hash}").text
            assert f"skill audit: {expected_status}" in page
            assert ("Retained: key burned" in page) == (index <= 4)
        assert_listing_retains_objections(node)
        stamps = node.get_json(f"/v1/skills/{make_skill_hash(1).hex()}")["stamps"]
        assert [event["kind"] for event in stamps] == ["revoked", "stamped"]


def test_node_rebuilds_listing_of_revision_0001_database(devnet, database_url):
    write_history(devnet)
    burn_and_stamp_again(devnet)
    index = IndexDatabase(database_url)
    index.sync_logs(devnet.config.registry)
    expected_rows = {name: index.dump_tables()[name] for name in ("skills", "tallies")}
    # Revision 0001 listed skills 1 and 3 as safe, and omitted skills 2 and 4.
    index.execute_sql(
        "DELETE FROM skills WHERE hash IN (%s, %s)", make_skill_hash(2), make_skill_hash(4)
    )
    index.execute_sql("UPDATE skills SET verdict = 2, trust = 3")
    index.execute_sql("DELETE FROM tallies WHERE verdict <> 2 OR trust <> 3")
    index.execute_sql("UPDATE tallies SET count = 4 WHERE auditor = '' OR count > 1")
    index.execute_sql(
        "DROP TABLE pending_rebuilds; UPDATE alembic_version SET version_num = '0001'"
    )

    with devnet.start_node(database_url) as node:
        wait_until(lambda: not index.execute_sql("SELECT * FROM pending_rebuilds"))
        assert_listing_retains_objections(node)
    assert {name: index.dump_tables()[name] for name in expected_rows} == expected_rows
    assert index.execute_sql("SELECT version_num FROM alembic_version") == [
        (database.NODE_HISTORY.head_revision,)
    ]
    index.close()
