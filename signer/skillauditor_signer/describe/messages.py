"""The screen of an EIP-712 message, from its values as they are hashed."""

import re
from collections.abc import Mapping
from typing import Any

from eth_abi.abi import decode, encode
from eth_abi.exceptions import EncodingError

from skillauditor.util.text import escape_unprintable
from skillauditor_erc7730 import CONTRACTS, get_descriptor_path, load_resource
from skillauditor_signer.describe.screen import Screen, render_screen
from skillauditor_signer.describe.signatures import Parameter, parse_signature
from skillauditor_signer.errors import SigningError

_DOMAIN = "EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)"
_HEX = re.compile(r"0x(?:[0-9a-fA-F]{2})*")
_NUMBER = re.compile(r"[0-9]{1,78}|0x[0-9a-fA-F]{1,64}")


def describe_message(typed_data: Mapping[str, Any]) -> Screen:
    """Return the screen of a message. Raise `SigningError` unless a descriptor covers every value.

    The caller must check the domain's chain and address: any deployment may use a descriptor.
    """
    try:
        types = {name: _encode_type(name, members) for name, members in typed_data["types"].items()}
        key = types.pop(typed_data["primaryType"])
        domain, message = dict(typed_data["domain"]), dict(typed_data["message"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise SigningError("the data is not a full EIP-712 message") from error
    # Without the domain's type, signers derive this same one from the domain's keys.
    if types.pop("EIP712Domain", _DOMAIN) != _DOMAIN or types:
        raise SigningError("no descriptor covers the message's other types")
    name, version, *_ = _normalize_values(_DOMAIN, domain)
    for contract in CONTRACTS:
        descriptor = load_resource(get_descriptor_path("eip712", contract))
        expected = descriptor["context"]["eip712"]["domain"]
        is_same_domain = (expected["name"], expected["version"]) == (name, version)
        if is_same_domain and key in descriptor["display"]["formats"]:
            return render_screen(descriptor, key, _normalize_values(key, message))
    raise SigningError(
        escape_unprintable(f"no descriptor covers {key} for {name}, version {version}")
    )


def _encode_type(name: str, members: Any) -> str:
    pairs = [f"{member['type']} {member['name']}" for member in members]
    # A name with a comma in it could be parsed as two members.
    if not all(re.fullmatch(r"\w+(\[\d*\])* \w+", pair) for pair in pairs):
        raise ValueError(name)
    return f"{name}({','.join(pairs)})"


def _normalize_values(key: str, values: Mapping[str, object]) -> list[Any]:
    struct = parse_signature(key)
    names = [member.name for member in struct.parameters]
    if set(values) != set(names):
        raise SigningError(f"{struct.name} must have exactly these fields: {', '.join(names)}")
    return [_normalize_value(member, values[member.name]) for member in struct.parameters]


def _normalize_value(member: Parameter, value: object) -> Any:
    """Return `value` as it is hashed. Reject padding and conversions, in which signers differ."""
    value_error = SigningError(f"the message's {member.name} is not a valid {member.abi_type}")
    is_bytes = member.base_type.startswith("bytes")
    if isinstance(value, str):
        if is_bytes and _HEX.fullmatch(value):
            value = bytes.fromhex(value[2:])
        elif member.base_type.startswith("uint") and _NUMBER.fullmatch(value):
            value = int(value, 16 if value.startswith("0x") else 10)
    try:
        (normalized,) = decode([member.abi_type], encode([member.abi_type], [value]))
    except (EncodingError, UnicodeEncodeError) as error:
        raise value_error from error
    if is_bytes and normalized != value:
        raise value_error
    return normalized
