"""Mines Anvil blocks manually, and records them so that a reorg can mine them again."""

from typing import NamedTuple


class Block(NamedTuple):
    time: int
    transactions: tuple = ()


def build_transaction(contract, sender, function, *arguments):
    # Fixed fees, so that sending it again gives the same hash.
    data = contract.encode_abi(function, arguments)
    fees = {"gas": hex(1_000_000), "gasPrice": hex(10**10)}
    return {"from": sender, "to": contract.address, "data": data, **fees}


class Miner:
    def __init__(self, anvil):
        self.call_rpc = anvil.call_rpc
        self.call_rpc("evm_setAutomine", False)
        latest = self.call_rpc("eth_getBlockByNumber", "latest", False)
        self.base = int(latest["number"], 16)
        self.time = int(latest["timestamp"], 16)
        self.blocks = []
        self._reorg_count = 0

    @property
    def head(self):
        return self.base + len(self.blocks)

    def mine_block(self, *transactions, time=None):
        """Mine `transactions`. Reusing `time` reproduces a record, which omits the block number."""
        block = Block(time or self.time, transactions)
        for transaction in transactions:
            self.call_rpc("eth_sendTransaction", transaction)
        self.call_rpc("evm_mine", block.time)
        self.blocks.append(block)

    def mine_until(self, head):
        while self.head < head:
            self.mine_block()

    def roll_back_blocks(self, depth):
        """Remove the newest `depth` blocks, and return them."""
        kept_count = max(len(self.blocks) - depth, 0)
        self.blocks, removed_blocks = self.blocks[:kept_count], self.blocks[kept_count:]
        if removed_blocks:
            self.call_rpc("anvil_rollback", len(removed_blocks))
        self._reorg_count += 1  # A new coinbase makes every block hash differ.
        self.call_rpc("anvil_setCoinbase", f"0x{self._reorg_count + 0xF000:040x}")
        return removed_blocks

    def reorg_one_block_later(self, depth):
        """Mine the last `depth` blocks again one block later, which keeps the log head."""
        removed_blocks = self.roll_back_blocks(depth)
        for block in [Block(first.time) for first in removed_blocks[:1]] + removed_blocks:
            self.mine_block(*block.transactions, time=block.time)
