"""The signer interface, its implementation for a local key, and signature checks."""

from collections.abc import Mapping
from typing import Any, Protocol

from eth_account.messages import encode_typed_data
from eth_account.signers.local import LocalAccount
from eth_keys.constants import SECPK1_N
from eth_keys.datatypes import Signature
from eth_keys.exceptions import BadSignature
from eth_utils.crypto import keccak
from eth_utils.exceptions import ValidationError

from skillauditor_signer.errors import SigningError

TypedData = Mapping[str, Any]
"""An EIP-712 message in full: `types`, `primaryType`, `domain` and `message`."""


class Signer(Protocol):
    """An account that can sign. A signature is r, s and v, with v as 27 or 28."""

    address: str
    is_device: bool

    def sign_message(self, message: TypedData) -> bytes:
        """Sign an EIP-712 message."""

    def sign_transaction(self, payload: bytes) -> bytes:
        """Sign the Keccak-256 digest of `payload`, an unsigned EIP-1559 transaction."""


class KeySigner:
    """A signer whose key is in memory."""

    is_device = False

    def __init__(self, account: LocalAccount) -> None:
        self._account = account
        self.address: str = account.address

    def sign_message(self, message: TypedData) -> bytes:
        """Sign an EIP-712 message."""
        return self._sign_digest(hash_typed_data(message))

    def sign_transaction(self, payload: bytes) -> bytes:
        """Sign an unsigned EIP-1559 transaction."""
        return self._sign_digest(keccak(payload))

    def _sign_digest(self, digest: bytes) -> bytes:
        return bytes(self._account.unsafe_sign_hash(digest).signature)  # type: ignore[arg-type]


def hash_typed_data(message: TypedData) -> bytes:
    """Return the EIP-712 digest of `message`."""
    _, domain, body = encode_typed_data(full_message=dict(message))
    return keccak(b"\x19\x01" + domain + body)


def recover_signer(digest: bytes, signature: bytes) -> str | None:
    """Return the address that signed `digest`, or None if the contracts reject the encoding."""
    if len(signature) != 65 or int.from_bytes(signature[32:64]) > SECPK1_N // 2:
        return None
    try:
        parsed = Signature(signature[:64] + bytes([signature[64] - 27]))
        return parsed.recover_public_key_from_msg_hash(digest).to_checksum_address()
    except BadSignature, ValidationError, ValueError:
        return None


def verify_signature(signer: Signer, digest: bytes, signature: bytes) -> None:
    """Raise `SigningError` unless `signature` recovers to the address of `signer`."""
    if recover_signer(digest, signature) != signer.address:
        raise SigningError(
            f"the signature is not that of {signer.address} over what was shown, so it was "
            "discarded; on a Ledger, update the Ethereum app to 1.22 or later"
        )
