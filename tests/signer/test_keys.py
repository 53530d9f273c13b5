"""Loading keys, and keeping them out of messages and off public chains."""

import os

import pytest
from eth_account import Account

from skillauditor_deploy import local_chains
from skillauditor_deploy.anvil import Anvil
from skillauditor_signer.errors import SigningError
from skillauditor_signer.keys import DEVELOPMENT_ACCOUNTS, load_key
from support.skills import make_skill_hash


def test_development_accounts_match_anvil(devnet):
    assert {address.lower() for address in devnet.web3.eth.accounts} == DEVELOPMENT_ACCOUNTS


@pytest.mark.parametrize("configured_chain_id", [8453, 31337])
def test_revoke_rejects_development_key_on_public_chain(devnet, cli, configured_chain_id):
    with Anvil(8453, block_time=None) as other_chain:
        deployed = local_chains.deploy(other_chain.url, devnet.ens_chain.url)
        devnet.configure(
            registry={
                "chain_id": configured_chain_id,
                "address": deployed.registry,
                "rpc_urls": [other_chain.url],
            }
        )
        before = other_chain.call_rpc("eth_blockNumber")
        code, _, err = cli("revoke", make_skill_hash(1).hex(), "--reason", "malicious", "--yes")
        assert code == 2
        assert "chain 8453" in err
        assert other_chain.call_rpc("eth_blockNumber") == before


def test_load_key_does_not_quote_invalid_file(devnet, cli, tmp_path):
    key = tmp_path / "key"
    key.write_text("5ec4e7" * 10)
    key.chmod(0o600)
    code, _, err = cli(
        "revoke", make_skill_hash(1).hex(), "--reason", "malicious", "--yes", "--key", key
    )
    assert code == 2
    assert "64 hex digits" in err
    assert "5ec4e7" not in err


@pytest.mark.parametrize(
    ("mode", "is_owner", "is_accepted"),
    [(0o600, True, True), (0o640, True, False), (0o440, False, True), (0o444, False, False)],
)
def test_load_key_requires_private_file_mode(tmp_path, monkeypatch, mode, is_owner, is_accepted):
    (key := tmp_path / "key").write_text((account := Account.create()).key.hex())
    key.chmod(mode)
    monkeypatch.setattr(os, "geteuid", lambda: key.stat().st_uid + (not is_owner))
    if is_accepted:
        assert load_key(str(key)).address == account.address
    else:
        with pytest.raises(SigningError, match="chmod 600"):
            load_key(str(key))


def test_cli_does_not_quote_misplaced_secret(devnet, cli, tmp_path, monkeypatch):
    revoke = ("revoke", make_skill_hash(1).hex(), "--reason", "malicious", "--yes")
    for secret in ("5ec4e7" * 10 + "abc", "0X" + "5ec4e7ab" * 8, " ".join(["sesame"] * 12)):
        keys = ((*revoke, "--direct", "--key", key) for key in (secret, f"ledger:{secret}"))
        for command in (*keys, ("auditor", "add", secret)):
            err = cli(*command).err
            assert ("leaked" in err, secret[:8] in err) == (True, False)
    (keystore := tmp_path / "keystore.json").write_text("{}")
    monkeypatch.setenv("SKILLAUDITOR_PASSWORD_FILE", "sesame")
    err = cli(*revoke, "--key", keystore).err
    assert ("SKILLAUDITOR_PASSWORD_FILE" in err, "sesame" in err) == (True, False)
