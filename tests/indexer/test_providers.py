"""The follower against RPC providers with range limits, rate limits, gaps and outages."""

import json

import pytest

from skillauditor.errors import InvalidResponseError, NetworkError
from skillauditor_indexer import follower
from support import tampering
from support.follower import build_stamp_transaction
from support.forks import build_transaction
from support.polling import wait_until
from support.providers import (
    RANGE_LIMITS,
    RATE_LIMITS,
    RESULT_LIMITS,
    BlockNumberScaler,
    get_range_size,
)
from support.proxy import Proxy, drop_connection, respond_with, respond_with_error, rewrite_result
from support.skills import make_skill_hash

STAMPS = [make_skill_hash(n) for n in range(12)]


@pytest.fixture
def mined_stamps(shared_devnet, miner):
    for n in range(12):
        miner.mine_block(build_stamp_transaction(shared_devnet, n))


@pytest.fixture
def second_proxy(shared_devnet):
    with Proxy(shared_devnet.chain.url) as proxy:
        yield proxy


def add_endpoint(log, second_proxy):
    return log._replace(rpc_urls=(*log.rpc_urls, second_proxy.url))


@pytest.mark.parametrize("provider", RANGE_LIMITS)
def test_follower_learns_block_range_limit(mined_stamps, index, rpc, log, provider):
    limit, error_rule = RANGE_LIMITS[provider]
    chain = BlockNumberScaler(rpc, limit)
    rpc.add_rule(
        lambda request: request.name == "eth_getLogs" and get_range_size(request) > limit,
        error_rule,
    )
    index.sync_logs(log)
    assert index.list_skill_hashes() == STAMPS
    range_sizes = [get_range_size(request) for request in rpc.get_requests("eth_getLogs")]
    # Ankr alone does not say what its limit is.
    assert (
        1
        <= len([range_size for range_size in range_sizes if range_size > limit])
        <= (5 if provider == "Ankr" else 2)
    )
    assert len(range_sizes) <= 2 * index.get_checkpoint().block // chain.factor + 5


@pytest.mark.parametrize("provider", RESULT_LIMITS)
def test_follower_uses_range_suggested_by_result_limit(mined_stamps, index, rpc, log, provider):
    """A few blocks stand for the thousands of results that the message speaks of."""
    rpc.add_rule(
        lambda request: request.name == "eth_getLogs" and get_range_size(request) > 5,
        RESULT_LIMITS[provider](5),
    )
    index.sync_logs(log)
    assert index.list_skill_hashes() == STAMPS
    rejected_size, *range_sizes = [
        get_range_size(request) for request in rpc.get_requests("eth_getLogs")
    ]
    assert rejected_size > 12 and range_sizes[0] == max(range_sizes) == 5


@pytest.mark.parametrize("provider", RATE_LIMITS)
def test_follower_keeps_range_after_rate_limit(mined_stamps, index, rpc, log, provider):
    rpc.add_rule("eth_getLogs", RATE_LIMITS[provider], times=2)
    rpc.add_rule("eth_call", RATE_LIMITS[provider], times=1)
    index.sync_logs(log)
    assert index.list_skill_hashes() == STAMPS
    first, retry, last = rpc.get_requests("eth_getLogs")
    assert first.params == retry.params == last.params
    assert min(retry.time - first.time, last.time - retry.time) >= 0.1


def test_follower_avoids_batches_and_historical_state(
    shared_devnet, miner, mined_stamps, index, rpc, log
):
    miner.mine_until(200)
    index.sync_logs(log)
    assert index.list_skill_hashes() == STAMPS
    assert all(isinstance(json.loads(request.body), dict) for request in rpc.requests)
    assert [request.params[1] for request in rpc.get_requests("eth_call")] == [hex(200)]


@pytest.mark.parametrize(
    "rule",
    [respond_with_error("finalized block not found"), rewrite_result(lambda _: None)],
    ids=["error", "null"],
)
def test_follower_works_without_finalized_block(
    shared_devnet, miner, mined_stamps, index, rpc, log, rule
):
    rpc.add_rule(lambda request: request.params[:1] == ["finalized"], rule)
    index.sync_logs(log)
    miner.reorg_one_block_later(3)
    index.sync_logs(log)
    assert index.get_checkpoint().final_block == 0
    index.assert_event_locations(shared_devnet.chain, log)


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_follower_resumes_backfill_after_outage(miner, mined_stamps, index, rpc, log, restarts):
    miner.mine_until(miner.head + 10)
    limit, error_rule = RANGE_LIMITS["Base"]
    BlockNumberScaler(rpc, limit)
    rpc.add_rule(
        lambda request: request.name == "eth_getLogs" and get_range_size(request) > limit,
        error_rule,
    )
    outage = [True]

    def get_from_block(request):
        return int(request.params[0]["fromBlock"], 16) if request.name == "eth_getLogs" else 0

    rpc.add_rule(lambda request: outage and get_from_block(request) > 10 * limit, drop_connection())
    with pytest.raises(NetworkError):
        index.sync_logs(log)
    assert index.get_checkpoint() is None
    outage.clear()
    request_count = len(rpc.get_requests("eth_getLogs"))
    if restarts:
        index.reset_followers()
    index.sync_logs(log)
    assert index.list_skill_hashes() == STAMPS
    assert min(map(get_from_block, rpc.get_requests("eth_getLogs")[request_count:])) > 8 * limit


@pytest.mark.parametrize(
    "tamper",
    [
        lambda logs: logs[:4] + logs[5:] if len(logs) > 9 else [],
        lambda logs: [],
        tampering.forge_last_event,
    ],
    ids=["a hole", "nothing", "a forgery"],
)
def test_follower_fills_gap_from_second_endpoint(
    shared_devnet, mined_stamps, index, rpc, second_proxy, log, tamper
):
    rpc.add_rule("eth_getLogs", rewrite_result(tamper))
    index.sync_logs(add_endpoint(log, second_proxy))
    assert index.list_skill_hashes() == STAMPS
    assert second_proxy.get_requests("eth_getLogs")
    index.assert_event_locations(shared_devnet.chain, log)


@pytest.mark.parametrize(
    ("match", "fault"),
    [
        ("", drop_connection()),
        ("", respond_with(b"<html>Bad Gateway</html>", 502)),
        ("eth_chainId", rewrite_result(lambda _: "0x1")),
        ("eth_call", respond_with_error("missing trie node")),
    ],
    ids=["down", "a gateway's page", "another chain", "no state"],
)
def test_follower_fails_over_and_back(
    shared_devnet, miner, mined_stamps, index, rpc, second_proxy, log, match, fault
):
    rpc.add_rule(match, fault)
    with index.run_follower(add_endpoint(log, second_proxy)):
        wait_until(lambda: index.is_synced(shared_devnet.chain))
        rpc.clear()
        second_proxy.add_rule("", drop_connection())
        miner.mine_block(build_stamp_transaction(shared_devnet, 12))
        wait_until(lambda: index.is_synced(shared_devnet.chain))
    assert index.list_skill_hashes() == [*STAMPS, make_skill_hash(12)]


def test_follower_fails_over_from_stalled_endpoint(
    shared_devnet, miner, index, rpc, second_proxy, log, monkeypatch
):
    monkeypatch.setattr(follower, "STALL_TIMEOUT_SECONDS", 0.3)
    tampering.freeze_latest_block(rpc, miner.head)
    miner.mine_block(build_stamp_transaction(shared_devnet, 1))
    with index.run_follower(add_endpoint(log, second_proxy)):
        wait_until(lambda: index.is_synced(shared_devnet.chain))
    assert index.list_skill_hashes() == [make_skill_hash(1)]


def test_node_serves_nothing_after_gap(shared_devnet, miner, index, rpc, log):
    miner.mine_block(build_stamp_transaction(shared_devnet, 1))
    shared_devnet.configure(registry={"rpc_urls": [rpc.url]})
    with shared_devnet.start_node(index.url) as node:
        verified_block = miner.head
        rpc.add_rule(
            "eth_getLogs",
            rewrite_result(
                lambda logs: [e for e in logs if make_skill_hash(1).hex() not in e["topics"][1]]
            ),
        )
        revocation = build_transaction(
            shared_devnet.registry, shared_devnet.auditors[0], "revoke", make_skill_hash(1), 2
        )
        miner.mine_block(
            build_stamp_transaction(shared_devnet, 2),
            revocation,
            build_stamp_transaction(shared_devnet, 3),
        )
        wait_until(lambda: "omitted record 5" in node.log_path.read_text())
        assert node.send_request(f"/v1/skills/{make_skill_hash(3).hex()}")[0] == 404
        page = node.get_json("/v1/skills")
        assert (page["total"], page["asOf"]["block"]) == (1, verified_block)
        assert node.get_json("/v1/log")["size"] == 4
        rpc.clear()
        wait_until(lambda: node.get_json("/v1/skills")["total"] == 3)
        assert node.get_json(f"/v1/skills/{make_skill_hash(1).hex()}")["status"] == "revoked"


def test_follower_never_stores_forged_record(mined_stamps, index, rpc, log):
    rpc.add_rule("eth_getLogs", rewrite_result(tampering.forge_last_event))
    with pytest.raises(InvalidResponseError, match="do not hash"):
        index.sync_logs(log)
    assert not any(index.dump_tables().values())
