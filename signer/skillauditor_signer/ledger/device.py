"""One account of a Ledger, as a signer."""

import logging
from collections.abc import Sequence

from eth_utils.address import to_checksum_address
from eth_utils.crypto import keccak

from skillauditor_signer.errors import SigningError
from skillauditor_signer.keys.signers import Signer, TypedData
from skillauditor_signer.ledger import apdu
from skillauditor_signer.ledger.status import (
    STATUS_OK,
    RequestKind,
    make_protocol_error,
    make_status_error,
)
from skillauditor_signer.ledger.transport import Exchange, open_transport

logger = logging.getLogger(__name__)

# Earlier apps can hash an EIP-712 message wrongly.
MIN_APP_VERSION = (1, 22, 0)


class LedgerSigner:
    """Reconnects for each signature, because opening an app re-enumerates the device."""

    is_device = True

    def __init__(self, path: bytes) -> None:
        self._path = path
        with open_transport() as exchange:
            self.address = self._fetch_address(exchange)

    def sign_message(self, message: TypedData) -> bytes:
        """Sign an EIP-712 message. Raise `SigningError` if the device fails or rejects it."""
        return self._request_signature(apdu.encode_sign_message(self._path, message), "message")

    def sign_transaction(self, payload: bytes) -> bytes:
        """Sign a transaction. Raise `SigningError` if the device fails or rejects it."""
        return self._request_signature(
            apdu.encode_sign_transaction(self._path, payload), "transaction"
        )

    def _request_signature(self, commands: Sequence[bytes], request: RequestKind) -> bytes:
        with open_transport() as exchange:
            if self._fetch_address(exchange) != self.address:
                raise SigningError(f"this is another Ledger; plug in the one with {self.address}")
            logger.debug("asking the Ledger to sign a %s as %s", request, self.address)
            for command in commands:
                response = _send_command(exchange, command, request)
        # v comes first, and is 0 or 1 for a transaction.
        if len(response) != 65 or response[0] not in (0, 1, 27, 28):
            raise make_protocol_error()
        return response[1:] + bytes([27 + response[0] % 27])

    def _fetch_address(self, exchange: Exchange) -> str:
        _check_version(_send_command(exchange, apdu.encode_get_configuration(), "account"))
        response = _send_command(exchange, apdu.encode_get_address(self._path), "account")
        address = keccak(response[2:66])[12:]
        if response[:2] != b"\x41\x04" or response[66:].lower() != b"\x28" + address.hex().encode():
            raise make_protocol_error()
        return to_checksum_address(address)


def open_ledger(derivation_path: str | None) -> Signer:
    """Open the account at `derivation_path`. Raise `ConfigError` or `SigningError` on failure."""
    return LedgerSigner(apdu.encode_path(derivation_path or apdu.DEFAULT_DERIVATION_PATH))


def _send_command(exchange: Exchange, command: bytes, request: RequestKind) -> bytes:
    response = exchange(command)
    if len(response) < 2:
        raise make_protocol_error()
    if (status_word := int.from_bytes(response[-2:])) != STATUS_OK:
        raise make_status_error(status_word, request)
    return response[:-2]


def _check_version(configuration: bytes) -> None:
    if len(configuration) < 4:
        raise make_protocol_error()
    if (version := tuple(configuration[1:4])) < MIN_APP_VERSION:
        actual, required = (".".join(map(str, numbers)) for numbers in (version, MIN_APP_VERSION))
        raise SigningError(
            f"the Ledger's Ethereum app is version {actual}; update it to {required} or later"
        )
