"""The managed Anvil process, and deployment onto it."""

import os
import signal

import pytest
from ens import ENS
from ens.utils import raw_name_to_hash
from web3 import HTTPProvider, Web3

from skillauditor_contracts import load_artifact
from skillauditor_deploy import local_chains
from skillauditor_deploy.anvil import Anvil
from skillauditor_deploy.errors import ProgramError
from skillauditor_deploy.local import loopback, toolchain
from support.polling import wait_until

# Creation code that only emits an empty event: PUSH1 0, PUSH1 0, LOG0.
EMIT_EVENT_CODE = "0x60006000a0"
GENESIS_TIME = 1_700_000_000


def emit_event(chain):
    web3 = Web3(HTTPProvider(chain.url))
    transaction_hash = web3.eth.send_transaction(
        {"from": web3.eth.accounts[0], "data": EMIT_EVENT_CODE}
    )
    return web3.eth.wait_for_transaction_receipt(transaction_hash, poll_latency=0.01)


def get_events(chain):
    return chain.call_rpc("eth_getLogs", {"fromBlock": "0x0"})


def get_head_field(chain, field):
    return int(chain.call_rpc("eth_getBlockByNumber", "latest", False)[field], 16)


def test_anvil_resumes_with_events_and_advanced_clock(tmp_path):
    with Anvil(7, tmp_path / "chain.json", ["--timestamp", str(GENESIS_TIME)]) as chain:
        emit_event(chain)
        expected_events = get_events(chain)
        genesis = chain.call_rpc("eth_getBlockByNumber", "0x0", False)["hash"]
    with Anvil(7, tmp_path / "chain.json") as chain:
        assert len(expected_events) == 1
        assert get_events(chain) == expected_events
        assert chain.call_rpc("eth_getBlockByNumber", "0x0", False)["hash"] == genesis
        assert chain.restored_save_time is None
        resumed_height = get_head_field(chain, "number")
        assert (
            get_head_field(chain, "timestamp") > GENESIS_TIME + 86400
        )  # the clock did not just resume
        wait_until(lambda: get_head_field(chain, "number") > resumed_height)


def test_anvil_resumes_from_last_save_after_kill(tmp_path):
    state_path = tmp_path / "chain.json"
    with Anvil(7, state_path) as chain:
        transaction_hash = emit_event(chain)["transactionHash"].to_0x_hex()
        wait_until(lambda: transaction_hash in state_path.read_text())
        expected_events, height = get_events(chain), get_head_field(chain, "number")
        os.kill(chain.process.pid, signal.SIGKILL)
    state_path.with_suffix(".exit").write_text('{"block": {"num')  # as if killed while dumping
    with Anvil(7, state_path) as chain:
        assert get_events(chain) == expected_events
        assert chain.restored_save_time is not None
        assert get_head_field(chain, "number") > height


def test_anvil_rejects_and_preserves_corrupt_state_file(tmp_path):
    state_path = tmp_path / "chain.json"
    state_path.write_text("{")
    with pytest.raises(ProgramError, match="is corrupt"), Anvil(7, state_path):
        pass
    assert state_path.read_text() == "{"


def test_deploy_admits_accounts_and_resolves_through_ens():
    with Anvil(31337) as base, Anvil(31338) as mainnet:
        earlier = local_chains.deploy(base.url, mainnet.url)
        deployed = local_chains.deploy(base.url, mainnet.url)
        assert earlier.registry != deployed.registry
        assert earlier.registrar != deployed.registrar

        def get_functions(chain, address, artifact):
            return (
                Web3(HTTPProvider(chain.url)).eth.contract(address, abi=artifact["abi"]).functions
            )

        registry = get_functions(base, deployed.registry, load_artifact("SkillRegistry"))
        registrar = get_functions(
            mainnet, deployed.registrar, load_artifact("SkillSubnameRegistrar")
        )
        ens = get_functions(mainnet, deployed.ens, toolchain.load_ens_artifact("ENSRegistry"))
        owner, *publishers, _ = (
            local_chains.get_development_account(role).address for role in local_chains.ROLES
        )
        assert registry.auditors().call() == publishers[:3] == list(deployed.auditors)
        assert all(registrar.isPublisher(publisher).call() for publisher in publishers)
        assert registry.owner().call() == registrar.owner().call() == owner
        for name in ("", local_chains.PARENT_NAME):
            assert ens.owner(raw_name_to_hash(name)).call() == owner

        transaction_hash = registrar.register(b"\xab" * 32, "csv").transact(
            {"from": deployed.relayer}
        )
        Web3(HTTPProvider(mainnet.url)).eth.wait_for_transaction_receipt(transaction_hash)
        client = ENS(HTTPProvider(mainnet.url))
        name = f"abababab.{local_chains.PARENT_NAME}"
        assert client.get_text(name, "skill_name") == "csv"
        assert client.get_text(name, "registry") == f"eip155:31337:{deployed.registry}"


def test_call_rpc_ignores_proxy_and_reports_failures(monkeypatch):
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    for variable in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(variable, f"http://{loopback.HOST}:{loopback.find_free_port()}")
    with Anvil(7) as chain:
        assert chain.call_rpc("eth_chainId") == "0x7"
        with pytest.raises(ProgramError, match="rejected eth_unknown"):
            chain.call_rpc("eth_unknown")
    with pytest.raises(ProgramError, match="did not respond to eth_chainId"):
        chain.call_rpc("eth_chainId")
