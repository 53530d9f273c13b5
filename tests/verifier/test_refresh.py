"""When a verifier goes to the network, and what it says when that fails."""

import asyncio
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from skillauditor import Verifier
from skillauditor.mirror.sync import lock_mirror
from skillauditor_deploy.local import loopback
from support.mirrors import HOUR, disconnect_registry, stamp_random_hash, sync_as_of
from support.proxy import Proxy, hang_connection

AUDITED_MAIN = """
import json, sys
before, events = set(sys.modules), []
sys.addaudithook(lambda event, _: event.startswith("socket.") and events.append(event))
from skillauditor_cli.main import main
code = main(sys.argv[1:])
loaded = {name.split(".")[0] for name in set(sys.modules) - before}
print(json.dumps([code, events, sorted(loaded)]))
"""


def test_verify_with_fresh_mirror_uses_no_socket_or_library(devnet, rpc, skill):
    devnet.publish_skill(skill)
    sync_as_of(devnet, rpc, 240)
    output = subprocess.check_output(
        [sys.executable, "-c", AUDITED_MAIN, "verify", skill], timeout=60
    )
    code, events, modules = json.loads(output.splitlines()[-1])
    assert (code, events, rpc.requests) == (0, [], [])
    assert set(modules) - sys.stdlib_module_names == {"skillauditor", "skillauditor_cli"}


def test_verify_refreshes_old_mirror_once_for_all_threads(devnet, rpc):
    skill = stamp_random_hash(devnet)
    sync_as_of(devnet, rpc, 310)
    devnet.revoke_skill(skill)
    assert Verifier(offline=True).verify_hash(skill.hex()) and not rpc.requests
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(Verifier().verify_hash, [skill.hex()] * 8))
    assert {(result.status, result.notes) for result in results} == {("revoked", ())}
    assert len(rpc.get_requests("eth_getLogs")) == 1
    assert skill.hex() not in str([request.params for request in rpc.requests])


def test_refresh_works_inside_event_loop(devnet):
    async def verify(skill):
        return Verifier().verify_hash(skill.hex())

    assert asyncio.run(verify(stamp_random_hash(devnet)))


def test_refresh_failure_is_remembered_across_processes(devnet, rpc, stack, command):
    skill = stamp_random_hash(devnet)
    sync_as_of(devnet, rpc, HOUR)
    port = loopback.find_free_port()
    devnet.configure(registry={"rpc_urls": [f"http://127.0.0.1:{port}"]})
    result = Verifier().verify_hash(skill.hex())
    assert result and "cannot connect" in result.notes[0]

    rpc = stack.enter_context(Proxy(devnet.chain.url, port=port))
    devnet.revoke_skill(skill)
    second_result = json.loads(command("verify", "--json", "--hash", skill.hex()).out)
    assert (second_result["notes"], rpc.requests) == (list(result.notes), [])

    expired_time = time.time() - 61
    os.utime(Path(devnet.config.state_directory, "refresh.failed"), (expired_time, expired_time))
    assert Verifier().verify_hash(skill.hex()).status == "revoked"


def test_refresh_succeeds_if_names_hang(devnet, rpc, stack):
    skill = stamp_random_hash(devnet)
    sync_as_of(devnet, rpc, HOUR)
    devnet.revoke_skill(skill)
    ens = stack.enter_context(Proxy(devnet.ens_chain.url))
    ens.add_rule("", hang_connection())
    devnet.configure(names={"rpc_urls": [ens.url]})
    result = Verifier().verify_hash(skill.hex())
    assert (result.status, result.notes) == ("revoked", ())


def test_verify_does_not_wait_for_another_sync(devnet, rpc):
    skill = stamp_random_hash(devnet)
    sync_as_of(devnet, rpc, HOUR)
    with lock_mirror(devnet.config):
        result = Verifier().verify_hash(skill.hex())
    assert result and "still syncing" in result.notes[0]


def test_verify_offline_expires_approvals_and_keeps_refusals(devnet, rpc):
    safe, unsafe, revoked = (stamp_random_hash(devnet) for _ in range(3))
    devnet.stamp_skill(unsafe, "unsafe", 5)
    devnet.revoke_skill(revoked)

    def get_statuses(**options):
        verifier = Verifier(**options)
        return [verifier.verify_hash(skill.hex()).status for skill in (safe, unsafe, revoked)]

    sync_as_of(devnet, rpc, 73 * HOUR)
    disconnect_registry(devnet)
    assert get_statuses() == ["stale", "unsafe", "revoked"]
    assert get_statuses(max_age=74 * HOUR) == ["verified", "unsafe", "revoked"]
    devnet.configure(registry={"rpc_urls": [rpc.url]})
    devnet.sync_mirror()
    assert get_statuses() == ["verified", "unsafe", "revoked"]
