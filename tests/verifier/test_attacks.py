"""RPC endpoints and nodes that send false data: real Anvil and a real node, behind a proxy."""

import copy
import json
import time

import psycopg
import pytest

from skillauditor import Verifier
from skillauditor.mirror.file_list_cache import FileListCache
from skillauditor.util import http
from skillauditor_deploy.anvil import Anvil
from support.devnet import Devnet
from support.mirrors import (
    HOUR,
    advance_clock,
    get_mirror_status,
    shift_block_timestamps,
    stamp_random_hash,
    start_registry_proxy,
    sync_as_of,
)
from support.polling import wait_until
from support.proxy import (
    Proxy,
    drop_connection,
    hang_connection,
    respond_with,
    respond_with_error,
    rewrite_result,
    stream_unbounded_response,
    throttle_response,
)
from support.skills import SKILL_FILES, write_skill
from support.tampering import (
    forge_last_event,
    freeze_latest_block,
    omit_last_event,
    rewrite_feed_records,
    swap_last_events,
)

API_KEY = "made-up-0123456789abcdef"


@pytest.fixture(scope="module")
def shared_services(tmp_path_factory, postgres):
    """One pair of chains and one node: the proxies inject all faults."""
    with Anvil(31337, block_time=None) as chain, Anvil(31338, block_time=None) as ens_chain:
        devnet = Devnet(tmp_path_factory.mktemp("devnet"), chain, ens_chain)
        with devnet.start_node(create_database(postgres)) as node:
            yield devnet, node


def create_database(postgres):
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE attacks")
    return f"{postgres.url.rpartition('/')[0]}/attacks"


@pytest.fixture
def devnet(shared_services, monkeypatch):
    devnet = copy.copy(shared_services[0])
    devnet.settings = copy.deepcopy(devnet.settings)
    devnet.configure(node={"url": ""})
    monkeypatch.setenv("SKILLAUDITOR_CONFIG", str(devnet.config_path))
    return devnet


@pytest.fixture
def rpc(devnet, stack):
    return start_registry_proxy(devnet, stack, f"/v2/{API_KEY}")


@pytest.fixture
def feed(devnet, shared_services, stack):
    proxy = stack.enter_context(Proxy(shared_services[1].url))
    devnet.configure(node={"url": proxy.url})
    return proxy


@pytest.fixture
def run_failing(cli):
    """Return a function that runs a command, expects exit code 2, and returns stderr."""

    def run(*arguments):
        code, out, err = cli(*arguments)
        assert (code, out) == (2, ""), err
        assert API_KEY not in err
        return err

    return run


def wait_until_indexed(devnet, node):
    size = devnet.registry.functions.logHead().call()[0]
    wait_until(lambda: node.get_json("/v1/log?log=registry&start=0&limit=1").get("size") == size)


@pytest.fixture(params=["first sync", "later sync"])
def tamper_with_rpc(request, devnet, rpc, run_failing):
    def run_scenario(change):
        before = devnet.sync_mirror().registry if request.param == "later sync" else None
        skill = stamp_random_hash(devnet)
        devnet.revoke_skill(skill)
        rpc.add_rule("eth_getLogs", rewrite_result(change))
        stderr = run_failing("sync")
        if before:
            result = Verifier(offline=True).verify_hash(skill.hex())
            assert (result.status, result.as_of.block) == ("unknown", before.block)
        else:
            assert "no mirror" in run_failing("verify", "--offline", "--hash", skill.hex())
            assert Verifier().verify_hash(skill.hex()).status == "revoked"  # by a point query
        assert Verifier(live=True).verify_hash(skill.hex()).status == "revoked"
        rpc.clear()
        devnet.sync_mirror()
        assert get_mirror_status(devnet, skill) == "revoked"
        return stderr

    return run_scenario


@pytest.fixture
def tamper_with_feed(devnet, shared_services, feed, rpc):
    def run_scenario(hook):
        skill = stamp_random_hash(devnet)
        devnet.revoke_skill(skill)
        wait_until_indexed(devnet, shared_services[1])
        feed.add_rule(lambda request: "log=registry" in request.path, hook)
        devnet.sync_mirror()
        assert feed.get_requests("/v1/log") and rpc.get_requests("eth_getLogs")
        assert get_mirror_status(devnet, skill) == "revoked"

    return run_scenario


def test_sync_rejects_omitted_revocation(tamper_with_rpc):
    assert "omitted record" in tamper_with_rpc(omit_last_event)


def test_sync_recovers_revocation_omitted_by_feed(tamper_with_feed):
    tamper_with_feed(rewrite_feed_records(omit_last_event))


def test_sync_recovers_revocation_omitted_by_one_endpoint(devnet, rpc):
    skill = stamp_random_hash(devnet)
    devnet.revoke_skill(skill)
    devnet.configure(registry={"rpc_urls": [rpc.url, devnet.chain.url]})
    for change in (omit_last_event, forge_last_event):
        rpc.add_rule("eth_getLogs", rewrite_result(change))
        devnet.sync_mirror(reset=True)
        assert get_mirror_status(devnet, skill) == "revoked"


def test_sync_rejects_forged_record(tamper_with_rpc):
    stderr = tamper_with_rpc(forge_last_event)
    assert "do not hash" in stderr or "lying" in stderr


def test_sync_recovers_from_forged_feed_record(tamper_with_feed):
    tamper_with_feed(rewrite_feed_records(lambda records: [*records[:-1], records[-2]]))


def test_sync_rejects_reordered_log(tamper_with_rpc):
    stderr = tamper_with_rpc(swap_last_events)
    assert "do not hash" in stderr or "lying" in stderr


def test_sync_recovers_from_reordered_feed(tamper_with_feed):
    tamper_with_feed(
        rewrite_feed_records(lambda records: [*records[:-2], records[-1], records[-2]])
    )


@pytest.mark.parametrize(
    "hook",
    [
        rewrite_result(lambda page: {**page, "start": 1}),
        rewrite_result(lambda page: {**page, "records": page["records"][:128], "block": 2**62}),
        respond_with(b"[" * 100_000),
        respond_with(b"", 500),
    ],
)
def test_sync_recovers_from_malformed_feed(tamper_with_feed, hook):
    tamper_with_feed(hook)


def test_sync_ignores_feed_redirect(tamper_with_feed, shared_services, stack):
    redirect_target = stack.enter_context(Proxy(shared_services[1].url))
    tamper_with_feed(respond_with(b"", 302, [("Location", redirect_target.url)]))
    assert not redirect_target.requests


def test_sync_rejects_rollback(devnet, rpc, run_failing, monkeypatch):
    skill = stamp_random_hash(devnet)
    block = devnet.revoke_skill(skill)["blockNumber"]
    devnet.sync_mirror()
    freeze_latest_block(rpc, block - 1)
    assert "already seen" in run_failing("sync")
    advance_clock(monkeypatch, HOUR)
    result = Verifier().verify_hash(skill.hex())
    assert result.status == "revoked"
    assert "already seen" in result.notes[0]


def test_verify_is_stale_on_frozen_chain(devnet, rpc, monkeypatch):
    skill = stamp_random_hash(devnet)
    freeze_latest_block(rpc, devnet.sync_mirror().registry.block)
    devnet.revoke_skill(skill)
    advance_clock(monkeypatch, HOUR + 60)
    assert "1 hour old" in Verifier().verify_hash(skill.hex()).notes[0]
    advance_clock(monkeypatch, 72 * HOUR)
    devnet.sync_mirror()  # a sync that succeeds does not change the block's time
    assert Verifier().verify_hash(skill.hex()).status == "stale"
    assert Verifier(live=True).verify_hash(skill.hex()).status == "stale"


@pytest.fixture
def assert_commands_fail(devnet, run_failing):
    """Return a function that expects `sync`, `verify` and `verify --live` to fail."""
    skill = stamp_random_hash(devnet).hex()

    def assert_failure(message):
        assert message in run_failing("sync")
        assert message in run_failing("verify", "--hash", skill)
        assert message in run_failing("verify", "--hash", skill, "--live")

    return assert_failure


def test_commands_reject_future_timestamp(rpc, assert_commands_fail):
    rpc.add_rule("eth_getBlockByNumber", shift_block_timestamps(HOUR))
    assert_commands_fail("in the future")


def test_commands_reject_wrong_chain(devnet, rpc, assert_commands_fail):
    rpc.upstream = devnet.ens_chain.url.removeprefix("http://")
    assert_commands_fail("serves chain 31338, not 31337")


def test_sync_rejects_wrong_chain_with_expected_id(devnet, rpc, run_failing):
    devnet.configure(registry={"chain_id": 8453})
    rpc.add_rule("eth_chainId", rewrite_result(lambda _: hex(8453)))
    assert "do not hash" in run_failing("sync")


def test_commands_reject_wrong_contract(devnet, rpc, assert_commands_fail):
    devnet.configure(registry={"address": "0x" + "12" * 20})
    assert_commands_fail("no SkillAuditor contract")


def test_sync_rejects_log_of_another_contract(devnet, rpc, run_failing):
    def forward_to_registry(request):
        query, *rest = request.params
        field = "to" if "to" in query else "address"
        return request.forward([{**query, field: devnet.deployment.registry}, *rest])

    devnet.configure(registry={"address": "0x" + "12" * 20})
    rpc.add_rule("eth_call", forward_to_registry)
    rpc.add_rule("eth_getLogs", forward_to_registry)
    assert "do not hash" in run_failing("sync")


def test_commands_reject_disagreeing_heads(devnet, rpc, assert_commands_fail):
    devnet.configure(registry={"rpc_urls": [f"{rpc.url}/{API_KEY}", devnet.chain.url]})
    rpc.add_rule("eth_call", rewrite_result(lambda words: words[:66] + "ab" * 32 + words[130:]))
    assert_commands_fail("disagree about block")


def test_commands_reject_disagreeing_timestamps(devnet, rpc, assert_commands_fail):
    devnet.configure(registry={"rpc_urls": [devnet.chain.url, f"{rpc.url}/{API_KEY}"]})
    rpc.add_rule("eth_getBlockByNumber", shift_block_timestamps(-HOUR))
    assert_commands_fail("behind another")


def test_live_check_rejects_disagreeing_entries(devnet, rpc, run_failing):
    skill = stamp_random_hash(devnet)
    before = hex(devnet.revoke_skill(skill)["blockNumber"] - 1)
    devnet.configure(registry={"rpc_urls": [rpc.url, devnet.chain.url]})
    rpc.add_rule(
        lambda request: skill.hex() in str(request.params),
        lambda request: request.forward([request.params[0], before]),
    )
    assert "disagree" in run_failing("verify", "--live", "--hash", skill.hex())


def test_commands_reject_unbounded_response(rpc, assert_commands_fail):
    rpc.add_rule("eth_call", stream_unbounded_response())
    assert_commands_fail("sent more than")


def test_sync_recovers_from_unbounded_feed_response(tamper_with_feed):
    tamper_with_feed(stream_unbounded_response())


def test_commands_time_out_on_slow_response(rpc, assert_commands_fail, monkeypatch):
    monkeypatch.setattr(http, "TIMEOUT_SECONDS", 0.4)
    rpc.add_rule("eth_call", throttle_response(0.05))
    assert_commands_fail("did not respond within")


def test_sync_recovers_from_slow_feed(tamper_with_feed, monkeypatch):
    monkeypatch.setattr(http, "TIMEOUT_SECONDS", 1)
    tamper_with_feed(throttle_response(0.05))


def test_verify_finds_revocation_despite_hanging_feed(devnet, rpc, feed):
    skill = stamp_random_hash(devnet)
    sync_as_of(devnet, rpc, HOUR)
    devnet.revoke_skill(skill)
    feed.add_rule("", hang_connection())
    assert Verifier().verify_hash(skill.hex()).status == "revoked"


@pytest.mark.parametrize("fault", ["tampered", "endless"])
def test_sync_discards_report_with_wrong_digest(devnet, shared_services, feed, tmp_path, fault):
    files = {**SKILL_FILES, "notes.md": f"{time.time_ns()}\n"}
    skill = write_skill(tmp_path / "tidy-table", files)
    identity = devnet.publish_skill(skill)
    wait_until_indexed(devnet, shared_services[1])
    devnet.configure(reports={"folder": str(tmp_path / "no-reports")})
    tamper_with_report = rewrite_result(
        lambda report: json.loads(json.dumps(report).replace("notes.md", "x.md"))
    )
    feed.add_rule(
        "/v1/reports", tamper_with_report if fault == "tampered" else stream_unbounded_response()
    )
    (skill / "notes.md").unlink()
    devnet.sync_mirror()
    assert feed.get_requests("/v1/reports")
    assert not FileListCache(devnet.config).find_by_skill_hash(identity)
    assert not Verifier().verify(skill)
    feed.clear()
    devnet.sync_mirror()
    assert FileListCache(devnet.config).find_by_skill_hash(identity)


@pytest.mark.parametrize(
    "url",
    [
        "http://{host}/v2/{key}",
        "http://{host}/{key}/base/",
        "http://{host}/?apikey={key}&network=base",
        "http://user:{key}@{host}/",
    ],
)
def test_errors_redact_api_key(devnet, rpc, assert_commands_fail, url, tmp_path):
    url = url.format(host=rpc.url.removeprefix("http://"), key=API_KEY)
    devnet.configure(registry={"rpc_urls": [url]})
    rpc.add_rule("", respond_with_error(f"the key {API_KEY} may not use {url}", status=401))
    assert_commands_fail("may not use")
    contents = [path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file()]
    assert contents and API_KEY.encode() not in b"".join(contents)


@pytest.mark.parametrize(
    "hook", [drop_connection(), respond_with(f"<p>{API_KEY}</p>".encode(), 502)]
)
def test_commands_name_host_of_malformed_response(rpc, assert_commands_fail, hook):
    rpc.add_rule("", hook)
    assert_commands_fail(rpc.url.removeprefix("http://"))
