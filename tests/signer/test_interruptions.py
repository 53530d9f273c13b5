"""Crashes, forks and pending transactions, while stamping or revoking."""

import json
import threading
from pathlib import Path

import pytest
from filelock import FileLock

from skillauditor_signer.transactions import sender
from support import proxy
from support.polling import wait_until
from support.skills import make_skill_hash
from support.stamp_helpers import (
    SAFE_ARGUMENTS,
    UNSAFE_ARGUMENTS,
    count_new_records,
    drop_transaction,
    is_verified,
)


@pytest.mark.parametrize("chain", ["registry", "names"])
@pytest.mark.parametrize("arrived", [False, True], ids=["lost", "arrived"])
def test_stamp_resumes_after_connection_loss(
    relayed, report, skill, cli, signatures, chain, arrived
):
    anvil = relayed.chain if chain == "registry" else relayed.ens_chain

    def crash(request):
        if arrived:
            request.forward()
        return proxy.drop_connection()(request)

    with proxy.Proxy(anvil.url) as endpoint:
        relayed.configure(**{chain: {"rpc_urls": [endpoint.url]}})
        endpoint.add_rule("eth_sendRawTransaction", crash, times=1)
        assert cli("stamp", report, *SAFE_ARGUMENTS).code == 2
        assert cli("stamp", report, *SAFE_ARGUMENTS).code == 0
        assert (count_new_records(relayed), len(signatures), is_verified(relayed, skill)) == (
            (1, 1),
            1,
            True,
        )


def get_pending_transactions(devnet):
    return list(devnet.chain.call_rpc("txpool_content")["pending"].values())


def start_in_background(command, *arguments):
    results = []
    thread = threading.Thread(target=lambda: results.append(command(*arguments)))
    thread.start()
    return lambda: thread.join() or results[0]


def test_sender_replaces_dropped_or_underpriced_transaction(relayed, report, command):
    relayed.chain.call_rpc("evm_setAutomine", False)
    wait_for_result = start_in_background(command, "stamp", report, *SAFE_ARGUMENTS)
    (first,) = wait_until(lambda: get_pending_transactions(relayed))[0].values()
    relayed.chain.call_rpc("anvil_dropTransaction", first["hash"])
    (second,) = wait_until(lambda: get_pending_transactions(relayed))[0].values()
    assert second["nonce"] == first["nonce"]
    assert int(second["maxFeePerGas"], 16) > 1.1 * int(first["maxFeePerGas"], 16)
    wait_until(
        lambda: second["hash"] not in json.dumps(get_pending_transactions(relayed))
    )  # replaced after the timeout
    relayed.chain.call_rpc("evm_setAutomine", True)
    relayed.chain.call_rpc("evm_mine")
    assert (wait_for_result().code, count_new_records(relayed)) == (0, (1, 1))


def test_sender_never_duplicates_pending_transaction(relayed, report, cli, monkeypatch):
    monkeypatch.setattr(sender, "MAX_ATTEMPTS", 1)
    relayed.chain.call_rpc("evm_setAutomine", False)
    for _ in range(2):
        assert "not mined yet" in cli("stamp", report, "--direct", *SAFE_ARGUMENTS).err
        assert [len(by_nonce) for by_nonce in get_pending_transactions(relayed)] == [1]
    relayed.chain.call_rpc("evm_mine")
    assert (cli("stamp", report, "--direct", *SAFE_ARGUMENTS).code, count_new_records(relayed)) == (
        0,
        (1, 1),
    )


def test_revoke_replaces_pending_stamp(relayed, report, skill, cli, monkeypatch):
    monkeypatch.setattr(sender, "MAX_ATTEMPTS", 1)
    identity = cli("hash", skill).out.strip()
    relayed.chain.call_rpc("evm_setAutomine", False)
    cli("stamp", report, *SAFE_ARGUMENTS)
    assert "replacing" in cli("revoke", identity, "--reason", "malicious", "--yes").out
    relayed.chain.call_rpc("evm_mine")
    assert count_new_records(relayed) == (1, 0)
    assert relayed.registry.functions.getStamp(identity).call()[1:3] == (0, 0)


def test_sender_finishes_pending_revocation(relayed, report, cli, command, monkeypatch):
    monkeypatch.setattr(sender, "MAX_ATTEMPTS", 1)
    relayed.chain.call_rpc("evm_setAutomine", False)
    assert (
        "not mined" in cli("revoke", make_skill_hash(1).hex(), "--reason", "malicious", "--yes").err
    )
    (first,) = get_pending_transactions(relayed)[0].values()
    wait_for_result = start_in_background(command, "stamp", report, *SAFE_ARGUMENTS)
    wait_until(lambda: first["hash"] not in json.dumps(get_pending_transactions(relayed)))
    assert [
        transaction["input"] for transaction in get_pending_transactions(relayed)[0].values()
    ] == [first["input"]]
    relayed.chain.call_rpc("evm_setAutomine", True)
    relayed.chain.call_rpc("evm_mine")
    assert ("first finishing" in wait_for_result().out, count_new_records(relayed)) == (
        True,
        (2, 1),
    )


@pytest.mark.parametrize("route", [(), ("--direct",)])
@pytest.mark.parametrize("reason", ["malicious", "withdrawn"])
def test_revoke_voids_pending_stamp_when_entry_is_unchanged(
    relayed, report, skill, cli, monkeypatch, reason, route
):
    monkeypatch.setattr(sender, "MAX_ATTEMPTS", 1)
    revoke = ("revoke", cli("hash", skill).out.strip(), "--reason", reason, "--yes", *route)
    if reason == "malicious":
        cli(*revoke)
    relayed.chain.call_rpc("evm_setAutomine", False)
    assert "not mined" in cli("stamp", report, "--direct", "--over-revocation", *SAFE_ARGUMENTS).err
    assert "not mined" in cli(*revoke).err
    relayed.chain.call_rpc("evm_setAutomine", True)
    relayed.chain.call_rpc("evm_mine")
    assert (cli(*revoke).code, is_verified(relayed, skill)) == (0, False)


@pytest.mark.parametrize("route", [(), ("--direct",)])
def test_sender_finishes_pending_unsafe_stamp(
    relayed, report, reports, skill, cli, monkeypatch, route
):
    monkeypatch.setattr(sender, "MAX_ATTEMPTS", 1)
    cli("stamp", report, *SAFE_ARGUMENTS)
    relayed.chain.call_rpc("evm_setAutomine", False)
    assert "not mined" in cli("stamp", report, *UNSAFE_ARGUMENTS, *route).err
    out = cli("stamp", *reports, *SAFE_ARGUMENTS, *route).out
    assert "first finishing" in out and cli("hash", skill).out.strip() in out
    relayed.chain.call_rpc("evm_mine")
    assert not is_verified(relayed, skill)


def test_proposal_relay_voids_pending_stamp(relayed, report, skill, cli, monkeypatch):
    monkeypatch.setattr(sender, "MAX_ATTEMPTS", 1)
    revoke = ("revoke", cli("hash", skill).out.strip(), "--reason", "malicious", "--yes")
    cli(*revoke)
    cli("proposal", "sign", saved := cli(*revoke, "--propose").out.strip(), "--yes")
    relayed.chain.call_rpc("evm_setAutomine", False)
    cli("stamp", report, "--direct", "--over-revocation", *SAFE_ARGUMENTS)
    assert "not mined" in cli("proposal", "relay", saved).err
    relayed.chain.call_rpc("evm_mine")
    assert not is_verified(relayed, skill)


def test_stamp_rejects_approval_while_unsafe_stamp_is_unmined(relayed, report, cli, monkeypatch):
    monkeypatch.setattr(sender, "MAX_ATTEMPTS", 1)
    drop_transaction(
        relayed, cli, *(unsafe_stamp := ("stamp", report, "--direct", *UNSAFE_ARGUMENTS))
    )
    assert "run its command again first" in cli("stamp", report, *SAFE_ARGUMENTS).err
    assert (cli(*unsafe_stamp).code, cli("stamp", report, *SAFE_ARGUMENTS).code) == (0, 0)


def test_sender_lists_skills_of_dropped_batch_that_reverts(
    relayed, report, reports, cli, monkeypatch
):
    monkeypatch.setattr(sender, "MAX_ATTEMPTS", 1)
    hashes = [json.loads(path.read_text())["skillHash"] for path in reports]
    drop_transaction(relayed, cli, "stamp", *reports, "--direct", *UNSAFE_ARGUMENTS)
    cli("revoke", hashes[0], "--reason", "malicious", "--yes")
    code, out, _ = cli("stamp", report, "--direct", *SAFE_ARGUMENTS)
    assert code == 0 and all(
        skill_hash in out.partition("may stay verified")[2] for skill_hash in hashes
    )


def test_stamp_is_never_broadcast_after_failed_upload(relayed, report, reports, cli, tmp_path):
    relayed.configure(reports={"folder": f"{report}/under-a-file"})
    assert cli("stamp", report, "--direct", *UNSAFE_ARGUMENTS).code == 2
    relayed.configure(reports={"folder": str(tmp_path / "store")})
    assert (
        cli("stamp", reports[0], "--direct", *SAFE_ARGUMENTS).code,
        count_new_records(relayed),
    ) == (0, (1, 1))


def test_sender_replaces_expired_revocation(relayed, report, cli):
    with proxy.Proxy(relayed.chain.url) as endpoint:
        relayed.configure(registry={"rpc_urls": [endpoint.url]})
        endpoint.add_rule("eth_sendRawTransaction", proxy.drop_connection(), times=1)
        revoke = (
            "revoke",
            make_skill_hash(1).hex(),
            "--reason",
            "malicious",
            "--valid-for",
            "1m",
            "--yes",
        )
        assert cli(*revoke).code == 2
        relayed.chain.call_rpc("anvil_mine", "0x2", "0x100")
        endpoint.add_rule(
            "eth_sendRawTransaction", proxy.respond_with_error("transaction underpriced"), times=1
        )
        assert (
            "replacing" in cli("stamp", report, *SAFE_ARGUMENTS).out,
            count_new_records(relayed),
        ) == (True, (1, 1))


def test_sender_reports_lock_wait_and_times_out(relayed, report, cli, monkeypatch):
    monkeypatch.setattr(sender, "LOCK_TIMEOUT_SECONDS", 0.1)
    cli("stamp", report, "--no-name", *SAFE_ARGUMENTS)
    (lock,) = Path(relayed.config.home, "transactions").glob("*.json")
    with FileLock(f"{lock}.lock"):
        _, out, err = cli("revoke", make_skill_hash(1).hex(), "--reason", "malicious", "--yes")
    assert ("waiting for another" in out, "has not finished" in err) == (True, True)


def test_stamp_recovers_from_forks_before_and_after_confirmation(
    relayed, report, skill, cli, command
):
    relayed.configure(signer={"confirmations": 2, "patience": "20s"})
    with proxy.Proxy(relayed.chain.url) as rpc:
        relayed.configure(registry={"rpc_urls": [rpc.url]})
        wait_for_result = start_in_background(
            command, "stamp", report, "--no-name", *SAFE_ARGUMENTS
        )
        wait_until(lambda: count_new_records(relayed) == (1, 0))
        rpc.clear()
        # The second request shows that the signer has processed the reply to the first.
        wait_until(lambda: len(rpc.get_requests("eth_getTransactionReceipt")) >= 2)
        relayed.chain.call_rpc("anvil_rollback", 1)
        wait_until(lambda: count_new_records(relayed) == (1, 0))
        relayed.chain.call_rpc("evm_mine")
        assert "a fork undid" in wait_for_result().out

    relayed.configure(registry={"rpc_urls": [relayed.chain.url]}, signer={"confirmations": 1})
    relayed.chain.call_rpc("anvil_rollback", 2)
    assert (cli("stamp", report, *SAFE_ARGUMENTS).code, count_new_records(relayed)) == (0, (1, 1))
