"""Resolves any ENS name's `skill_hash` record. It needs the full distribution."""

from collections.abc import Awaitable, Callable

from ens.exceptions import ENSException
from ens.utils import dns_encode_name, normalize_name, raw_name_to_hash
from eth_abi.abi import decode
from eth_abi.exceptions import DecodingError
from eth_utils.abi import function_signature_to_4byte_selector as compute_selector

from skillauditor.chain.contract import encode_call
from skillauditor.chain.rpc import RpcError
from skillauditor.errors import ConfigError, InvalidResponseError, NetworkError
from skillauditor.util.text import escape_unprintable, parse_hash, to_hex

UNIVERSAL_RESOLVER = bytes.fromhex("eeeeeeee14d718c2b47d9923deab1335e144eeee")

_OFFCHAIN_LOOKUP_ERROR = "OffchainLookup(address,string[],bytes,bytes4,bytes)"
_NO_RECORD_ERRORS = (
    "ResolverNotFound(bytes)",
    "ResolverNotContract(bytes,address)",
    "UnsupportedResolverProfile(bytes4)",
    "ResolverError(bytes)",
)


async def resolve_skill_hash(
    name: str, call_contract: Callable[[bytes, bytes], Awaitable[bytes]]
) -> bytes | None:
    """Return the hash that `name` points to, or None if it has no such record.

    Args:
        call_contract: Makes an `eth_call`, given the address and the calldata.

    Raises:
        SkillAuditorError: `name` is invalid, its record is not a hash, or the call failed.
    """
    dns_name, node = _encode_name(name)
    query = encode_call("text(bytes32,string)", node, b"skill_hash")
    try:
        result = await call_contract(
            UNIVERSAL_RESOLVER, encode_call("resolve(bytes,bytes)", dns_name, query)
        )
    except RpcError as rpc_error:
        _raise_unless_unset(name, rpc_error)
        return None
    try:
        record, _ = decode(["bytes", "address"], result)
    except (DecodingError, ValueError, OverflowError) as error:
        raise InvalidResponseError(
            f"{to_hex(UNIVERSAL_RESOLVER)} returned malformed data from resolve()"
        ) from error
    try:
        (text,) = decode(["string"], record) if record else ("",)
        return parse_hash(text) if text else None
    except (DecodingError, ValueError, OverflowError, ConfigError) as error:
        raise InvalidResponseError(
            f"the skill_hash record of {escape_unprintable(name)} is not a hash"
        ) from error


def _raise_unless_unset(name: str, rpc_error: RpcError) -> None:
    error_selector = str(rpc_error.data)[:10]
    if error_selector == to_hex(compute_selector(_OFFCHAIN_LOOKUP_ERROR)):
        # ERC-3668 lets the resolver choose any URL to fetch, including a private one.
        raise NetworkError(
            f"{escape_unprintable(name)} keeps its skill_hash off chain, and a URL that a "
            "resolver chooses is never fetched; its owner can set the record on chain"
        )
    if error_selector not in [to_hex(compute_selector(error)) for error in _NO_RECORD_ERRORS]:
        raise rpc_error


def _encode_name(name: str) -> tuple[bytes, bytes]:
    """Return the DNS encoding and the node of `name`, after ENSIP-15 normalization."""
    try:
        normalized = normalize_name(name.strip().removesuffix("."))
        return bytes(dns_encode_name(normalized)), bytes(raw_name_to_hash(normalized))
    except (ENSException, ValueError) as error:
        raise ConfigError(f"'{escape_unprintable(name, 100)}' is not a valid ENS name") from error
