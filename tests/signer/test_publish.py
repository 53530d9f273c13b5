"""Publishing a report, a stamp and a name: relayed, direct, and through a Safe."""

import json

import pytest
from eth_account import Account

from skillauditor_signer import registry
from skillauditor_signer.keys import signers
from support.skills import make_skill_hash
from support.stamp_helpers import SAFE_ARGUMENTS, count_new_records, is_verified


def test_stamp_uses_relayer_and_needs_no_auditor_funds(relayed, report, skill, cli):
    relayed.chain.call_rpc("anvil_setBalance", relayed.auditors[0], "0x0")
    code, out, _ = cli("stamp", report, *SAFE_ARGUMENTS)
    assert (code, is_verified(relayed, skill)) == (0, True)
    assert all(word in out for word in (cli("hash", skill).out.strip(), "safe", "Read in full."))
    assert relayed.web3.eth.get_transaction_count(relayed.auditors[0]) == 0
    assert cli("stamp", report, *SAFE_ARGUMENTS).code == 0
    assert count_new_records(relayed) == (1, 1)
    assert cli("proposal", "list").out == ""


def test_stamp_direct_sends_one_batch(relayed, reports, cli):
    out = cli("stamp", *reports, "--direct", *SAFE_ARGUMENTS).out
    assert (out.count("Signing hash"), out.count("named"), count_new_records(relayed)) == (
        1,
        3,
        (3, 3),
    )
    hashes = [json.loads(path.read_bytes())["skillHash"] for path in reports]
    assert cli("revoke", *hashes, "--reason", "malicious", "--direct", "--yes").code == 0
    assert relayed.web3.eth.get_transaction_count(relayed.auditors[0]) == 2


def test_stamp_opens_encrypted_keystore(devnet, report, skill, cli, tmp_path, monkeypatch):
    key = bytes.fromhex(devnet.write_key_file("auditor-2").read_text()[2:])
    keystore = tmp_path / "keystore.json"
    keystore.write_text(json.dumps(Account.encrypt(key, "open sesame", "pbkdf2", 1000)))
    assert (
        "SKILLAUDITOR_PASSWORD_FILE" in cli("stamp", report, "--key", keystore, *SAFE_ARGUMENTS).err
    )
    monkeypatch.setenv("SKILLAUDITOR_PASSWORD_FILE", str(tmp_path / "password"))
    (tmp_path / "password").write_text("wrong\n")
    assert "does not open" in cli("stamp", report, "--key", keystore, *SAFE_ARGUMENTS).err
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfopen sesame\r\n")
    assert cli("stamp", report, "--key", keystore, *SAFE_ARGUMENTS).code == 0
    assert is_verified(devnet, skill)


def pause_registry(devnet):
    devnet.send_transaction(devnet.registry.functions.setPaused(True), devnet.deployment.owner)


def remove_publisher(devnet):
    call = devnet.registrar.functions.setPublisher(devnet.deployment.relayer, False)
    devnet.send_transaction(call, devnet.deployment.owner)


PRECONDITION_FAILURES = {
    "wrong chain": (
        lambda devnet: devnet.configure(registry={"rpc_urls": [devnet.ens_chain.url]}),
        "serves chain 31338",
    ),
    "wrong contract": (
        lambda devnet: devnet.configure(names={"address": devnet.deployment.ens}),
        "no SkillSubnameRegistrar",
    ),
    "no authority": (lambda devnet: devnet.burn_auditor(0), "not an active auditor"),
    "paused": (pause_registry, "paused"),
    "relayer may not name": (remove_publisher, "may not register names"),
    "relayer has no gas": (
        lambda devnet: devnet.chain.call_rpc("anvil_setBalance", devnet.deployment.relayer, "0x0"),
        "no ETH",
    ),
    "ENS is down": (lambda devnet: devnet.ens_chain.stop(), "no valid response"),
}


@pytest.mark.parametrize(
    ("break_precondition", "cause"), PRECONDITION_FAILURES.values(), ids=PRECONDITION_FAILURES
)
def test_stamp_checks_preconditions_before_signing(
    relayed, report, cli, signatures, break_precondition, cause
):
    break_precondition(relayed)
    code, _, err = cli("stamp", report, *SAFE_ARGUMENTS)
    assert (code, signatures) == (2, [])
    assert cause in err
    assert not (relayed.directory / "reports").exists()


def test_stamp_publishes_nothing_when_declined(relayed, report, cli, monkeypatch):
    assert "--yes" in cli("stamp", report).err
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: "n")
    assert cli("stamp", report).code == cli("stamp", report, "--direct").code == 1
    assert not (relayed.directory / "reports").exists()
    assert count_new_records(relayed) == (0, 0)


def test_stamp_discards_signature_by_another_key(relayed, report, cli, monkeypatch):
    other_signer = signers.KeySigner(Account.create())
    monkeypatch.setattr(
        signers.KeySigner,
        "sign_message",
        lambda _, m: other_signer._sign_digest(signers.hash_typed_data(m)),
    )
    assert "is not that of" in cli("stamp", report, *SAFE_ARGUMENTS).err
    assert cli("proposal", "list").out == ""


def test_stamp_over_revocation_requires_flag_and_shows_history(relayed, report, skill, cli):
    identity = cli("hash", skill).out.strip()
    cli("stamp", report, *SAFE_ARGUMENTS)
    cli("revoke", identity, "--reason", "compromised", "--yes")
    for key in ("auditor-1", "auditor-2"):
        code, _, err = cli("stamp", report, "--key", relayed.write_key_file(key), *SAFE_ARGUMENTS)
        assert code == 2
        assert (
            err.index("stamped safe 90") < err.index("revoked as compromised") < err.index("--over")
        )
    assert (
        "revoked as compromised" in cli("stamp", report, "--over-revocation", *SAFE_ARGUMENTS).out
    )
    assert is_verified(relayed, skill)
    assert (
        "nothing to withdraw"
        in cli("revoke", make_skill_hash(1).hex(), "--reason", "withdrawn").err
    )


def test_stamp_rejects_fees_over_limit(relayed, report, cli):
    relayed.chain.call_rpc("anvil_setNextBlockBaseFeePerGas", hex(10**12))
    relayed.chain.call_rpc("evm_mine")
    assert "max_fee_gwei" in cli("stamp", report, *SAFE_ARGUMENTS).err


def test_proposal_relay_registers_deferred_name(relayed, report, cli):
    saved = cli("stamp", report, "--propose", *SAFE_ARGUMENTS).out.strip()
    cli("proposal", "sign", saved, "--yes")
    assert (cli("proposal", "relay", saved, "--no-name").code, count_new_records(relayed)) == (
        0,
        (1, 0),
    )
    assert (cli("proposal", "relay", saved).code, count_new_records(relayed)) == (0, (1, 1))
    relayed.burn_auditor(0)
    assert "not an active auditor" in cli("stamp", report, *SAFE_ARGUMENTS).err
    assert "ab" * 32 not in cli("stamp", report, "--key", "ab" * 32).err


def test_stamp_exports_safe_batch(relayed, report, skill, cli, tmp_path):
    safe, batch = relayed.auditors[2], tmp_path / "batch.json"
    arguments = ("stamp", report, "--safe", safe, "-o", batch, *SAFE_ARGUMENTS)
    assert "Transaction Builder" in cli(*arguments).out
    exported = json.loads(batch.read_bytes())
    assert (exported["chainId"], count_new_records(relayed)) == ("31337", (0, 0))
    for call in exported["transactions"]:  # as the Safe would
        transaction_hash = relayed.web3.eth.send_transaction(
            {"from": safe, "to": call["to"], "data": call["data"]}
        )
        relayed.web3.eth.wait_for_transaction_receipt(transaction_hash, poll_latency=0.01)
    assert "named" in cli(*arguments).out
    assert is_verified(relayed, skill)


def script_input(monkeypatch, *answers):
    responses = iter(answers)
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: next(responses))


def test_stamp_for_safe_asks_before_upload(relayed, report, cli, tmp_path, monkeypatch):
    script_input(monkeypatch, "n")
    assert cli("stamp", report, "--safe", relayed.auditors[2], "-o", tmp_path / "out").code == 1
    assert not (relayed.directory / "reports").exists()
    assert not (tmp_path / "out").exists()


def test_stamp_does_not_upload_reports_of_declined_batch(relayed, reports, cli, monkeypatch):
    monkeypatch.setattr(registry, "BATCH_SIZE", 2)
    script_input(monkeypatch, "y", "n")
    assert cli("stamp", *reports, "--direct").code == 1
    assert (count_new_records(relayed), len(list((relayed.directory / "reports").iterdir()))) == (
        (2, 0),
        2,
    )


def test_confirmation_shows_full_note_and_permissions(relayed, report, cli, monkeypatch):
    manifest = {"format": "isnad", "text": "network:\n  - anywhere.example\n"}
    report.write_text(json.dumps(json.loads(report.read_bytes()) | {"permissions": manifest}))
    stamp = ("stamp", report, "--note", "Long. " * 500 + "The end.")
    saved = cli(*stamp, "--propose").out.strip()
    script_input(monkeypatch, "n", "n", "n")
    for output in (
        cli(*stamp).out,
        cli(*stamp, "--direct").out,
        cli("proposal", "sign", saved).out,
        cli("proposal", "show", saved, "--typed-data").err,
    ):
        assert output.index("The end.") < output.index("anywhere.example") < output.index("Verdict")


def test_cli_signs_nothing_with_empty_or_conflicting_option(
    relayed, reports, cli, signatures, tmp_path
):
    saved = cli("stamp", *reports, "--propose").out.split()
    for command in (
        ("stamp", reports[0], "--safe", ""),
        ("stamp", reports[0], "--key", ""),
        ("stamp", reports[0], "-o", tmp_path / "out"),
        ("stamp", reports[0], "--propose", "--auditor", ""),
        ("stamp", reports[0], "--propose", "--direct"),
        ("proposal", "sign", saved[0], "--signature", ""),
        ("proposal", "sign", *saved, "--signature", "0xdead", "--contract-wallet"),
    ):
        assert (cli(*command, "--yes").code, signatures, count_new_records(relayed)) == (
            2,
            [],
            (0, 0),
        )


def test_revoke_batch_keeps_stronger_block(relayed, cli):
    hashes = [f"0x{make_skill_hash(n).hex()}" for n in (1, 2)]
    cli("revoke", hashes[1], "--reason", "malicious", "--yes")
    code, out, _ = cli("revoke", *hashes, "--reason", "compromised", "--yes")
    assert (code, count_new_records(relayed)) == (0, (2, 0))
    assert out.endswith(f"{hashes[0]} as compromised\nrevoked {hashes[1]} as malicious\n")
    err = cli("revoke", hashes[1], "--reason", "withdrawn", "--yes").err
    assert f"{hashes[1]}: a block cannot be withdrawn" in err


@pytest.mark.parametrize("route", [(), ("--direct",)])
def test_stamp_shows_escaped_source_before_confirmation(relayed, report, cli, monkeypatch, route):
    source = {"url": "https://git.example/private", "path": "a\x1b[2Jb", "commit": "ab" * 20}
    report.write_text(json.dumps(json.loads(report.read_bytes()) | {"source": source}))
    script_input(monkeypatch, "n")
    code, out, _ = cli("stamp", report, *route)
    assert (code, "\x1b" in out) == (1, False)
    assert all(value in out for value in (source["url"], r"a\x1b[2Jb", source["commit"]))
