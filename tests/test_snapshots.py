"""The shared deployment behind the `world` fixture keeps nothing from the previous test."""

import os
import signal
import time

import pytest

from skillauditor_deploy.errors import ProgramError


def send_transfer(chain):
    sender, recipient = chain.call_rpc("eth_accounts")[:2]
    return chain.call_rpc("eth_sendTransaction", {"from": sender, "to": recipient, "value": "0x1"})


def get_state(shared_deployment):
    chain = shared_deployment.chain
    head = chain.get_head()
    return {
        "header": [head[field] for field in ("number", "miner", "baseFeePerGas", "gasLimit")],
        "automine": chain.call_rpc("anvil_getAutomine"),
        "mempool": chain.call_rpc("txpool_status"),
        "balance": chain.call_rpc("eth_getBalance", shared_deployment.deployment.relayer, "latest"),
        "code": len(chain.call_rpc("eth_getCode", shared_deployment.deployment.registry, "latest")),
    }


def leave_pending_transaction(chain):
    chain.call_rpc("evm_setAutomine", False)
    send_transfer(chain)


def kill_process(chain):
    os.kill(chain.process.pid, signal.SIGKILL)
    with pytest.raises(ProgramError):
        chain.process.wait_until(lambda: False)


def replace_snapshot_block(chain):
    chain.call_rpc("anvil_rollback", 2)
    chain.call_rpc("anvil_mine", "0x5", "0x0")


REVERSIBLE_CHANGES = {
    "balance": lambda chain: chain.call_rpc(
        "anvil_setBalance", chain.call_rpc("eth_accounts")[4], "0x0"
    ),
    "base_fee": lambda chain: chain.call_rpc("anvil_setNextBlockBaseFeePerGas", hex(10**12)),
    "coinbase": lambda chain: chain.call_rpc("anvil_setCoinbase", "0x" + "11" * 20),
    "future_blocks": lambda chain: chain.call_rpc("anvil_mine", "0x5", "0x1000"),
    "next_timestamp": lambda chain: chain.call_rpc(
        "evm_setNextBlockTimestamp", int(time.time()) + 999
    ),
    "past_clock": lambda chain: chain.call_rpc("evm_setTime", 1_700_000_000),
    "pending_transaction": leave_pending_transaction,
    "shallow_reorg": lambda chain: chain.call_rpc("anvil_rollback", 1),
}
IRREVERSIBLE_CHANGES = {
    "deep_reorg": replace_snapshot_block,
    "gas_limit": lambda chain: chain.call_rpc("evm_setBlockGasLimit", hex(10**6)),
    "killed": kill_process,
}
CHANGES = REVERSIBLE_CHANGES | IRREVERSIBLE_CHANGES


@pytest.mark.parametrize("change", CHANGES)
def test_reset_restores_chain_state(shared_deployment, change):
    shared_deployment.reset()
    expected_state, deployment = get_state(shared_deployment), shared_deployment.deployment
    CHANGES[change](shared_deployment.chain)

    start_time = int(time.time())
    shared_deployment.reset()

    timestamp = int(shared_deployment.chain.get_head()["timestamp"], 16)
    assert start_time - 1 <= timestamp <= time.time() + 1  # Anvil truncates its clock offset
    assert get_state(shared_deployment) == expected_state
    assert (shared_deployment.deployment is deployment) == (change in REVERSIBLE_CHANGES)
