"""Builds large registry logs on Anvil, with Emitter.sol."""

import json
import subprocess
import time
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from eth_abi.abi import encode
from eth_utils.crypto import keccak

from benchmarks.environments import PROJECT_ROOT
from benchmarks.process import BenchmarkError
from skillauditor_deploy.anvil import Anvil
from skillauditor_deploy.local import toolchain

CONTRACTS_DIRECTORY = PROJECT_ROOT / "contracts"
_GAS_LIMIT = 2**31


class EmitterChain(Anvil):
    """An Anvil chain whose emitter contract has one auditor. It mines only on request."""

    def __init__(self, *, keep_history: bool = True) -> None:
        """Configure the chain. Mining many blocks is fast only with `keep_history=False`."""
        # Later forks keep block hashes in storage, which makes each block slower than the last.
        args = ["--gas-limit", str(_GAS_LIMIT), "--hardfork", "cancun"]
        super().__init__(args=args if keep_history else [*args, "--prune-history"], block_time=None)

    def start(self) -> None:
        """Start Anvil, deploy the emitter, and admit the auditor."""
        super().start()
        self.generated_stamp_count = 0
        self.auditor: str = self.call_rpc("eth_accounts")[0]
        self.address: str = self._send_transaction({"data": _compile_emitter()})["contractAddress"]
        self._call_emitter("admit", [], [])

    @property
    def settings(self) -> dict[str, Any]:
        """The `[registry]` table of a config file for this chain."""
        return {"chain_id": self.chain_id, "address": self.address, "rpc_urls": [self.url]}

    @property
    def record_count(self) -> int:
        """The log size that the contract reports."""
        call = {"to": self.address, "data": "0x" + keccak(text="logHead()")[:4].hex()}
        return int(self.call_rpc("eth_call", call, "latest")[:66], 16)

    def generate_stamps(
        self, blocks: int, events: int, gap: int = 0, *, with_report_digests: bool = True
    ) -> None:
        """Add `blocks` blocks of `events` stamps, each followed by `gap` empty blocks.

        Stamp n has the hash `make_skill_hash(n)`. No report is stored.
        """
        for _ in range(blocks):
            self._call_emitter(
                "fill",
                ["uint256", "uint256", "bool"],
                [self.generated_stamp_count, events, with_report_digests],
            )
            self.generated_stamp_count += events
            if gap:
                self.mine_blocks(gap)

    def stamp_skills(self, skills: Sequence[bytes]) -> None:
        """Stamp `skills` as safe, in one block."""
        self._call_emitter("stamp", ["bytes32[]"], [skills])

    def revoke_skill(self, skill: bytes) -> None:
        """Revoke `skill`, in a new block."""
        self._call_emitter("revoke", ["bytes32"], [skill])

    def mine_blocks(self, blocks: int = 1) -> None:
        """Mine `blocks` empty blocks. A single block updates the tip's timestamp."""
        for mined_count in range(0, blocks, 1000):
            self.call_rpc("anvil_mine", hex(min(blocks - mined_count, 1000)), "0x0")

    def _call_emitter(self, function: str, types: list[str], values: list[object]) -> None:
        selector = keccak(text=f"{function}({','.join(types)})")[:4]
        self._send_transaction(
            {"to": self.address, "data": "0x" + (selector + encode(types, values)).hex()}
        )

    def _send_transaction(self, call: dict[str, str]) -> Any:
        transaction_hash = self.call_rpc(
            "eth_sendTransaction", {"from": self.auditor, "gas": hex(_GAS_LIMIT), **call}
        )
        deadline = time.monotonic() + 120
        while (receipt := self.call_rpc("eth_getTransactionReceipt", transaction_hash)) is None:
            if time.monotonic() > deadline:
                raise BenchmarkError(f"Anvil did not mine {transaction_hash}")
            time.sleep(0.002)
        if receipt["status"] != "0x1":
            raise BenchmarkError("the emitter reverted; put fewer events in a block")
        return receipt


def make_skill_hash(index: int) -> bytes:
    """Return the skill hash of stamp `index` of `EmitterChain.generate_stamps`."""
    return sha256(index.to_bytes(32)).digest()


@cache
def _compile_emitter() -> str:
    paths = [Path(__file__).with_name("Emitter.sol"), *CONTRACTS_DIRECTORY.glob("*.sol")]
    request = {
        "language": "Solidity",
        "sources": {path.name: {"content": path.read_text("utf-8")} for path in paths},
        "settings": {
            "evmVersion": "cancun",
            "optimizer": {"enabled": True, "runs": 10_000},
            "outputSelection": {"Emitter.sol": {"Emitter": ["evm.bytecode.object"]}},
        },
    }
    solc = [
        toolchain.find_node(),
        CONTRACTS_DIRECTORY / "solc.js",
        toolchain.install_npm_packages(CONTRACTS_DIRECTORY),
    ]
    output = json.loads(subprocess.check_output(solc, input=json.dumps(request).encode()))
    if errors := output.get("errors"):
        raise BenchmarkError("".join(error["formattedMessage"] for error in errors))
    return "0x" + str(output["contracts"]["Emitter.sol"]["Emitter"]["evm"]["bytecode"]["object"])
