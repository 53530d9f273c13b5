"""Messages that are signed at one time, and relayed at another."""

import json
import shutil
from pathlib import Path

import pytest
from eth_account import Account

from support.stamp_helpers import SAFE_ARGUMENTS, UNSAFE_ARGUMENTS, count_new_records, is_verified


def test_proposal_is_signed_offline_and_relayed_later(
    relayed, report, skill, cli, tmp_path, monkeypatch
):
    saved = cli(
        "stamp", report, "--propose", "--auditor", relayed.auditors[1], *SAFE_ARGUMENTS
    ).out.strip()
    assert "unsigned" in cli("proposal", "list").out
    assert "is not signed" in cli("proposal", "relay", saved).err
    assert "but the key is" in cli("proposal", "sign", saved, "--yes").err

    with monkeypatch.context() as offline_environment:
        offline_environment.setenv("SKILLAUDITOR_RPC_URL", "http://127.0.0.1:1")
        offline_environment.setenv("SKILLAUDITOR_HOME", str(tmp_path / "elsewhere"))
        tampered = tmp_path / "kinder.json"
        with open(saved) as file:
            tampered.write_text(file.read().replace('"score": 90', '"score": 99'))
        key = ("--key", relayed.write_key_file("auditor-2"), "--yes")
        assert "does not match" in cli("proposal", "sign", tampered, *key).err
        assert "tidy-table" in cli("proposal", "sign", saved, *key).out

    assert "  signed" in cli("proposal", "list").out
    assert cli("proposal", "relay", saved).code == 0
    assert (is_verified(relayed, skill), cli("proposal", "list").out) == (True, "")


def test_proposal_relay_rejects_stamp_after_revocation(relayed, report, skill, cli):
    saved = cli("stamp", report, "--propose", *SAFE_ARGUMENTS).out.strip()
    typed = json.loads(cli("proposal", "show", saved, "--typed-data").out)
    signature = Account.sign_typed_data(
        relayed.write_key_file("auditor-1").read_text(), full_message=typed
    ).signature
    assert "--contract-wallet" in cli("proposal", "sign", saved, "--signature", "0xdead").err
    assert cli("proposal", "sign", saved, "--signature", f" 0X{signature.hex().upper()}").code == 0
    relayed.revoke_skill(typed["message"]["skillHash"], auditor_index=1)
    assert "revoked as compromised" in cli("proposal", "relay", saved).err


def test_revoke_repeated_voids_signed_stamp(relayed, report, skill, cli, tmp_path):
    revoke = ("revoke", cli("hash", skill).out.strip(), "--reason", "malicious", "--yes")
    cli(*revoke)
    assert ("nothing is sent" in cli(*revoke).out, count_new_records(relayed)) == (True, (1, 0))
    saved = cli("stamp", report, "--propose", "--over-revocation", *SAFE_ARGUMENTS).out.strip()
    assert "revoked as malicious" in cli("proposal", "sign", saved, "--yes").out
    copy = shutil.copy(saved, tmp_path)
    cli(*revoke)
    assert "moved on to revision 2" in cli("proposal", "relay", copy).err


def test_proposal_relay_rejects_conflicting_proposals(relayed, report, skill, cli):
    revoke = ("revoke", cli("hash", skill).out.strip(), "--reason", "compromised", "--yes")
    cli(*revoke)
    stamp = ("stamp", report, "--over-revocation", *SAFE_ARGUMENTS)
    files = [cli(*command, "--propose").out.strip() for command in (stamp, revoke)]
    cli("proposal", "sign", *files, "--yes")
    assert "conflicting proposals" in cli("proposal", "relay", *files).err
    assert count_new_records(relayed) == (1, 0) and all(Path(file).exists() for file in files)


@pytest.mark.parametrize("is_signed_locally", [True, False])
def test_stamp_repeated_as_unsafe_voids_safe_proposal(
    relayed, report, skill, cli, tmp_path, is_signed_locally
):
    cli("stamp", report, *UNSAFE_ARGUMENTS)
    saved = cli("stamp", report, "--propose", *SAFE_ARGUMENTS).out.strip()
    if is_signed_locally:
        cli("proposal", "sign", saved, "--yes")
    cli("proposal", "sign", copy := shutil.copy(saved, tmp_path), "--yes")
    assert [cli("stamp", report, *UNSAFE_ARGUMENTS).code for _ in range(2)] == [0, 0]
    assert "moved on to revision 2" in cli("proposal", "relay", copy).err
    assert (count_new_records(relayed)[0], is_verified(relayed, skill)) == (2, False)


def test_proposal_relay_rejects_revocation_missing_from_overrides(relayed, report, skill, cli):
    identity = cli("hash", skill).out.strip()
    relayed.revoke_skill(identity, auditor_index=0)
    saved = cli("stamp", report, "--propose", "--over-revocation", *SAFE_ARGUMENTS).out.strip()
    cli("proposal", "sign", saved, "--yes")
    relayed.revoke_skill(identity, "malicious", auditor_index=1)
    assert "revoked as malicious" in cli("proposal", "relay", saved).err
    assert count_new_records(relayed) == (2, 0)


def test_proposal_store_retains_relayable_proposals(relayed, report, skill, cli):
    identity = cli("hash", skill).out.strip()
    cli("stamp", report, *SAFE_ARGUMENTS)
    unsafe_proposal = cli("stamp", report, "--verdict", "unsafe", "--propose").out.strip()
    block = cli("revoke", identity, "--reason", "malicious", "--propose").out.strip()
    cli("proposal", "sign", unsafe_proposal, block, "--yes")
    cli("stamp", report, *SAFE_ARGUMENTS)  # sends nothing
    assert Path(unsafe_proposal).exists()
    cli("revoke", identity, "--reason", "withdrawn", "--yes")
    assert not Path(unsafe_proposal).exists()
    assert (cli("proposal", "relay", block).code, cli("proposal", "list").out) == (0, "")


def test_proposal_list_continues_after_corrupt_file(relayed, report, cli):
    saved = Path(cli("stamp", report, "--propose").out.strip())
    saved.with_name("0.json").write_text("{")
    code, out, err = cli("proposal", "list")
    assert (code, str(saved) in out, err.count("0.json")) == (2, True, 1)
