"""The screen of a contract call, from its calldata alone."""

from eth_abi.abi import decode, encode
from eth_abi.exceptions import DecodingError
from eth_utils.crypto import keccak

from skillauditor.util.text import escape_unprintable, to_hex
from skillauditor_erc7730 import CONTRACTS, get_descriptor_path, load_resource
from skillauditor_signer.describe.screen import Screen, render_screen
from skillauditor_signer.describe.signatures import Signature, parse_signature
from skillauditor_signer.errors import SigningError


def describe_call(contract: str, data: bytes) -> Screen:
    """Return the screen of a call. Raise `SigningError` unless a descriptor covers every byte."""
    if contract not in CONTRACTS:
        raise SigningError(f"no descriptor covers the contract {escape_unprintable(contract, 80)}")
    descriptor = load_resource(get_descriptor_path("calldata", contract))
    for key in descriptor["display"]["formats"]:
        signature = parse_signature(key)
        if keccak(text=signature.canonical_text)[:4] == data[:4]:
            return render_screen(descriptor, key, _decode_arguments(signature, bytes(data[4:])))
    raise SigningError(f"no descriptor covers the selector {to_hex(bytes(data[:4]))} of {contract}")


def _decode_arguments(signature: Signature, encoded: bytes) -> tuple[object, ...]:
    types = [parameter.abi_type for parameter in signature.parameters]
    encoding_error = SigningError(
        f"the data is not the standard encoding of a call to {signature.name}"
    )
    try:
        values = decode(types, encoded)
    except (DecodingError, OverflowError, UnicodeDecodeError) as error:
        raise encoding_error from error
    # Decoders skip trailing bytes and follow any offset, so data could be signed unseen.
    if encode(types, values) != encoded:
        raise encoding_error
    return values
