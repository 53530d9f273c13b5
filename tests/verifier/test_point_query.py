"""A revocation reaches a connected verifier whose mirror cannot catch up."""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from skillauditor import Verifier, read_skill
from skillauditor.errors import MirrorError
from skillauditor.mirror.database import get_mirror_path
from skillauditor_guard.scan.evaluator import SkillEvaluator
from support.mirrors import (
    HOUR,
    advance_clock,
    disconnect_registry,
    get_mirror_status,
    get_status,
    is_entry_query,
    mine_blocks,
    stamp_random_hash,
    sync_as_of,
)
from support.providers import BlockNumberScaler
from support.proxy import Proxy, delay_response, drop_connection, respond_with, respond_with_error
from support.skills import write_skill


def is_unfiltered_log_query(request):
    return request.name == "eth_getLogs" and "topics" not in request.params[0]


def was_disclosed(skill, proxy):
    return skill.hex() in str([request.params for request in proxy.requests])


@pytest.fixture
def scaled_chain(devnet, rpc, monkeypatch):
    """Return a chain with 100 blocks for each real one, whose mirror is an hour old."""
    chain = BlockNumberScaler(rpc, 100)
    chain.skills = stamp_random_hash(devnet), stamp_random_hash(devnet)
    devnet.sync_mirror()
    advance_clock(monkeypatch, HOUR)
    devnet.chain.call_rpc("evm_increaseTime", HOUR)
    mine_blocks(devnet, 90)
    devnet.revoke_skill(chain.skills[1], "malicious")
    return chain


@pytest.mark.parametrize(("new_count", "expected"), [(1, "verified"), (2, "stale")])
def test_verify_finds_revocation_behind_range_limit(devnet, rpc, scaled_chain, new_count, expected):
    """With three unread records, an auditor may have been admitted and burned."""
    safe, revoked = scaled_chain.skills
    for _ in range(new_count):
        stamp_random_hash(devnet)
    oldest_state = devnet.web3.eth.block_number * scaled_chain.factor - 64
    scaled_chain.limit_ranges(rpc, oldest_state=oldest_state, latency=0.25)
    verifier = Verifier()
    statuses = [verifier.verify_hash(skill.hex()).status for skill in (revoked, safe)]
    assert statuses == ["revoked", expected]
    assert was_disclosed(revoked, rpc)


def test_sync_skips_empty_ranges_if_endpoint_has_old_state(devnet, rpc, scaled_chain, monkeypatch):
    monkeypatch.setattr("skillauditor.chain.log_fetcher.SEARCH_TIMEOUT_SECONDS", 30)
    mine_blocks(devnet, 20)
    new = stamp_random_hash(devnet)
    rpc.requests.clear()
    scaled_chain.limit_ranges(rpc)
    devnet.sync_mirror()
    statuses = [get_mirror_status(devnet, skill) for skill in (*scaled_chain.skills, new)]
    assert statuses == ["verified", "revoked", "verified"]
    assert len(rpc.get_requests("eth_getLogs")) < 10


def test_refresh_with_progress_starts_no_back_off(devnet, rpc):
    skill = stamp_random_hash(devnet)
    sync_as_of(devnet, rpc, HOUR)
    stamp_random_hash(devnet)
    mine_blocks(devnet, 30)
    devnet.revoke_skill(skill)
    rpc.add_rule("eth_getLogs", delay_response(60))
    rpc.add_rule("eth_getLogs", delay_response(0), times=1)
    rpc.add_rule("eth_getLogs", respond_with_error("max block range 10"), times=1)
    assert get_status(skill) == "revoked"
    assert not Path(devnet.config.state_directory, "refresh.failed").exists()


def test_verify_counts_refusal_from_one_of_two_endpoints(devnet, rpc, stack, skills):
    safe, revoked = skills
    new = stamp_random_hash(devnet)
    failing = stack.enter_context(Proxy(devnet.chain.url))
    failing.add_rule("", respond_with(b"", 503))
    devnet.configure(registry={"rpc_urls": [failing.url, rpc.url]})
    assert list(map(get_status, (revoked, safe, new))) == ["revoked", "verified", "unknown"]
    failing.clear()
    assert get_status(new) == "verified"


def test_verify_finds_revocation_behind_slow_endpoint(rpc, skills):
    rpc.add_rule("", delay_response(1.1))
    assert get_status(skills[1]) == "revoked"


def test_verify_is_stale_if_head_moved_and_point_query_fails(rpc, skills):
    rpc.add_rule("eth_getLogs", respond_with_error())
    rpc.add_rule(is_entry_query, respond_with_error())
    assert list(map(get_status, skills)) == ["stale", "stale"]
    assert "could not be read" in Verifier().verify_hash(skills[0].hex()).reason


def test_verify_makes_point_query_during_refresh_back_off(devnet, rpc, skills):
    safe, revoked = skills
    rpc.add_rule("eth_getLogs", respond_with_error())
    assert get_status(safe) == "verified"
    assert Path(devnet.config.state_directory, "refresh.failed").exists()
    assert get_status(revoked) == "revoked"


def test_verify_ignores_back_off_of_process_with_other_routes(devnet, rpc, skills):
    disconnect_registry(devnet)
    assert get_status(skills[1]) == "verified"
    devnet.configure(registry={"rpc_urls": [rpc.url]})
    assert get_status(skills[1]) == "revoked"


def test_query_cache_keeps_refusal_until_mirror_passes_it(devnet, rpc):
    safe, revoked = stamp_random_hash(devnet), stamp_random_hash(devnet)
    sync_as_of(devnet, rpc, 100)
    devnet.revoke_skill(revoked, "malicious")
    rpc.add_rule("eth_getLogs", respond_with_error())
    assert [get_status(skill, max_age=90) for skill in (safe, revoked)] == ["verified", "revoked"]
    rpc.clear()
    assert get_status(safe, max_age=90) == "verified"
    # With the default max_age the mirror is fresh, and it lacks the revocation.
    assert (get_status(revoked), get_status(revoked, offline=True)) == ("revoked", "revoked")
    assert not rpc.requests
    devnet.stamp_skill(revoked)
    devnet.sync_mirror()
    assert get_status(revoked) == "verified"
    assert not os.listdir(Path(devnet.config.state_directory, "point-queries"))


def test_verify_without_mirror_makes_point_query(devnet, rpc, skill):
    safe, revoked = stamp_random_hash(devnet), stamp_random_hash(devnet)
    devnet.revoke_skill(revoked)
    rpc.add_rule(is_unfiltered_log_query, respond_with_error())
    assert (get_status(safe), get_status(revoked)) == ("verified", "revoked")
    assert Verifier().verify(skill).status == "unknown"
    rpc.add_rule("eth_getLogs", respond_with_error())
    assert get_status(stamp_random_hash(devnet)) == "stale"


@pytest.mark.parametrize("was_revoked", [False, True])
def test_point_query_after_fork_lifts_no_refusal_and_keeps_no_stamp(devnet, rpc, was_revoked):
    skill = stamp_random_hash(devnet) if was_revoked else secrets.token_bytes(32)
    snapshot = devnet.chain.call_rpc("evm_snapshot")
    (devnet.revoke_skill if was_revoked else devnet.stamp_skill)(skill)
    sync_as_of(devnet, rpc, HOUR)
    devnet.chain.call_rpc("evm_revert", snapshot)
    stamp_random_hash(devnet)
    rpc.add_rule(is_unfiltered_log_query, respond_with_error())
    assert get_status(skill) == ("revoked" if was_revoked else "unknown")


def test_point_query_approves_nothing_after_its_block_is_replaced(devnet, rpc):
    first_skill, second_skill = stamp_random_hash(devnet), secrets.token_bytes(32)
    sync_as_of(devnet, rpc, HOUR)
    snapshot = devnet.chain.call_rpc("evm_snapshot")
    stamp_random_hash(devnet)
    rpc.add_rule("eth_getLogs", respond_with_error())
    verifier = Verifier()
    assert verifier.verify_hash(first_skill.hex())
    devnet.chain.call_rpc("evm_revert", snapshot)
    devnet.stamp_skill(second_skill)
    assert not verifier.verify_hash(second_skill.hex())


def test_run_refuses_skill_that_point_query_finds_revoked(devnet, rpc, skill, command):
    skill_hash = read_skill(skill).identity
    devnet.stamp_skill(skill_hash)
    sync_as_of(devnet, rpc, HOUR)
    devnet.revoke_skill(skill_hash, "malicious")
    rpc.add_rule("eth_getLogs", respond_with_error())
    exit_code, output, error = command("run", skill, "--", "echo", "started")
    assert (exit_code, output) == (1, "") and "revoked as malicious" in error


def admit_auditor(devnet):
    """Admit a new auditor, and return its index."""
    address = devnet.web3.to_checksum_address(secrets.token_bytes(20))
    devnet.chain.call_rpc("anvil_impersonateAccount", address)
    devnet.chain.call_rpc("anvil_setBalance", address, hex(10**20))
    devnet.send_transaction(
        devnet.registry.functions.admitAuditor(address), devnet.deployment.owner
    )
    devnet.auditors = [*devnet.auditors, address]
    return len(devnet.auditors) - 1


@pytest.mark.parametrize("live", [False, True], ids=["fallback", "live"])
@pytest.mark.parametrize("mirror", ["none", "before admission", "before refusal", "before burn"])
def test_point_query_retains_refusal_of_burned_auditor(devnet, rpc, live, mirror):
    def sync_if(stage):
        if mirror == stage:
            sync_as_of(devnet, rpc, HOUR)

    revoked, lifted, restamped, safe = (stamp_random_hash(devnet) for _ in range(4))
    sync_if("before admission")
    auditor = admit_auditor(devnet)
    sync_if("before refusal")
    for skill in (revoked, lifted, restamped):
        devnet.revoke_skill(skill, "malicious", auditor_index=auditor)
    devnet.stamp_skill(lifted, auditor_index=auditor)
    sync_if("before burn")
    burn_time = devnet.web3.eth.get_block(devnet.burn_auditor(auditor)["blockNumber"])["timestamp"]
    devnet.chain.call_rpc("evm_setNextBlockTimestamp", burn_time + 1)
    devnet.stamp_skill(restamped)
    stamp_random_hash(devnet)

    rpc.add_rule("eth_getLogs", respond_with_error())
    verifier = Verifier(live=live)
    assert not any(verifier.verify_hash(skill.hex()) for skill in (revoked, lifted))
    for path in Path(devnet.config.state_directory).glob("point-queries/*"):
        path.unlink()

    rpc.clear()
    rpc.add_rule(is_unfiltered_log_query, respond_with_error())
    verifier = Verifier(live=live)
    results = [verifier.verify_hash(skill.hex()) for skill in (revoked, lifted, restamped, safe)]
    assert [result.status for result in results] == ["revoked", "revoked", "verified", "verified"]


@pytest.mark.parametrize("live", [False, True], ids=["fallback", "live"])
def test_point_query_does_not_approve_if_logs_are_pruned(devnet, rpc, live):
    skill, auditor = stamp_random_hash(devnet), admit_auditor(devnet)
    devnet.revoke_skill(skill, "malicious", auditor_index=auditor)
    devnet.burn_auditor(auditor)
    rpc.add_rule("eth_getLogs", respond_with(b'{"jsonrpc": "2.0", "id": 1, "result": []}'))
    if live:
        assert get_status(skill, live=True) == "stale"
    else:
        with pytest.raises(MirrorError, match="omitted record 0"):
            get_status(skill)


@pytest.mark.parametrize("has_logs", [True, False])
def test_scan_shares_one_round_between_skills(devnet, rpc, stack, tmp_path, has_logs):
    paths = [
        write_skill(tmp_path / f"s{index}", {"SKILL.md": f"---\nname: s{index}\n---\n"})
        for index in range(12)
    ]
    hashes = [bytes.fromhex(read_skill(path).identity[2:]) for path in paths]
    for skill in hashes:
        devnet.stamp_skill(skill)
    sync_as_of(devnet, rpc, HOUR)
    for skill in hashes[::6]:
        devnet.revoke_skill(skill)
    failing = stack.enter_context(Proxy(devnet.chain.url))
    failing.add_rule("", drop_connection())
    devnet.configure(registry={"rpc_urls": [rpc.url, failing.url]})
    if not has_logs:
        rpc.add_rule("eth_getLogs", respond_with_error())
    evaluator = SkillEvaluator(Verifier(), str(tmp_path))
    statuses = [evaluator.evaluate_skill(str(path)).status for path in paths]
    assert statuses == ["revoked", *["verified"] * 5] * 2
    assert len(rpc.get_requests("eth_chainId")) <= 2
    assert was_disclosed(hashes[-1], rpc) != has_logs


def test_verify_stops_point_queries_after_timeout(devnet, rpc, skills):
    rpc.add_rule("eth_getLogs", respond_with_error())
    verifier = Verifier()
    assert verifier.verify_hash(skills[0].hex())
    rpc.clear()
    rpc.add_rule("", delay_response(60))
    hashes = [secrets.token_bytes(32) for _ in range(20)]
    for skill in hashes:
        verifier.verify_hash(skill.hex())
    assert sum(was_disclosed(skill, rpc) for skill in hashes) == 1
    assert verifier.verify_hash(skills[1].hex()).status == "stale"


def run_script(script, *arguments):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, *arguments]
    return json.loads(subprocess.check_output(command, timeout=120))


SLOW_IMPORTS = """
import json, sys, time
from skillauditor import Verifier

class SlowFinder:
    def find_spec(self, name, path, target=None):
        time.sleep(3 if name in ("aiohttp", "filelock") else 0)

sys.meta_path.insert(0, SlowFinder())
print(json.dumps(Verifier().verify_hash(sys.argv[1]).status))
"""


def test_verify_excludes_import_time_from_deadline(skills):
    assert run_script(SLOW_IMPORTS, skills[1].hex()) == "revoked"


LIGHT_INSTALL = """
import json, sys
sys.modules.update(dict.fromkeys(["eth_abi", "eth_utils", "web3", "ens", "ipfshttpclient"]))
from skillauditor import SkillAuditorError, Verifier
from skillauditor.reports.store import IpfsReportStore

output = [Verifier(live=live).verify_hash(sys.argv[1]).status for live in (False, True)]
for call in (Verifier(live=True).resolve, IpfsReportStore("/ip4/127.0.0.1/tcp/1").get):
    try:
        call("pdf.alice.eth")
    except SkillAuditorError as error:
        output.append("install the full skillauditor distribution" in str(error))
print(json.dumps(output))
"""


def test_point_query_needs_only_the_light_install(rpc, skills):
    rpc.add_rule("eth_getLogs", respond_with_error())
    assert run_script(LIGHT_INSTALL, skills[1].hex()) == ["revoked", "revoked", True, True]


FORKING = """
import json, os, signal, sys, threading, time
from skillauditor import Verifier

verifier, skill, lock_path = Verifier(), sys.argv[1], sys.argv[2]

def fork_and_verify():
    if not (pid := os.fork()):
        signal.alarm(30)
        os._exit(verifier.verify_hash(skill).status != "revoked")
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
"""
FORK_DURING_REFRESH = """
threading.Thread(target=verifier.verify_hash, args=("11" * 32,), daemon=True).start()
for _ in range(6000):
    if os.path.exists(lock_path):
        break
    time.sleep(0.005)
print(json.dumps([fork_and_verify()]))
"""
FORK_DURING_IMPORT = """
class SlowFinder:
    def find_spec(self, name, path, target=None):
        if name == "aiohttp":
            is_importing.set()
            time.sleep(1)

is_importing = threading.Event()
sys.meta_path.insert(0, SlowFinder())
threading.Thread(target=verifier.verify_hash, args=("11" * 32,), daemon=True).start()
is_importing.wait(30)
print(json.dumps([fork_and_verify()]))
"""
FORK_DURING_READS = """
def verify_repeatedly():
    for _ in range(1_000_000):
        verifier.verify_hash(skill)

verifier.sync()
for _ in range(3):
    threading.Thread(target=verify_repeatedly, daemon=True).start()
for count in range(100):
    if exit_code := fork_and_verify():
        break
print(json.dumps([count, exit_code]), flush=True)
os._exit(0)
"""


def test_verify_in_child_forked_during_refresh(devnet, rpc, skills):
    lock_path = Path(get_mirror_path(devnet.config) + ".lock")
    lock_path.unlink(missing_ok=True)
    rpc.add_rule("eth_getLogs", delay_response(60), times=1)
    assert run_script(FORKING + FORK_DURING_REFRESH, skills[1].hex(), lock_path) == [0]


def test_verify_in_child_forked_during_import(skills):
    assert run_script(FORKING + FORK_DURING_IMPORT, skills[1].hex(), "") == [0]


def test_verify_in_child_forked_while_threads_verify(skills):
    assert run_script(FORKING + FORK_DURING_READS, skills[1].hex(), "") == [99, 0]


def test_sync_uses_no_proxy_for_loopback(devnet, skills, stack, monkeypatch):
    proxy = stack.enter_context(Proxy(devnet.chain.url))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy.url)
    devnet.sync_mirror()
    assert get_mirror_status(devnet, skills[1]) == "revoked" and not proxy.requests
