"""Sign-In with Ethereum (EIP-4361): field validation, rendering and signature recovery."""

import re
from datetime import UTC, datetime

import msgspec
from eth_account import Account
from eth_account.messages import SignableMessage, encode_defunct
from eth_keys.exceptions import BadSignature
from eth_utils.address import is_checksum_address, is_checksum_formatted_address
from eth_utils.exceptions import ValidationError

# RFC 3986 character classes. None contains a line break, so no field can add a line.
_UNRESERVED_OR_SUB_DELIMITER = r"A-Za-z0-9\-._~!$&'()*+,;="
_PCHAR = rf"(?:[{_UNRESERVED_OR_SUB_DELIMITER}:@]|%[0-9A-Fa-f]{{2}})"
_URI = rf"[A-Za-z][A-Za-z0-9+.\-]*:(?:{_PCHAR}|[/?#\[\]])*"
_DATE_TIME = r"\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(?:\.\d+)?(?:[Zz]|[+-]\d\d:\d\d)"
_FIELD_PATTERNS = {
    "domain": rf"(?:{_PCHAR}|[\[\]])+",
    "address": r"0x[0-9A-Fa-f]{40}",
    "statement": rf"[{_UNRESERVED_OR_SUB_DELIMITER}:/?#\[\]@ ]*",
    "uri": _URI,
    "version": "1",
    "chain_id": r"eip155:\d{1,32}",
    "nonce": r"[A-Za-z0-9]{8,}",
    "issued_at": _DATE_TIME,
    "expiration_time": _DATE_TIME,
    "not_before": _DATE_TIME,
    "request_id": rf"{_PCHAR}*",
}


class SiweMessage(msgspec.Struct, rename="camel", omit_defaults=True, kw_only=True):
    """The fields of an EIP-4361 message, with `chain_id` in CAIP-2 form (`eip155:480`).

    Construction raises ValueError if a field does not match the EIP's grammar. URIs are checked
    for their scheme and characters only.
    """

    domain: str
    address: str
    uri: str
    version: str
    chain_id: str
    nonce: str
    issued_at: str
    statement: str | None = None
    expiration_time: str | None = None
    not_before: str | None = None
    request_id: str | None = None
    resources: list[str] | None = None

    def __post_init__(self) -> None:
        for name, pattern in _FIELD_PATTERNS.items():
            _validate_field(name, getattr(self, name), pattern)
        for resource in self.resources or ():
            _validate_field("resources", resource, _URI)
        if is_checksum_formatted_address(self.address) and not is_checksum_address(self.address):
            raise ValueError(f"address {self.address} has an invalid EIP-55 checksum")
        for timestamp in filter(None, (self.issued_at, self.expiration_time, self.not_before)):
            parse_timestamp(timestamp)

    @property
    def chain_number(self) -> int:
        """The EIP-155 chain ID."""
        return int(self.chain_id.removeprefix("eip155:"))

    def render_text(self) -> str:
        """Return the text that the wallet signs."""
        labeled_fields = {
            "URI": self.uri,
            "Version": self.version,
            "Chain ID": self.chain_number,
            "Nonce": self.nonce,
            "Issued At": self.issued_at,
            "Expiration Time": self.expiration_time,
            "Not Before": self.not_before,
            "Request ID": self.request_id,
        }
        lines = [f"{self.domain} wants you to sign in with your Ethereum account:"]
        lines += [self.address, ""]
        lines += [""] if self.statement is None else [self.statement, ""]
        lines += [f"{key}: {value}" for key, value in labeled_fields.items() if value is not None]
        if self.resources is not None:
            lines += ["Resources:", *(f"- {resource}" for resource in self.resources)]
        return "\n".join(lines)

    def encode_signable(self) -> SignableMessage:
        """Return the text as an EIP-191 personal message."""
        return encode_defunct(text=self.render_text())

    def is_valid_at(self, timestamp: datetime) -> bool:
        """Return whether `timestamp` is in the interval [`not_before`, `expiration_time`)."""
        if self.not_before and timestamp < parse_timestamp(self.not_before):
            return False
        return not self.expiration_time or timestamp < parse_timestamp(self.expiration_time)

    def is_signed_by_address(self, signature: bytes) -> bool:
        """Return whether `signature` is an ECDSA signature by the key of `address`."""
        if len(signature) != 65:
            return False
        try:
            signer: str = Account.recover_message(self.encode_signable(), signature=signature)
        except BadSignature, ValidationError, ValueError:  # r, s or v is out of range
            return False
        return signer.lower() == self.address.lower()


def parse_timestamp(text: str) -> datetime:
    """Convert an RFC 3339 timestamp to UTC. Raise ValueError if it is out of range."""
    try:
        return datetime.fromisoformat(text.upper()).astimezone(UTC)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"timestamp {text!r} is out of range") from error


def _validate_field(name: str, value: str | None, pattern: str) -> None:
    if value is not None and not re.fullmatch(pattern, value, re.ASCII):
        raise ValueError(f"{name} {value!r} does not match the EIP-4361 grammar")
