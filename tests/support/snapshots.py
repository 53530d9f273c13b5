"""One deployment on two Anvil chains, restored from a snapshot for each test."""

import time
from contextlib import ExitStack

from skillauditor_deploy import local_chains
from skillauditor_deploy.anvil import Anvil
from skillauditor_deploy.errors import ProgramError

# `restore_snapshot` undoes these. Any other `anvil_` or `evm_` method forces a new deployment.
REVERSIBLE_METHODS = {
    "anvil_dropAllTransactions",
    "anvil_dropTransaction",
    "anvil_getAutomine",
    "anvil_mine",
    "anvil_reorg",
    "anvil_rollback",
    "anvil_setBalance",
    "anvil_setCode",
    "anvil_setCoinbase",
    "anvil_setNextBlockBaseFeePerGas",
    "anvil_setNonce",
    "anvil_setStorageAt",
    "evm_increaseTime",
    "evm_mine",
    "evm_revert",
    "evm_setAutomine",
    "evm_setNextBlockTimestamp",
    "evm_setTime",
    "evm_snapshot",
}


class SnapshotAnvil(Anvil):
    """An Anvil that mines on each transaction and can return to a snapshot."""

    def __init__(self, chain_id):
        super().__init__(chain_id, block_time=None)
        self._is_reversible = True

    def call_rpc(self, method, *params):
        if method.startswith(("anvil_", "evm_")) and method not in REVERSIBLE_METHODS:
            self._is_reversible = False
        return super().call_rpc(method, *params)

    def stop(self):
        self._is_reversible = False
        super().stop()

    def get_head(self):
        return self.call_rpc("eth_getBlockByNumber", "latest", False)

    def take_snapshot(self):
        self._snapshot_head = self.get_head()
        self._snapshot_id = self.call_rpc("evm_snapshot")

    def restore_snapshot(self):
        """Revert to the snapshot and mine a block at the current time; return False on failure.

        It fails if the process was stopped, or if a reorg replaced the snapshot's block.
        """
        if not self._is_reversible:
            return False
        try:
            self.process.check_running()
            if not self.call_rpc("evm_revert", self._snapshot_id):
                return False
            if self.get_head() != self._snapshot_head:
                return False
            self.take_snapshot()  # evm_revert consumes the snapshot
            # A snapshot omits the mempool, mining mode, coinbase, base fee and clock.
            self.call_rpc("anvil_dropAllTransactions")
            self.call_rpc("evm_setAutomine", True)
            self.call_rpc("anvil_setCoinbase", self._snapshot_head["miner"])
            self.call_rpc("anvil_setNextBlockBaseFeePerGas", self._snapshot_head["baseFeePerGas"])
            self.call_rpc("evm_setTime", int(time.time()))
            self.call_rpc("evm_mine")
        except ProgramError:
            return False
        return True


class SharedDeployment:
    """The registry chain, the ENS chain and their contracts, shared by one process's tests."""

    def __init__(self):
        self.deployment = None
        self._exit_stack = ExitStack()

    def reset(self):
        """Restore both chains to their state after deployment, or deploy on new chains."""
        if self.deployment and self._restore_snapshots():
            return
        self.close()
        self.chain = self._exit_stack.enter_context(SnapshotAnvil(local_chains.REGISTRY_CHAIN_ID))
        self.ens_chain = self._exit_stack.enter_context(SnapshotAnvil(local_chains.ENS_CHAIN_ID))
        deployment = local_chains.deploy(self.chain.url, self.ens_chain.url)
        self.chain.take_snapshot()
        self.ens_chain.take_snapshot()
        # The first test starts at the same block number as every later one.
        assert self._restore_snapshots(), "cannot restore the snapshot of a new deployment"
        self.deployment = deployment

    def close(self):
        self.deployment = None
        self._exit_stack.close()

    def _restore_snapshots(self):
        return self.chain.restore_snapshot() and self.ens_chain.restore_snapshot()
