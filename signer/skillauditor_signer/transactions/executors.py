"""Executes contract calls with a key or a Ledger, or exports them for a Safe."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import partial

from web3 import Web3

from skillauditor.config import Config
from skillauditor.util.atomic_write import write_file
from skillauditor.util.text import parse_address, to_hex
from skillauditor_signer.chain import ContractRevertError
from skillauditor_signer.contract import Contract, ContractCall
from skillauditor_signer.errors import StaleStateError
from skillauditor_signer.keys.signers import Signer
from skillauditor_signer.prompts import Prompter, request_approval, show_screen
from skillauditor_signer.transactions.safe import encode_safe_batch
from skillauditor_signer.transactions.sender import TransactionSender
from skillauditor_signer.transactions.transaction import Payload, Transaction


class AccountExecutor:
    """An account that signs and sends its own transactions.

    Without `requires_confirmation`, as for a relayer, they are checked but not shown.
    """

    def __init__(
        self, config: Config, signer: Signer, prompter: Prompter, *, requires_confirmation: bool
    ) -> None:
        self.signer, self.address = signer, signer.address
        self._config, self._prompter = config, prompter
        self._requires_confirmation = requires_confirmation

    def check_funds(self, contract: Contract) -> None:
        """Raise `SigningError` if the account has no ETH on the chain of `contract`."""
        self._create_sender(contract).check_funds()

    def execute_calls(self, calls: Sequence[ContractCall]) -> bool:
        """Sign and broadcast `calls`, and return True. Raise as `sign_call` does."""
        for call in calls:
            with self.sign_call(call) as broadcast:
                broadcast()
        return True

    @contextmanager
    def sign_call(self, call: ContractCall) -> Iterator[Callable[[], object]]:
        """Sign `call`, and yield a function that broadcasts it and waits for its confirmation.

        The account stays locked meanwhile. If the function is not called, the call is never sent.

        Raises:
            StaleStateError: The call would revert in the contract's current state.
            SigningError: The call cannot be signed or mined.
        """
        # Race: the state may have changed at a prompt. A call that would revert must not replace
        # the account's unmined transaction.
        if reason := call.contract.get_revert_reason(call.data, self.address):
            raise StaleStateError(reason)
        sender = self._create_sender(call.contract)
        payload = Payload(to=parse_address(call.contract.address), data=call.data)
        try:
            with sender.lock_account():
                yield partial(sender.broadcast_transaction, sender.sign_transaction(payload))
        except ContractRevertError as error:
            raise StaleStateError(call.contract.decode_revert_reason(error.data)) from error

    def _create_sender(self, contract: Contract) -> TransactionSender:
        config, review = self._config, partial(self._review_transaction, contract)
        return TransactionSender(
            contract.chain, self.signer, config.home, config.signer, self._prompter, review
        )

    def _review_transaction(self, contract: Contract, transaction: Transaction) -> None:
        screen = ContractCall(contract, transaction.data).build_screen()
        if self._requires_confirmation or self.signer.is_device:
            max_cost = Decimal(transaction.gas * transaction.max_fee).scaleb(-18).normalize()
            context = [
                ("From", self.address),
                ("To", f"{Web3.to_checksum_address(transaction.to)} ({contract.name})"),
                ("Chain", str(transaction.chain_id)),
                ("Max fees", f"{max_cost:f} ETH"),
                ("Signing hash", to_hex(transaction.compute_signing_hash())),
            ]
            show_screen(self._prompter, screen, context)
            request_approval(self._prompter, on_device=self.signer.is_device)


class SafeBatchExporter:
    """Writes calls to the file at `path`, for the owners of the Safe at `address` to sign."""

    def __init__(self, address: str, path: str, prompter: Prompter) -> None:
        self.address: str = Web3.to_checksum_address(parse_address(address))
        self._path, self._prompter = path, prompter

    def execute_calls(self, calls: Sequence[ContractCall]) -> bool:
        """Review and write `calls`. Return False, because the Safe has yet to execute them."""
        self.review_calls(calls)
        self.write_batch(calls)
        return False

    def review_calls(self, calls: Sequence[ContractCall]) -> None:
        """Show each call. Raise `SigningError` if one would revert."""
        for call in calls:
            call.simulate(self.address)
            context = [("From", self.address), ("To", call.contract.address)]
            show_screen(self._prompter, call.build_screen(), context)

    def write_batch(self, calls: Sequence[ContractCall]) -> None:
        """Write the file that the Safe's Transaction Builder imports."""
        write_file(self._path, encode_safe_batch(self.address, calls))
        message = f"wrote {self._path}; import it in the Safe's Transaction Builder"
        self._prompter.show_message(message)
