"""The commands of Ledger's Ethereum app, as bytes. No I/O."""

import re
from collections.abc import Iterator
from typing import Any

from eth_utils.conversions import to_bytes

from skillauditor.errors import ConfigError
from skillauditor.util.text import escape_unprintable
from skillauditor_signer.errors import SigningError
from skillauditor_signer.keys.signers import TypedData

DEFAULT_DERIVATION_PATH = "m/44'/60'/0'/0/0"

_ADDRESS, _TRANSACTION, _CONFIGURATION, _MESSAGE, _TYPE, _VALUE = 0x02, 0x04, 0x06, 0x0C, 0x1A, 0x1C
_STRUCT, _FIELD = 0x00, 0xFF
_MAX_DATA_BYTES = 255
_HARDENED = 2**31

_SIZED = 0x40
_UNSIZED_TYPES = {"address": 3, "string": 5}


def encode_path(text: str) -> bytes:
    """Encode a BIP-32 derivation path. Raise `ConfigError` if `text` is invalid."""
    matches = [
        re.fullmatch(r"([0-9]{1,10})(['hH]?)", s) for s in text.removeprefix("m/").split("/")
    ]
    indexes = [
        int(match[1]) + _HARDENED * bool(match[2])
        for match in matches
        if match and int(match[1]) < _HARDENED
    ]
    if len(indexes) != len(matches) or len(matches) > 10:
        raise ConfigError(
            f'"{escape_unprintable(text, 80)}" is not a derivation path like '
            f"{DEFAULT_DERIVATION_PATH}"
        )
    return bytes([len(indexes)]) + b"".join(index.to_bytes(4) for index in indexes)


def encode_get_configuration() -> bytes:
    """Encode the command that returns the app's settings and version."""
    return _encode_command(_CONFIGURATION, 0, 0, b"")


def encode_get_address(path: bytes) -> bytes:
    """Encode the command that returns the public key and address at `path`."""
    return _encode_command(_ADDRESS, 0, 0, path)


def encode_sign_transaction(path: bytes, payload: bytes) -> list[bytes]:
    """Encode the commands that sign the unsigned transaction `payload`."""
    chunks = enumerate(_split_chunks(path + payload))
    return [
        _encode_command(_TRANSACTION, 0x80 if index else 0, 0, chunk) for index, chunk in chunks
    ]


def encode_sign_message(path: bytes, typed_data: TypedData) -> list[bytes]:
    """Encode every type and value, so that the device hashes and signs what it shows."""
    return [
        *_encode_types(typed_data),
        *_encode_values(typed_data, "EIP712Domain", typed_data["domain"]),
        *_encode_values(typed_data, typed_data["primaryType"], typed_data["message"]),
        _encode_command(_MESSAGE, 0, 1, path),
    ]


def _encode_types(typed_data: TypedData) -> Iterator[bytes]:
    for struct, fields in typed_data["types"].items():
        yield _encode_command(_TYPE, 0, _STRUCT, struct.encode())
        for field in fields:
            name = field["name"].encode()
            yield _encode_command(
                _TYPE, 0, _FIELD, _encode_type(field["type"]) + bytes([len(name)]) + name
            )


def _encode_type(name: str) -> bytes:
    """Encode a field type. Only the types in the contracts' messages are supported."""
    if name in _UNSIZED_TYPES:
        return bytes([_UNSIZED_TYPES[name]])
    if match := re.fullmatch(r"(uint|bytes)([0-9]+)", name):
        size = int(match[2])
        return bytes([_SIZED | 2, size // 8] if match[1] == "uint" else [_SIZED | 6, size])
    raise SigningError(f"a field of type {name} cannot be sent to a Ledger")


def _encode_values(typed_data: TypedData, struct: str, values: TypedData) -> Iterator[bytes]:
    yield _encode_command(_VALUE, 0, _STRUCT, struct.encode())
    for field in typed_data["types"][struct]:
        value = _encode_value(field["type"], values[field["name"]])
        *leading_chunks, last_chunk = _split_chunks(len(value).to_bytes(2) + value)
        yield from (_encode_command(_VALUE, 1, _FIELD, chunk) for chunk in leading_chunks)
        yield _encode_command(_VALUE, 0, _FIELD, last_chunk)


def _encode_value(abi_type: str, value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode() if abi_type == "string" else to_bytes(hexstr=value)
    return to_bytes(value)


def _split_chunks(data: bytes) -> list[bytes]:
    return [
        data[offset : offset + _MAX_DATA_BYTES] for offset in range(0, len(data), _MAX_DATA_BYTES)
    ]


def _encode_command(instruction: int, p1: int, p2: int, data: bytes) -> bytes:
    return bytes([0xE0, instruction, p1, p2, len(data)]) + data
