"""An endpoint that fails, lags or is slow never makes a connected verifier approve by default."""

import subprocess
import time
from pathlib import Path

import pytest

from skillauditor import Verifier, read_skill
from skillauditor.util import proxies
from skillauditor_guard.install.proxy import record_proxy
from support.mirrors import (
    COMMAND,
    HOUR,
    advance_clock,
    disconnect_registry,
    get_status,
    is_entry_query,
    mine_blocks,
    shift_block_timestamps,
    stamp_random_hash,
    sync_as_of,
)
from support.polling import wait_until
from support.providers import RATE_LIMITS, BlockNumberScaler
from support.proxy import (
    Proxy,
    delay_response,
    drop_connection,
    respond_with,
    respond_with_error,
    rewrite_result,
)
from support.skills import write_skill
from support.tampering import freeze_latest_block


def stall_at_block(proxy, block, age_seconds):
    """Make `proxy` report `block`, dated `age_seconds` earlier, as the latest. Return the hook."""
    timestamp = hex(int(time.time()) - age_seconds)
    set_timestamp = rewrite_result(lambda header: {**header, "timestamp": timestamp})

    def get_header(request):
        request.body = request.body.replace(b"latest", hex(block).encode())
        return set_timestamp(request)

    proxy.add_rule("eth_getBlockByNumber", get_header)
    return get_header


def test_verify_finds_revocation_with_slow_clock(skills, monkeypatch):
    advance_clock(monkeypatch, -400)
    assert list(map(get_status, skills)) == ["verified", "revoked"]


def test_verify_retries_head_on_lagging_backend(rpc, skills):
    rpc.add_rule("eth_call", respond_with_error("header not found"), times=8)
    assert get_status(skills[1]) == "revoked"


@pytest.mark.parametrize(
    "hook",
    [RATE_LIMITS["Alchemy"], respond_with(b"", 503), drop_connection(), delay_response(3)],
    ids=["429", "503", "dropped", "slow"],
)
def test_verify_is_stale_if_reachable_endpoint_reports_no_head(rpc, skills, hook):
    rpc.add_rule("", hook)
    assert get_status(skills[1]) == "stale"
    rpc.clear()
    assert list(map(get_status, skills)) == ["verified", "revoked"]


def test_verify_queries_again_after_stalled_backend(devnet, rpc, skills):
    stall_at_block(rpc, devnet.web3.eth.block_number - 1, HOUR - 60)
    assert "the newest block" in Verifier().verify_hash(skills[1].hex()).notes[0]
    rpc.clear()
    assert get_status(skills[1]) == "revoked"


@pytest.mark.parametrize("failure", ["offline", "stalled"])
def test_verify_remembers_that_head_has_moved(devnet, rpc, skills, failure):
    rpc.add_rule("eth_getLogs", respond_with_error())
    rpc.add_rule(is_entry_query, respond_with_error())
    assert get_status(skills[1]) == "stale"
    if failure == "offline":
        disconnect_registry(devnet)
    else:
        stall_at_block(rpc, devnet.web3.eth.block_number - 1, HOUR - 60)
    assert [get_status(skills[1]) for _ in range(2)] == ["stale", "stale"]
    devnet.configure(registry={"rpc_urls": [devnet.chain.url]})
    devnet.sync_mirror()
    assert not list(Path(devnet.config.state_directory).glob("point-queries/*"))


def test_verify_caches_refusals_of_other_skills_in_tail(rpc, skills):
    rpc.add_rule(lambda request: "finalized" in request.params, drop_connection())
    assert get_status(skills[0]) == "verified"
    assert get_status(skills[1], offline=True) == "revoked"


@pytest.mark.parametrize("reason", ["malicious", "withdrawn"])
@pytest.mark.parametrize("store", ["mirror", "cache"])
def test_live_check_keeps_revocation_if_backend_lags(devnet, rpc, store, reason):
    skill = stamp_random_hash(devnet)
    sync_as_of(devnet, rpc, HOUR)
    block = devnet.revoke_skill(skill, reason)["blockNumber"]
    if store == "cache":
        rpc.add_rule("eth_getLogs", respond_with_error())
    expected = "revoked" if reason == "malicious" else "unknown"
    assert get_status(skill) == expected
    rpc.clear()
    freeze_latest_block(rpc, block - 1)
    assert get_status(skill, live=True) == expected
    assert not rpc.get_requests("eth_getLogs")


def test_refresh_reads_each_head_once(rpc, skills):
    assert get_status(skills[1]) == "revoked"
    assert sum("latest" in request.params for request in rpc.requests) == 1


def test_verify_counts_refusal_of_faster_endpoint_if_sync_is_not_fresh(devnet, rpc, stack, skills):
    stalled = stack.enter_context(Proxy(devnet.chain.url))
    block = devnet.web3.eth.block_number - 1
    get_header = stall_at_block(stalled, block, 400)
    rpc.add_rule("eth_getBlockByNumber", shift_block_timestamps(-150))
    rpc.add_rule(lambda request: hex(block) in request.params[:1], get_header)
    devnet.configure(registry={"rpc_urls": [stalled.url, rpc.url]})
    result = Verifier().verify_hash(skills[1].hex())
    assert result.status == "revoked" and "the newest block" in result.notes[0]


def test_verify_ignores_back_off_of_other_network_namespace(skills):
    if subprocess.run(["sh", "-c", "unshare -Urn true"], timeout=60).returncode:
        pytest.skip("needs user namespaces")
    command = ["unshare", "-Urn", *COMMAND, "verify", "--hash", skills[1].hex()]
    assert subprocess.run(command, timeout=60).returncode == 0
    assert get_status(skills[1]) == "revoked"


def test_fallback_proxy_without_tls_is_only_the_recorded_one(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://user-proxy.example:3128")
    monkeypatch.setenv("no_proxy", "lan.example")
    record_proxy()
    assert proxies.get_fallback_proxies("http://rpc.example") == []
    monkeypatch.setenv(proxies.FALLBACK_VARIABLE, "http://project-proxy.example")
    assert proxies.get_fallback_proxies("http://rpc.example") == ["http://user-proxy.example:3128"]
    assert proxies.get_fallback_proxies("http://rpc.lan.example:8545") == []


@pytest.mark.parametrize("live", [False, True], ids=["first check", "live"])
def test_verify_without_mirror_resumes_scan_behind_range_limit(devnet, rpc, live):
    scaler = BlockNumberScaler(rpc, 100)
    mine_blocks(devnet, 60)
    stamp_random_hash(devnet)  # so that the recent state does not show the gap to be empty
    skill = stamp_random_hash(devnet)
    scaler.limit_ranges(rpc, oldest_state=devnet.web3.eth.block_number * 100 - 64, latency=0.05)
    assert any(get_status(skill, live=live) == "verified" for _ in range(10))
    queries = [request.params[0] for request in rpc.get_requests("eth_getLogs")]
    assert sum("topics" in query for query in queries) <= 10
    rpc.requests.clear()
    assert get_status(skill, live=live) == "verified"
    assert not rpc.get_requests("eth_getLogs")


def test_live_check_uses_node_feed_if_endpoint_has_no_logs(devnet, rpc, node):
    skill = stamp_random_hash(devnet)
    size = devnet.registry.functions.logHead().call()[0]
    wait_until(lambda: node.get_json("/v1/log?log=registry&start=0&limit=1").get("size") == size)
    devnet.configure(node={"url": node.url})
    rpc.add_rule("eth_getLogs", respond_with_error())
    assert get_status(skill, live=True) == "verified"


def test_verify_does_not_wait_for_silent_endpoint_during_back_off(devnet, rpc, stack, skills):
    slow = stack.enter_context(Proxy(devnet.chain.url))
    slow.add_rule("", respond_with(b"", 503))
    devnet.configure(registry={"rpc_urls": [rpc.url, slow.url]})
    assert get_status(skills[0]) == "verified"
    slow.clear()
    slow.add_rule("", delay_response(1.5))
    assert get_status(skills[0]) == "verified"
    assert slow.requests and not slow.get_requests("eth_call")


def test_verify_many_queries_every_skill_over_slow_endpoint(devnet, rpc, tmp_path):
    paths = [
        write_skill(tmp_path / f"s{index}", {"SKILL.md": f"---\nname: s{index}\n---\n"})
        for index in range(12)
    ]
    for path in paths:
        devnet.stamp_skill(read_skill(path).identity)
    sync_as_of(devnet, rpc, HOUR)
    devnet.revoke_skill(read_skill(paths[-1]).identity)
    rpc.add_rule("", delay_response(0.35))
    rpc.add_rule("eth_getLogs", respond_with_error())
    statuses = [result.status for result in Verifier().verify_many(paths)]
    assert statuses == [*["verified"] * 11, "revoked"]


def test_verify_without_mirror_is_unknown_if_later_point_query_fails(devnet, rpc):
    first, second = stamp_random_hash(devnet), stamp_random_hash(devnet)
    rpc.add_rule(lambda request: "finalized" in request.params, drop_connection())
    verifier = Verifier()
    assert verifier.verify_hash(first.hex())
    rpc.add_rule(is_entry_query, respond_with_error())
    result = verifier.verify_hash(second.hex())
    assert (result.status, result.as_of.time) == ("unknown", 0)
