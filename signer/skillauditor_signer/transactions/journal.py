"""Each account's signed transactions, saved before they are sent."""

import os
from contextlib import suppress
from glob import escape, glob

import msgspec
from eth_utils.crypto import keccak
from web3 import Web3

from skillauditor.util.atomic_write import write_file
from skillauditor.util.text import to_hex
from skillauditor_signer.chain import ChainClient
from skillauditor_signer.keys import DEVELOPMENT_CHAIN_IDS
from skillauditor_signer.transactions.transaction import Transaction


class TransactionAttempt(msgspec.Struct):
    """A transaction and its signed encoding."""

    transaction: Transaction
    raw: bytes

    @property
    def hash(self) -> str:
        """The transaction hash."""
        return to_hex(keccak(self.raw))


class Journal:
    """One file for each account on a chain, with the attempts at the account's newest nonce."""

    def __init__(self, chain: ChainClient, home: str) -> None:
        self._chain, self._eth = chain, chain.web3.eth
        with chain.translate_errors():
            # Local chains share their ids and accounts, but not their first block.
            is_local = chain.id in DEVELOPMENT_CHAIN_IDS
            genesis_id = self._eth.get_block(0)["hash"].hex()[:8] if is_local else "0"
        self._prefix = os.path.join(home, "transactions", f"{chain.id}-{genesis_id}-")

    def get_path(self, address: str) -> str:
        """Return the path of the journal of `address`."""
        return f"{self._prefix}{address}.json"

    def save_attempts(self, address: str, attempts: list[TransactionAttempt]) -> None:
        """Replace the journal of `address` atomically."""
        write_file(self.get_path(address), msgspec.json.encode(attempts))

    def get_unmined_attempts(self, address: str) -> list[TransactionAttempt]:
        """Return the attempts of `address`, unless their nonce is no longer usable."""
        attempts = self._read_attempts(address)
        return (
            attempts
            if attempts and self._is_nonce_usable(address, attempts[-1].transaction.nonce)
            else []
        )

    def find_unmined_for_skill(self, skill: bytes) -> list[tuple[str, Transaction]]:
        """Return each unmined transaction whose calldata contains `skill`, with its sender.

        Outbid attempts are included, because any attempt can be the one that is mined.
        """
        unmined = []
        for path in glob(f"{escape(self._prefix)}0x{'[0-9a-fA-F]' * 40}.json"):
            address = path.removeprefix(self._prefix).removesuffix(".json")
            transactions = [
                attempt.transaction
                for attempt in self._read_attempts(address)
                if skill in attempt.transaction.data
            ]
            if transactions and self._is_nonce_usable(address, transactions[-1].nonce):
                unmined += [(address, transaction) for transaction in transactions]
        return unmined

    def _read_attempts(self, address: str) -> list[TransactionAttempt]:
        with (
            suppress(FileNotFoundError, msgspec.DecodeError),
            open(self.get_path(address), "rb") as file,
        ):
            return msgspec.json.decode(file.read(), type=list[TransactionAttempt])
        return []

    def _is_nonce_usable(self, address: str, nonce: int) -> bool:
        """Return False for a used nonce, and for one that follows a gap after a fork."""
        account, count = Web3.to_checksum_address(address), self._eth.get_transaction_count
        with self._chain.translate_errors():
            return count(account, "latest") <= nonce <= count(account, "pending")
