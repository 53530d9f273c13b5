"""Starting, stopping and resuming the local stack."""

import json
import os
import signal
import socket
import stat
import subprocess
import sys
import tomllib
from contextlib import ExitStack

import pytest
from eth_account import Account
from web3 import HTTPProvider, Web3

from skillauditor_contracts import load_artifact
from skillauditor_deploy.errors import ProgramError, StackError
from skillauditor_deploy.local import loopback, unprivileged
from skillauditor_deploy.stack import Stack
from support.polling import wait_until

SKILL = b"\xab" * 32


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "stack"


@pytest.fixture
def start_dev(directory):
    """Return a function that starts `skillauditor dev`, and returns its process and dev.json."""
    with ExitStack() as cleanup:

        def start(prefix=()):
            process = subprocess.Popen(
                [*prefix, sys.executable, "-m", "skillauditor_cli", "dev", "--dir", directory],
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
            cleanup.enter_context(process)
            cleanup.callback(process.terminate)
            is_ready = any("export SKILLAUDITOR_CONFIG=" in line for line in process.stdout)
            assert is_ready, process.stderr.read()
            return process, json.loads((directory / "dev.json").read_text())

        yield start


def stamp_skill(connection_info):
    web3 = Web3(HTTPProvider(connection_info["rpc_url"]))
    registry = web3.eth.contract(
        connection_info["registry"], abi=load_artifact("SkillRegistry")["abi"]
    )
    call = registry.functions.stamp(SKILL, 2, 90, b"\x01" * 32, 0)
    web3.eth.wait_for_transaction_receipt(call.transact({"from": connection_info["auditors"][0]}))


def is_stamped(connection_info):
    web3 = Web3(HTTPProvider(connection_info["rpc_url"]))
    registry = web3.eth.contract(
        connection_info["registry"], abi=load_artifact("SkillRegistry")["abi"]
    )
    return registry.functions.isVerified(SKILL).call()


def is_listed(connection_info):
    return loopback.is_reachable(f"{connection_info['node_url']}/v1/skills/0x{SKILL.hex()}")


def test_dev_leaves_no_process_and_resumes_after_each_signal(
    start_dev, directory, process_finder, monkeypatch
):
    monkeypatch.setenv("SKILLAUDITOR_DATABASE_URL", "postgresql://127.0.0.1:1/not-this-one")
    process, connection_info = start_dev()
    assert {"anvil", "postgres"} <= set(process_finder(directory))
    stamp_skill(connection_info)
    process.kill()
    process.wait()
    wait_until(lambda: not process_finder(directory))

    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        process, resumed = start_dev()
        assert resumed == connection_info
        assert is_stamped(connection_info)
        assert is_listed(connection_info)
        os.killpg(process.pid, stop_signal)  # as a terminal does
        assert process.wait(30) == 0
        assert "warning" not in process.stderr.read()
        assert process_finder(directory) == []
        assert not (directory / "dev.json").exists()


def test_stack_stops_when_chain_is_killed_and_warns_on_resume(directory, process_finder):
    with pytest.raises(ProgramError, match=r"31337\) was killed"), Stack(directory) as stack:
        stamp_skill(stack.connection_info)
        wait_until(lambda: is_listed(stack.connection_info))
        stack.chain.save_state()
        os.kill(stack.chain.process.pid, signal.SIGKILL)
        stack.monitor_processes()
    assert process_finder(directory) == []

    with stack.config.open("a") as config:
        config.write("\n[policy]\nmin_auditors = 2\n")
    port_listener = socket.create_server((loopback.HOST, stack.chain.port))
    with port_listener, Stack(directory) as resumed:
        (warning,) = resumed.warnings
        assert "chain 31337" in warning
        assert is_stamped(resumed.connection_info)
        assert is_listed(resumed.connection_info)
        assert resumed.chain.port != stack.chain.port
        assert resumed.ens_chain.port == stack.ens_chain.port
        settings = tomllib.loads(resumed.config.read_text())
        assert settings["policy"] == {"min_auditors": 2}
        assert settings["registry"]["rpc_urls"] == [resumed.chain.url]

        with pytest.raises(ProgramError, match="in use by another process"), Stack(directory):
            pass
        assert json.loads((directory / "dev.json").read_text()) == resumed.connection_info
        key = directory / settings["signer"]["key"]
        assert (
            Account.from_key(key.read_text().strip()).address
            == resumed.connection_info["auditors"][0]
        )
        for secret in (*key.parent.iterdir(), resumed.config, directory / "dev.json"):
            assert stat.S_IMODE(secret.stat().st_mode) == 0o600

    for state_path in (directory / "chains").glob("registry.*"):
        state_path.unlink()
    with pytest.raises(StackError, match="has lost its contract"), Stack(directory):
        pass


def test_node_drops_stamp_that_killed_chain_lost(directory):
    state_path = directory / "chains" / "registry.json"
    with Stack(directory) as stack:
        state_before_stamp = state_path.read_bytes()
        stamp_skill(stack.connection_info)
        wait_until(lambda: is_listed(stack.connection_info))
        os.kill(stack.chain.process.pid, signal.SIGKILL)
    state_path.write_bytes(state_before_stamp)  # as if the kill had come before the next save
    with Stack(directory) as stack:
        assert len(stack.warnings) == 1
        assert not is_stamped(stack.connection_info)
        assert not is_listed(stack.connection_info)


def test_stack_stops_all_services_when_node_fails_to_start(directory, process_finder):
    directory.mkdir()
    (directory / "stack.lock").touch()
    (directory / "skillauditor.toml").write_text('[policy]\nmin_score = "high"\n')
    with pytest.raises(ProgramError, match=r"the node exited.*min_score"), Stack(directory):
        pass
    assert process_finder(directory) == []
    assert not (directory / "dev.json").exists()


def test_stack_rejects_and_preserves_non_empty_directory(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(StackError, match="not empty"), Stack(tmp_path):
        pass
    assert os.listdir(tmp_path) == ["notes.txt"]


@pytest.mark.skipif(os.geteuid() != 0, reason="every other test here is already a non-root run")
def test_dev_runs_without_root(start_dev, directory, process_finder):
    directory.mkdir()
    os.chown(directory, *unprivileged.get_nobody_ids())
    process, connection_info = start_dev(
        unprivileged.build_command_prefix(directory, sys.base_prefix)
    )
    assert loopback.is_reachable(f"{connection_info['node_url']}/healthz")
    process.terminate()
    assert process.wait(30) == 0
    assert {path.stat().st_uid for path in directory.rglob("*")} == {
        unprivileged.get_nobody_ids()[0]
    }
    assert process_finder(directory) == []
