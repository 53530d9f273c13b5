"""An EIP-1559 transaction, and how its fees rise when it is replaced. No I/O."""

from typing import NamedTuple

import rlp
from eth_utils.crypto import keccak

GWEI = 10**9


class Payload(NamedTuple):
    """What a transaction does, regardless of its nonce and fees."""

    to: bytes
    """Empty to create a contract."""
    data: bytes


class Transaction(NamedTuple):
    """A transaction without value. The fields are in the order of their RLP encoding."""

    chain_id: int
    nonce: int
    priority_fee: int
    max_fee: int
    gas: int
    to: bytes
    data: bytes

    @property
    def payload(self) -> Payload:
        """The recipient and the calldata."""
        return Payload(self.to, self.data)

    def encode_unsigned(self) -> bytes:
        """Return the bytes that are hashed and signed, which a Ledger needs in full."""
        return self._encode()

    def encode_signed(self, signature: bytes) -> bytes:
        """Return the raw transaction, given `signature` as r, s and v."""
        r, s = int.from_bytes(signature[:32]), int.from_bytes(signature[32:64])
        return self._encode(signature[64] - 27, r, s)

    def compute_signing_hash(self) -> bytes:
        """Return the digest that is signed."""
        return keccak(self.encode_unsigned())

    def bump_fees(self, replaced: Transaction) -> Transaction:
        """Return a copy that outbids `replaced`. Mempools require both fees to rise by 10%."""
        priority_fee = max(self.priority_fee, replaced.priority_fee * 5 // 4 + 1)
        return self._replace(
            priority_fee=priority_fee,
            max_fee=max(self.max_fee, replaced.max_fee * 5 // 4 + 1, priority_fee),
        )

    def _encode(self, *signature: int) -> bytes:
        return b"\x02" + bytes(rlp.encode([*self[:6], 0, self.data, [], *signature]))
