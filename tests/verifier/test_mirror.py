"""Syncing the mirror from honest sources, with forks, kills and concurrent access."""

import base64
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from skillauditor import Verifier
from skillauditor.errors import NetworkError
from skillauditor.mirror.database import get_mirror_path
from skillauditor_deploy.local import loopback
from support.mirrors import COMMAND, get_mirror_status, mine_blocks, stamp_random_hash
from support.polling import wait_until
from support.proxy import (
    Proxy,
    drop_connection,
    hang_connection,
    respond_with_error,
    rewrite_result,
)


def get_block_range(request):
    return [int(request.params[0][end], 16) for end in ("fromBlock", "toBlock")]


def limit_range_to_one_block(rpc):
    def is_multi_block(request):
        return request.name == "eth_getLogs" and len(set(get_block_range(request))) > 1

    rpc.add_rule(is_multi_block, respond_with_error("max block range 1"))


def match_from_block(block):
    return lambda request: (
        request.name == "eth_getLogs" and get_block_range(request) >= [block, block]
    )


def test_sync_requests_only_new_blocks(devnet, rpc):
    skill, other = stamp_random_hash(devnet), stamp_random_hash(devnet)
    devnet.register_name(skill, "tidy-table")
    rpc.add_rule("eth_getLogs", respond_with_error("rate limit", status=429), times=1)
    assert devnet.sync_mirror().warnings == ()
    assert Verifier(offline=True).verify_name(f"{skill.hex()[:8]}.skills.skillauditor.eth")
    rpc.clear()
    block = devnet.revoke_skill(skill)["blockNumber"]
    devnet.sync_mirror()
    assert [get_block_range(request) for request in rpc.get_requests("eth_getLogs")] == [
        [block, block]
    ]
    assert (get_mirror_status(devnet, skill), get_mirror_status(devnet, other)) == (
        "revoked",
        "verified",
    )
    devnet.burn_auditor(0)
    devnet.sync_mirror()
    assert get_mirror_status(devnet, other) == "unknown"


def test_sync_completes_lagging_feed_from_rpc(devnet, node, rpc, stack, monkeypatch):
    monkeypatch.setattr("skillauditor.chain.feed.MAX_PAGE_RECORDS", 2)
    feed = stack.enter_context(Proxy(node.url))
    devnet.configure(node={"url": feed.url})
    skill = stamp_random_hash(devnet)
    size = devnet.registry.functions.logHead().call()[0]
    wait_until(lambda: node.get_json("/v1/log?log=registry&start=0&limit=1").get("size") == size)
    devnet.sync_mirror()
    assert get_mirror_status(devnet, skill) == "verified"
    assert not rpc.get_requests("eth_getLogs")

    def truncate_page(page):
        records = base64.b64decode(page["records"])[: (size - page["start"]) * 96]
        return {
            **page,
            "records": base64.b64encode(records).decode(),
            "block": node_block,
            "size": size,
        }

    node_block = devnet.web3.eth.block_number
    feed.add_rule(lambda request: "log=registry" in request.path, rewrite_result(truncate_page))
    devnet.revoke_skill(skill)
    devnet.sync_mirror(reset=True)
    assert get_mirror_status(devnet, skill) == "revoked"
    assert (
        min(get_block_range(request)[0] for request in rpc.get_requests("eth_getLogs"))
        == node_block
    )


@pytest.mark.parametrize("replacements", [0, 1, 2])
def test_sync_replays_fork_above_finalized_block(devnet, replacements):
    finalized_skill = stamp_random_hash(devnet)
    mine_blocks(devnet, 70, 1)
    snapshot = devnet.chain.call_rpc("evm_snapshot")
    reverted_skill = stamp_random_hash(devnet)
    assert devnet.sync_mirror().registry.final_block > 0
    devnet.chain.call_rpc("evm_revert", snapshot)
    mine_blocks(devnet, 10, 1)
    new = [stamp_random_hash(devnet) for _ in range(replacements)]
    devnet.sync_mirror()
    assert get_mirror_status(devnet, reverted_skill) == "unknown"
    assert {get_mirror_status(devnet, skill) for skill in [finalized_skill, *new]} == {"verified"}


@pytest.mark.parametrize("replacements", [0, 2])
def test_sync_stops_at_fork_below_finalized_block(devnet, cli, replacements):
    skill = stamp_random_hash(devnet)
    snapshot = devnet.chain.call_rpc("evm_snapshot")
    devnet.revoke_skill(skill)
    mine_blocks(devnet, 70, 1)
    devnet.sync_mirror()
    devnet.chain.call_rpc("evm_revert", snapshot)
    mine_blocks(devnet, 90, 1)
    for _ in range(replacements):
        stamp_random_hash(devnet)
    for _ in range(2):
        code, _, err = cli("sync")
        assert code == 2 and "sync --reset" in err
        assert get_mirror_status(devnet, skill) == "revoked"
    assert cli("sync", "--reset").code == 0
    assert get_mirror_status(devnet, skill) == "verified"


def test_failed_reset_keeps_mirror(devnet, rpc, cli):
    skill = stamp_random_hash(devnet)
    devnet.sync_mirror()
    files = sorted(os.listdir(devnet.config.state_directory))
    rpc.add_rule("", drop_connection())
    assert cli("sync", "--reset").code == 2
    assert get_mirror_status(devnet, skill) == "verified"
    assert sorted(os.listdir(devnet.config.state_directory)) == files


def test_verify_by_hash_needs_no_ens(devnet, cli):
    skill = stamp_random_hash(devnet)
    devnet.configure(names={"rpc_urls": [f"http://127.0.0.1:{loopback.find_free_port()}"]})
    assert cli("verify", "--hash", skill.hex()).code == 0
    assert cli("verify", "--hash", skill.hex(), "--live").code == 0
    code, _, err = cli("sync")
    assert code == 0 and "names were not refreshed" in err
    code, _, err = cli("resolve", f"{skill.hex()[:8]}.skills.skillauditor.eth")
    assert code == 2 and "no names" in err


def test_sync_reports_progress_and_resumes(devnet, rpc):
    skills = [stamp_random_hash(devnet) for _ in range(6)]
    stop, remaining_counts = devnet.web3.eth.block_number - 1, []
    rpc.add_rule(match_from_block(stop), drop_connection())
    limit_range_to_one_block(rpc)
    with pytest.raises(NetworkError):
        devnet.sync_mirror(progress=lambda log, done, total: remaining_counts.append(total - done))
    assert (
        remaining_counts == sorted(remaining_counts, reverse=True)
        and remaining_counts[0] > remaining_counts[-1] == 2
    )
    rpc.clear()
    devnet.sync_mirror()
    assert (
        min(get_block_range(request)[0] for request in rpc.get_requests("eth_getLogs")) == stop - 1
    )
    assert {get_mirror_status(devnet, skill) for skill in skills} == {"verified"}


def test_sync_killed_while_fetching_keeps_mirror(devnet, rpc):
    old = stamp_random_hash(devnet)
    devnet.sync_mirror()
    new, _ = stamp_random_hash(devnet), stamp_random_hash(devnet)
    stop = devnet.revoke_skill(new)["blockNumber"]
    rpc.add_rule(match_from_block(stop), hang_connection())
    limit_range_to_one_block(rpc)
    with subprocess.Popen([*COMMAND, "sync"]) as child:
        try:
            wait_until(lambda: any(map(match_from_block(stop), rpc.requests)))
        finally:
            child.kill()
    # The stamp had arrived and its revocation had not.
    assert (get_mirror_status(devnet, old), get_mirror_status(devnet, new)) == (
        "verified",
        "unknown",
    )
    rpc.clear()
    devnet.sync_mirror()
    assert get_mirror_status(devnet, new) == "revoked"


KILLED_IN_COMMIT = """
import os, signal
from skillauditor import load_config
from skillauditor.mirror import store, sync

write_page = store.MirrorStore._write_page
def write_and_kill(self, page, body):
    self._database.execute("PRAGMA cache_size = 1")  # so that the half-done change reaches the file
    write_page(self, page, body)
    if page == 0:
        os.kill(os.getpid(), signal.SIGKILL)
store.MirrorStore._write_page = write_and_kill
sync.sync_logs(load_config())
"""


def test_sync_killed_while_writing_keeps_mirror(devnet):
    old = stamp_random_hash(devnet)
    devnet.sync_mirror()
    new = [stamp_random_hash(devnet) for _ in range(8)]
    devnet.revoke_skill(new[0])
    assert subprocess.run([COMMAND[0], "-c", KILLED_IN_COMMIT], timeout=60).returncode == -9
    assert Path(get_mirror_path(devnet.config) + "-journal").stat().st_size
    assert (get_mirror_status(devnet, old), get_mirror_status(devnet, new[0])) == (
        "verified",
        "unknown",
    )
    devnet.sync_mirror()
    assert (get_mirror_status(devnet, new[0]), get_mirror_status(devnet, new[1])) == (
        "revoked",
        "verified",
    )


def test_sync_and_verify_run_concurrently(devnet):
    safe, revoked = stamp_random_hash(devnet), stamp_random_hash(devnet)
    devnet.revoke_skill(revoked)
    verifier = Verifier()
    devnet.sync_mirror()
    commands = [["sync"], ["sync", "--reset"], ["verify", "--hash", safe.hex()]]
    children = [
        subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL)
        for arguments in commands
    ]

    def iterate_while_running(max_iterations):
        for number in range(max_iterations):
            if number and all(child.poll() is not None for child in children):
                return
            yield number

    def write():
        for number in iterate_while_running(50):
            skill = stamp_random_hash(devnet)
            devnet.sync_mirror(reset=number % 2 == 1)
            assert verifier.verify_hash(skill.hex())

    def read():
        for _ in iterate_while_running(100_000):
            assert verifier.verify_hash(safe.hex())
            assert verifier.verify_hash(revoked.hex()).status == "revoked"

    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(job) for job in (write, devnet.sync_mirror, read, read)]
    assert [child.wait(60) for child in children] == [0, 0, 0]
    for job in jobs:
        job.result()
