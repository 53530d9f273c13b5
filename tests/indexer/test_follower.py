"""Reorgs, crashes, unusual events, leader election and the integrity check."""

import os
import signal
import time
from contextlib import ExitStack

import pytest
from eth_abi import encode

from skillauditor.errors import InvalidResponseError, NetworkError
from skillauditor_indexer.jobs import scheduler
from support.follower import build_stamp_transaction, get_unproxied_logs
from support.forks import build_transaction
from support.polling import wait_until
from support.proxy import drop_connection, respond_with, rewrite_result
from support.skills import make_skill_hash


def mine_stamps(shared_devnet, miner, numbers):
    for n in numbers:
        miner.mine_block(build_stamp_transaction(shared_devnet, n))


def get_from_blocks(rpc):
    return [int(request.params[0]["fromBlock"], 16) for request in rpc.get_requests("eth_getLogs")]


def test_follower_waits_for_logs_that_lag_head(shared_devnet, miner, index, rpc, log):
    miner.mine_until(80)
    index.sync_logs(log)
    miner.mine_until(84)
    miner.mine_block(build_stamp_transaction(shared_devnet, 1))
    miner.mine_until(100)
    rpc.add_rule(
        "eth_getLogs",
        rewrite_result(lambda logs: [e for e in logs if int(e["blockNumber"], 16) <= 80]),
    )
    with pytest.raises(InvalidResponseError, match="omitted record 3"):
        index.sync_logs(log)
    assert index.get_checkpoint().block == 80
    rpc.clear()
    index.sync_logs(log)
    assert (index.get_checkpoint().block, index.list_skill_hashes()) == (100, [make_skill_hash(1)])


@pytest.mark.parametrize("depth", [2, 15], ids=["shallow", "below finality"])
def test_reorg_replaces_records(
    shared_devnet, miner, index, log, assert_matches_clean_index, depth
):
    mine_stamps(shared_devnet, miner, range(20))
    index.sync_logs(log)
    miner.roll_back_blocks(depth)
    mine_stamps(shared_devnet, miner, range(100, 101 + depth))
    index.sync_logs(log)
    assert index.list_skill_hashes() == [
        make_skill_hash(n) for n in (*range(20 - depth), *range(100, 101 + depth))
    ]
    assert_matches_clean_index()


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
@pytest.mark.parametrize("depth", [2, 15], ids=["shallow", "below finality"])
def test_reorg_updates_locations_of_identical_records(
    shared_devnet, miner, index, log, depth, restarts
):
    mine_stamps(shared_devnet, miner, range(20))
    index.sync_logs(log)
    head = index.get_checkpoint().head
    miner.reorg_one_block_later(depth)
    if restarts:
        index.reset_followers()
    index.sync_logs(log)
    assert index.get_checkpoint().head == head
    index.assert_event_locations(shared_devnet.chain, log)


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_shallow_reorg_fetches_only_unfinalized_blocks(
    shared_devnet, miner, index, rpc, log, restarts
):
    mine_stamps(shared_devnet, miner, range(20))
    index.sync_logs(log)
    final = index.get_checkpoint().final_block
    if restarts:
        index.reset_followers()
    miner.reorg_one_block_later(2)
    rpc.clear()
    index.sync_logs(log)
    assert min(get_from_blocks(rpc)) == final + 1


@pytest.mark.parametrize("log_slice", [slice(0), slice(2, None)], ids=["none", "the last"])
def test_reorg_is_detected_despite_partial_response(
    shared_devnet, miner, index, rpc, log, log_slice
):
    miner.mine_until(20)
    mine_stamps(shared_devnet, miner, range(4))
    index.sync_logs(log)
    miner.reorg_one_block_later(4)
    rpc.add_rule("eth_getLogs", rewrite_result(lambda logs: logs[log_slice]), times=1)
    index.sync_logs(log)
    index.assert_event_locations(shared_devnet.chain, log)


def test_reorg_refetches_staged_records(shared_devnet, miner, index, rpc, log):
    index.sync_logs(log)
    mine_stamps(shared_devnet, miner, range(4))
    rpc.add_rule("eth_getLogs", drop_connection())
    rpc.add_rule("eth_getLogs", rewrite_result(lambda logs: logs[:2] + logs[3:]), times=1)
    with pytest.raises(NetworkError):
        index.sync_logs(log)
    assert index.execute_sql("SELECT count(*) FROM staged") == [(1,)]
    rpc.clear()
    miner.reorg_one_block_later(4)
    index.sync_logs(log)
    index.assert_event_locations(shared_devnet.chain, log)


def test_consecutive_reorgs_undo_burn_and_revocation(
    shared_devnet, miner, index, log, assert_matches_clean_index
):
    auditor, owner = shared_devnet.auditors[0], shared_devnet.deployment.owner
    mine_stamps(shared_devnet, miner, range(12))
    miner.mine_block(build_transaction(shared_devnet.registry, owner, "burnAuditor", auditor))
    listing_states = []
    for call in [
        build_transaction(shared_devnet.registry, auditor, "revoke", make_skill_hash(1), 2),
        None,
        None,
    ]:
        index.sync_logs(log)
        listing_states.append(index.execute_sql("SELECT count(*), min(verdict) FROM skills")[0])
        if len(listing_states) < 3:
            miner.roll_back_blocks(1)
            miner.mine_block(*filter(None, [call]))
    assert listing_states == [(0, None), (12, 0), (12, 2)]
    assert_matches_clean_index()


def test_follower_waits_for_rolled_back_chain_to_catch_up(shared_devnet, miner, index, log):
    mine_stamps(shared_devnet, miner, range(5))
    index.sync_logs(log)
    head = miner.head
    miner.roll_back_blocks(3)
    with pytest.raises(InvalidResponseError, match="older than"):
        index.sync_logs(log)
    assert len(index.list_skill_hashes()) == 5
    miner.mine_until(head)
    index.sync_logs(log)
    assert index.list_skill_hashes() == [make_skill_hash(0), make_skill_hash(1)]


def test_follower_stores_head_block_event_once(shared_devnet, miner, index, log):
    miner.mine_block(build_stamp_transaction(shared_devnet, 1))
    for _ in range(2):
        index.sync_logs(log)
        index.reset_followers()
    miner.mine_block()
    index.sync_logs(log)
    assert index.list_skill_hashes() == [make_skill_hash(1)]


def test_follower_stores_maximum_log_index(shared_devnet, miner, index, rpc, log):
    miner.mine_block(build_stamp_transaction(shared_devnet, 1))
    rpc.add_rule(
        "eth_getLogs", rewrite_result(lambda logs: [e | {"logIndex": "0xffffffff"} for e in logs])
    )
    index.sync_logs(log)
    assert index.execute_sql(
        "SELECT log_index FROM records WHERE skill = %s", make_skill_hash(1)
    ) == [(2**32 - 1,)]


def test_follower_recovers_from_kill_during_batch(shared_devnet, miner, index, rpc, log):
    index.sync_logs(log)
    before = index.dump_tables()
    mine_stamps(shared_devnet, miner, range(6))
    # The checkpoint is written last, so the node waits here with its rows already written.
    blocked_query = (
        "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'checkpoints'::regclass"
    )
    with index.engine.begin() as other:
        other.exec_driver_sql("LOCK checkpoints IN SHARE MODE")
        names = shared_devnet.settings.pop("names")
        try:
            with shared_devnet.start_node(index.url, wait=False) as node:
                wait_until(lambda: index.execute_sql(blocked_query))
                os.kill(node.process.pid, signal.SIGKILL)
        finally:
            shared_devnet.configure(names=names)
    assert index.dump_tables() == before
    with index.run_follower(log):
        wait_until(lambda: index.is_synced(shared_devnet.chain))
    assert index.list_skill_hashes() == [make_skill_hash(n) for n in range(6)]
    index.assert_event_locations(shared_devnet.chain, log)


def test_follower_indexes_name_with_nul_or_invalid_utf8(shared_devnet, miner, ens_miner, index):
    names = [b"a\0b", b"\xff\xfe\xc3(", b"plain"]
    for n, name in enumerate(names):
        call = build_transaction(
            shared_devnet.registrar, shared_devnet.auditors[0], "register", make_skill_hash(n), ""
        )
        arguments = encode(["bytes32", "bytes"], [make_skill_hash(n), name])
        ens_miner.mine_block(call | {"data": call["data"][:10] + arguments.hex()})
        miner.mine_block(build_stamp_transaction(shared_devnet, n))
    with shared_devnet.start_node(index.url) as node:
        wait_until(lambda: index.is_synced(shared_devnet.ens_chain, "names"))
        skill_names = [
            node.get_json(f"/v1/names/{make_skill_hash(n).hex()[:8]}")["skillName"]
            for n in range(3)
        ]
    assert skill_names == ["a\0b", "\ufffd\ufffd\ufffd(", "plain"]
    assert [name for (name,) in index.execute_sql("SELECT name FROM names ORDER BY seq")][
        -3:
    ] == names


def test_reorg_of_stamp_keeps_skill_name(shared_devnet, miner, ens_miner, index):
    skill = make_skill_hash(1)
    miner.mine_block(build_stamp_transaction(shared_devnet, 1))
    ens_miner.mine_block(
        build_transaction(
            shared_devnet.registrar, shared_devnet.auditors[0], "register", skill, "plain"
        )
    )
    miner.roll_back_blocks(1)
    miner.mine_block()
    with shared_devnet.start_node(index.url) as node:
        wait_until(lambda: index.is_synced(shared_devnet.ens_chain, "names"))
        _, response = node.send_request("/v1/verify", {"skillHash": skill.hex()})
    assert response["status"] == "unknown"
    assert response["ensSubname"] == f"{skill.hex()[:8]}.{shared_devnet.config.parent}"


def test_standby_follower_takes_over_from_leader(shared_devnet, miner, index, rpc, log):
    with ExitStack() as leader_stack:
        first = leader_stack.enter_context(index.run_follower(get_unproxied_logs(shared_devnet)[0]))
        wait_until(lambda: first.is_leader)
        with index.run_follower(log) as second:
            miner.mine_block(build_stamp_transaction(shared_devnet, 1))
            wait_until(lambda: index.is_synced(shared_devnet.chain))
            time.sleep(0.2)
            assert not second.is_leader and not rpc.requests
            leader_stack.close()
            miner.mine_block(build_stamp_transaction(shared_devnet, 2))
            wait_until(lambda: index.is_synced(shared_devnet.chain))
            assert second.is_leader
    assert index.list_skill_hashes() == [make_skill_hash(1), make_skill_hash(2)]


def test_subscription_wakes_follower_before_poll(shared_devnet, miner, index):
    urls = [shared_devnet.chain.url, shared_devnet.chain.url.replace("http", "ws")]
    shared_devnet.configure(registry={"rpc_urls": urls}, node={"poll_ms": 600_000})
    with shared_devnet.start_node(index.url):
        for n in range(3):
            miner.mine_block(build_stamp_transaction(shared_devnet, n))
            wait_until(lambda: index.is_synced(shared_devnet.chain))
    assert len(index.list_skill_hashes()) == 3


def test_follower_polls_when_websocket_is_rejected(
    shared_devnet, miner, index, rpc, log, monkeypatch
):
    # With these intervals above the test's timeout, only the normal poll can find a block.
    monkeypatch.setattr("skillauditor_indexer.subscription.SUBSCRIBED_POLL_SECONDS", 600)
    monkeypatch.setattr("skillauditor_indexer.subscription.RECONNECT_DELAY_SECONDS", 600)
    rpc.add_rule(lambda request: not request.call, respond_with(b"", 404))
    with index.run_follower(log._replace(rpc_urls=(rpc.url.replace("http", "ws"), rpc.url))):
        for n in range(2):
            miner.mine_block(build_stamp_transaction(shared_devnet, n))
            wait_until(lambda: index.is_synced(shared_devnet.chain))
    assert rpc.get_requests("/")


@pytest.mark.parametrize(
    "corrupting_sql",
    [
        "UPDATE records SET code = 0 WHERE seq = 4",
        "UPDATE records SET score = 999 WHERE seq = 4",
        "DELETE FROM records WHERE seq = 4",
        "INSERT INTO records SELECT 99, skill, report, kind, code, score, revision, time, auditor, "
        "block, log_index, tx_hash FROM records WHERE seq = 4",
    ],
    ids=["changed", "impossible", "deleted", "added"],
)
def test_integrity_check_repairs_corrupt_row(
    shared_devnet, miner, index, log, monkeypatch, corrupting_sql
):
    monkeypatch.setattr(scheduler, "INTEGRITY_CHECK_SCHEDULE_SECONDS", (0.05, 0.05))
    mine_stamps(shared_devnet, miner, range(3))
    job_scheduler = scheduler.JobScheduler(index.engine, shared_devnet.config)
    with index.run_follower(log) as follower:
        job_scheduler.start([follower])
        try:
            wait_until(lambda: index.is_synced(shared_devnet.chain))
            intact_tables = index.dump_tables()
            assert scheduler.is_stored_log_intact(index.engine, log) and not index.execute_sql(
                "SELECT * FROM cuts"
            )
            index.execute_sql(corrupting_sql)
            wait_until(
                lambda: (
                    index.execute_sql("SELECT * FROM cuts") and index.dump_tables() == intact_tables
                )
            )
        finally:
            job_scheduler.stop()
