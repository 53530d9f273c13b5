"""The `deploy`, `auditor` and `owner` commands."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from eth_account import Account

from skillauditor import load_config
from skillauditor_deploy import local_chains
from skillauditor_deploy.anvil import Anvil
from support import proxy


def test_owner_commands_change_auditors_pause_and_ownership(devnet, cli):
    def run_as_owner(*arguments, key="owner"):
        return cli(*arguments, "--key", devnet.write_key_file(key), "--yes")

    new_auditor = Account.create().address
    assert "not the contract's owner" in cli("auditor", "add", new_auditor, "--yes").err
    assert (
        "checksum"
        in run_as_owner("auditor", "add", new_auditor[:2] + new_auditor[2:].swapcase()).err
    )
    for action, standing in (("add", "active"), ("add", "active"), ("retire", "retired")):
        assert run_as_owner("auditor", action, new_auditor.lower()).code == 0
        assert f"{new_auditor} {standing}" in cli("auditor", "list").out
    assert "void" in run_as_owner("auditor", "burn", new_auditor).out
    assert new_auditor not in cli("auditor", "list").out
    assert "is burned" in run_as_owner("auditor", "add", new_auditor).err

    for action in ("pause", "resume", "pause"):
        run_as_owner("owner", action)
        assert devnet.registry.functions.paused().call() == (action == "pause")
    for action in ("add-publisher", "remove-publisher"):
        run_as_owner("owner", action, new_auditor)
        assert devnet.registrar.functions.isPublisher(new_auditor).call() == (
            action == "add-publisher"
        )
    for contract, flags in ((devnet.registry, []), (devnet.registrar, ["--registrar"])):
        run_as_owner("owner", "transfer", devnet.auditors[0], *flags)
        assert contract.functions.owner().call() == devnet.deployment.owner
        assert run_as_owner("owner", "accept", *flags, key="auditor-2").code == 2
        assert run_as_owner("owner", "accept", *flags, key="auditor-1").code == 0
        assert contract.functions.owner().call() == devnet.auditors[0]
    assert cli("owner", "show").out.count(devnet.auditors[0]) == 2


def test_sender_cancels_owner_call_only_after_confirmation(devnet, cli, monkeypatch):
    owner = ("--key", devnet.write_key_file("owner"))
    with proxy.Proxy(devnet.chain.url) as endpoint:
        devnet.configure(registry={"rpc_urls": [endpoint.url]}, signer={"patience": "1s"})
        endpoint.add_rule("eth_sendRawTransaction", proxy.drop_connection(), times=1)
        assert cli("auditor", "burn", devnet.auditors[0], *owner, "--yes").code == 2
        questions = []
        monkeypatch.setattr("sys.stdin.isatty", lambda: True)
        monkeypatch.setattr("builtins.input", lambda question: questions.append(question) or "n")
        assert cli("owner", "pause", *owner).code == 1
        assert questions[0].startswith("Cancel the unmined burnAuditor")
        assert cli("owner", "pause", *owner, "--yes").code == 0
        assert f"{devnet.auditors[0]} active" in cli("auditor", "list").out


@pytest.fixture
def testnets(tmp_path):
    """Yield chains with the test networks' IDs, and a funded key that is not a development key."""
    account, key = Account.create(), tmp_path / "deployer.key"
    key.write_text(account.key.hex())
    key.chmod(0o600)
    with Anvil(84532, block_time=1) as base, Anvil(11155111, block_time=1) as sepolia:
        for chain in (base, sepolia):
            chain.call_rpc("anvil_setBalance", account.address, hex(10**18))
        yield base, sepolia, account, key


def test_deploy_resumes_and_binds_the_descriptors(testnets, cli, tmp_path):
    base, sepolia, account, key = testnets
    output_directory = tmp_path / "out"

    def deploy(ens_url, owner=account.address):
        urls = ("--rpc-url", base.url, "--ens-rpc-url", ens_url)
        return cli(
            "deploy", "--out", output_directory, "--key", key, "--owner", owner, *urls, "--yes"
        )

    assert "must be https" in deploy("ws://127.0.0.1:1").err
    assert "not one of" in deploy(base.url).err
    assert (
        "development account"
        in deploy(sepolia.url, local_chains.get_development_account("owner").address).err
    )
    with proxy.Proxy(sepolia.url) as endpoint:
        endpoint.add_rule("eth_getTransactionReceipt", proxy.drop_connection(), times=1)
        assert deploy(endpoint.url).code == 2
    code, output, _ = deploy(sepolia.url)
    assert code == deploy(sepolia.url).code == 0
    nonces = [
        chain.call_rpc("eth_getTransactionCount", account.address, "latest")
        for chain in (base, sepolia)
    ]
    assert nonces == ["0x1", "0x1"]
    assert "another owner" in deploy(sepolia.url, Account.create().address).err

    config = load_config(output_directory / "skillauditor.toml")
    addresses = json.loads((output_directory / "deployment.json").read_bytes())["addresses"]
    assert f", {addresses['SkillSubnameRegistrar']})" in output.partition("setResolver")[2]
    bound = "".join(
        path.read_text() for path in (output_directory / "erc7730").glob("*.json")
    ).lower()
    assert all(log.address.hex() in bound and str(log.chain_id) in bound for log in config.logs)
    assert cli("sync", "--config", output_directory / "skillauditor.toml").code == 0

    admit = (
        "auditor",
        "add",
        "--config",
        output_directory / "skillauditor.toml",
        "--key",
        key,
        "--yes",
    )
    assert (
        "development account"
        in cli(*admit, local_chains.get_development_account("auditor-1").address).err
    )
    key.chmod(0o644)
    assert "chmod 600" in cli(*admit, account.address).err


def test_deploy_rejects_directory_with_config_of_another_registry(devnet, cli):
    urls = ("--rpc-url", devnet.chain.url, "--ens-rpc-url", devnet.ens_chain.url)
    account_options = ("--key", devnet.write_key_file("owner"), "--owner", devnet.auditors[0])
    assert (
        "another registry"
        in cli("deploy", "--out", devnet.directory, *account_options, *urls, "--yes").err
    )
    assert not (devnet.directory / "deployment.json").exists()


def test_owner_gateway_rejects_url_with_secret(devnet, cli):
    owner = ("--key", devnet.write_key_file("owner"), "--yes")
    for url in ("https://me:sesame@node.example", "https://node.example?key=sesame"):
        code, out, err = cli("owner", "gateway", url, devnet.auditors[0], *owner)
        assert (code, "sesame" in out + err) == (2, False)
    assert "not an address" in cli("owner", "transfer", "", *owner).err
    assert cli("owner", "gateway", "https://node.example/", devnet.auditors[0], *owner).code == 0
    assert "https://node.example/v1/gateway/" in cli("owner", "show").out


@pytest.mark.usefixtures("ape_lock")
def test_ape_deploy_uses_test_account(devnet, tmp_path):
    output_directory = tmp_path / "out"
    result = subprocess.run(
        [
            *(Path(sys.executable).with_name("ape"), "run", "deploy", "--account", "TEST::0"),
            *("--network", devnet.chain.url, "--ens-network", devnet.ens_chain.url),
            *("--out", output_directory, "--owner", devnet.auditors[0], "--yes"),
        ],
        cwd=Path(__file__).parents[2] / "deploy",
        env={**os.environ, "APE_DATA_FOLDER": str(tmp_path / "ape")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    registry = json.loads((output_directory / "deployment.json").read_bytes())["addresses"][
        "SkillRegistry"
    ]
    deployed = devnet.web3.eth.contract(registry, abi=devnet.registry.abi)
    assert deployed.functions.owner().call() == devnet.auditors[0]
