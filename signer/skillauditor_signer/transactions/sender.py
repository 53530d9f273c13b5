"""Gets one transaction mined and confirmed, despite crashes, drops, low fees and forks.

Each signed transaction is written to a journal before it is broadcast. While the journal's nonce is
unused, every further attempt has that same nonce, so at most one attempt can be mined.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from web3 import Web3
from web3.exceptions import TransactionNotFound
from web3.types import TxReceipt

from skillauditor.config import SignerSettings
from skillauditor.errors import NetworkError
from skillauditor.util.text import format_duration, to_hex
from skillauditor_signer.chain import ChainClient, ContractRevertError
from skillauditor_signer.contract import decode_call
from skillauditor_signer.errors import SigningError, UserDeclinedError
from skillauditor_signer.keys import DEVELOPMENT_CHAIN_IDS, reject_development_key
from skillauditor_signer.keys.signers import Signer, verify_signature
from skillauditor_signer.precedence import decode_entry_updates
from skillauditor_signer.prompts import Prompter
from skillauditor_signer.transactions.journal import Journal, TransactionAttempt
from skillauditor_signer.transactions.transaction import GWEI, Payload, Transaction

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 4
DEFAULT_CONFIRMATIONS = 3
LOCK_TIMEOUT_SECONDS = 600

_REPLACEABLE_FUNCTION_PREFIXES = ("stamp", "register", "deployment")


class _MinedAttempt(NamedTuple):
    payload: Payload
    receipt: TxReceipt


class TransactionSender:
    """Sends from one account: call `sign_transaction`, then `broadcast_transaction`.

    Hold `lock_account` around both. `review` sees each transaction before it is signed, and raises
    to stop it.
    """

    def __init__(
        self,
        chain: ChainClient,
        signer: Signer,
        home: str,
        settings: SignerSettings,
        prompter: Prompter,
        review: Callable[[Transaction], None] = lambda _: None,
    ) -> None:
        reject_development_key(signer.address, chain.id)
        self._chain, self._eth = chain, chain.web3.eth
        self._signer, self._address = signer, Web3.to_checksum_address(signer.address)
        self._home, self._settings = home, settings
        self._prompter, self._review = prompter, review

    def check_funds(self) -> None:
        """Raise `SigningError` if the account has no ETH."""
        with self._chain.translate_errors():
            if not self._eth.get_balance(self._address):
                raise SigningError(f"{self._address} has no ETH for gas on chain {self._chain.id}")

    @contextmanager
    def lock_account(self) -> Iterator[None]:
        """Lock the account exclusively. Raise `SigningError` after `LOCK_TIMEOUT_SECONDS`."""
        path = self._journal.get_path(self._address)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        lock = FileLock(path + ".lock")
        holder = f"another command that is sending from {self._address}"
        try:
            lock.acquire(blocking=False)
        except Timeout:
            # The holder may be waiting at a prompt in another terminal.
            self._prompter.show_message(f"waiting for {holder}")
            try:
                lock.acquire(LOCK_TIMEOUT_SECONDS)
            except Timeout as error:
                raise SigningError(f"{holder} has not finished; answer it or stop it") from error
        try:
            yield
        finally:
            lock.release()

    def sign_transaction(self, payload: Payload) -> list[TransactionAttempt]:
        """Return the attempts at the account's next nonce, of which the last has `payload`.

        An unmined transaction with the same payload is reused. Any other is finished or replaced.
        The new signature is not journaled yet, because any later command may send the journal.

        Raises:
            SigningError: The call reverts, the fees are too high, or the signer fails or declines.
        """
        with self._chain.translate_errors():
            attempts = self._journal.get_unmined_attempts(self._address)
            if attempts and attempts[-1].transaction.payload == payload:
                return attempts
            if attempts:
                attempts = self._finish_or_replace(attempts, payload)
            return [*attempts, self._sign_attempt(payload, attempts)]

    def broadcast_transaction(self, attempts: list[TransactionAttempt]) -> TxReceipt:
        """Journal and broadcast the result of `sign_transaction`, and return the confirmed receipt.

        Raises:
            SigningError: The transaction reverted, was not mined, or lost its nonce to another.
            NetworkError: The endpoint failed, or no block confirmed the transaction.
        """
        with self._chain.translate_errors():
            payload, receipt = self._broadcast_until_mined(attempts)
        if payload != attempts[-1].transaction.payload:
            raise SigningError("an earlier transaction was mined first; run the command again")
        if not receipt["status"]:
            transaction_hash = to_hex(bytes(receipt["transactionHash"]))
            raise SigningError(f"transaction {transaction_hash} reverted; run the command again")
        return receipt

    @cached_property
    def _journal(self) -> Journal:
        return Journal(self._chain, self._home)

    def _finish_or_replace(
        self, attempts: list[TransactionAttempt], payload: Payload
    ) -> list[TransactionAttempt]:
        """Resolve another command's unmined `attempts`. Return those that `payload` must outbid."""
        show_message, earlier = self._prompter.show_message, attempts[-1].transaction.payload
        function = decode_call(earlier.data)[0] if earlier.to else "deployment"
        description = f"the unmined {function} {attempts[-1].hash}"
        if earlier_updates := decode_entry_updates(earlier.data, self._address):
            description += f", of {to_hex(earlier_updates[0].skill)}"
        if len(earlier_updates) > 1:
            description += f" and {len(earlier_updates) - 1} more"
        is_same_contract = payload.to == earlier.to
        updates = decode_entry_updates(payload.data, self._address) if is_same_contract else []
        # Canceling the update of one of these skills could leave it verified.
        skills_at_risk = [
            to_hex(old.skill)
            for old in earlier_updates
            if not (old.is_approval or any(new.has_precedence_over(old) for new in updates))
        ]
        if skills_at_risk:
            show_message(f"first finishing {description}")
            mined = None
            with suppress(ContractRevertError):
                mined = self._broadcast_until_mined(attempts)
            if not (mined and mined.payload == earlier and mined.receipt["status"]):
                heading = "it failed; run its command again, or these skills may stay verified:"
                show_message("\n  ".join((heading, *skills_at_risk)))
            if mined:
                return []
        # An owner's call may be urgent, or an irreversible mistake. Only the owner knows which.
        elif not (
            function.startswith(_REPLACEABLE_FUNCTION_PREFIXES)
            or self._prompter.confirm(f"Cancel {description}?")
        ):
            raise UserDeclinedError(
                "nothing was signed; to finish that call, run its command again"
            )
        show_message(f"replacing {description}")
        return attempts

    def _broadcast_until_mined(self, attempts: list[TransactionAttempt]) -> _MinedAttempt:
        """Broadcast the last attempt, and append ones with higher fees until any is mined."""
        for retry_count in range(MAX_ATTEMPTS):
            if retry_count:
                attempts.append(self._sign_attempt(attempts[-1].transaction.payload, attempts))
            self._journal.save_attempts(self._address, attempts)
            if self._send_attempt(attempts[-1]) and (mined := self._wait_until_confirmed(attempts)):
                return mined
        raise SigningError(
            f"transaction {attempts[-1].hash} is not mined yet; run the same command again, which "
            "will not make a duplicate"
        )

    def _build_transaction(self, payload: Payload, replaced: Transaction | None) -> Transaction:
        request: Any = {"from": self._address, "data": payload.data}
        if payload.to:
            request["to"] = Web3.to_checksum_address(payload.to)
        # Storage that is written in another block than the estimate's can cost more.
        with self._chain.translate_errors():
            gas = self._eth.estimate_gas(request, "latest") * 6 // 5 + 30_000
        priority_fee = self._eth.max_priority_fee
        max_fee = 2 * self._eth.get_block("latest")["baseFeePerGas"] + priority_fee
        get_nonce = self._eth.get_transaction_count
        nonce = replaced.nonce if replaced else get_nonce(self._address, "pending")
        transaction = Transaction(self._chain.id, nonce, priority_fee, max_fee, gas, *payload)
        if replaced:
            transaction = transaction.bump_fees(replaced)
        if transaction.max_fee > self._settings.max_fee_gwei * GWEI:
            raise SigningError(
                f"gas would cost up to {transaction.max_fee / GWEI:.0f} gwei, over "
                f"max_fee_gwei = {self._settings.max_fee_gwei}; wait, or raise the limit"
            )
        if self._eth.get_balance(self._address) < gas * transaction.max_fee:
            raise SigningError(f"{self._address} has too little ETH on chain {self._chain.id}")
        return transaction

    def _sign_attempt(
        self, payload: Payload, attempts: list[TransactionAttempt]
    ) -> TransactionAttempt:
        replaced = attempts[-1].transaction if attempts else None
        transaction = self._build_transaction(payload, replaced)
        self._review(transaction)
        signature = self._signer.sign_transaction(transaction.encode_unsigned())
        verify_signature(self._signer, transaction.compute_signing_hash(), signature)
        return TransactionAttempt(transaction, transaction.encode_signed(signature))

    def _send_attempt(self, attempt: TransactionAttempt) -> bool:
        """Send `attempt` to the endpoint. Return False if its fees are too low."""
        logger.debug("broadcasting %s, nonce %d", attempt.hash, attempt.transaction.nonce)
        try:
            with self._chain.translate_errors():
                self._eth.send_raw_transaction(attempt.raw)
        except SigningError as error:
            message = str(error).lower()
            if "underpriced" in message or "base fee" in message:
                return False
            if not any(fragment in message for fragment in ("already", "known", "nonce too low")):
                raise
        return True

    def _wait_until_confirmed(self, attempts: list[TransactionAttempt]) -> _MinedAttempt | None:
        """Return the attempt that is confirmed, or None if none is mined in `signer.patience`."""
        default_depth = 1 if self._chain.id in DEVELOPMENT_CHAIN_IDS else DEFAULT_CONFIRMATIONS
        depth, timeout = self._settings.confirmations or default_depth, self._settings.patience
        deadline = time.monotonic() + timeout
        poll_interval, was_mined = 0.005, False
        while True:
            mined = self._find_mined_attempt(attempts)
            if mined and self._eth.block_number - mined.receipt["blockNumber"] + 1 >= depth:
                logger.debug("confirmed in block %d", mined.receipt["blockNumber"])
                return mined
            if was_mined and not mined:
                self._prompter.show_message("a fork undid the transaction; sending it again")
                self._send_attempt(attempts[-1])
            if was_mined != bool(mined):
                was_mined, deadline = bool(mined), time.monotonic() + timeout
            if time.monotonic() > deadline:
                break
            time.sleep(poll_interval := min(poll_interval * 1.5, 1))
        if mined:
            transaction_hash = to_hex(bytes(mined.receipt["transactionHash"]))
            raise NetworkError(f"{transaction_hash} was mined, but no block has confirmed it yet")
        nonce = attempts[-1].transaction.nonce
        if self._eth.get_transaction_count(self._address, "latest") > nonce:
            raise SigningError(f"another transaction used nonce {nonce}; run the command again")
        self._prompter.show_message(f"not mined after {format_duration(timeout)}; raising the fees")
        return None

    def _find_mined_attempt(self, attempts: list[TransactionAttempt]) -> _MinedAttempt | None:
        for attempt in reversed(attempts):
            with suppress(TransactionNotFound):
                receipt = self._eth.get_transaction_receipt(attempt.hash)  # type: ignore[arg-type]
                return _MinedAttempt(attempt.transaction.payload, receipt)
        return None
