"""Calls the contracts' getters without an ABI library, which would take longer than the calls."""

from tenacity import (
    retry,
    retry_if_exception_type,
    stop_after_attempt,
    stop_after_delay,
    wait_fixed,
)

from skillauditor.chain.rpc import RpcClient, RpcError
from skillauditor.errors import InvalidResponseError, NetworkError
from skillauditor.records import REVOKED, SAFE, STAMPED, Record
from skillauditor.util.text import to_hex

# The standard library has no Keccak-256. A test checks these against the contracts' ABIs.
SELECTORS = {
    "auditors()": "6d4593d2",
    "entryOf(bytes32,address)": "7000e298",
    "labelOf(bytes32)": "a5c122fe",
    "logHead()": "68506ae5",
    "parent()": "60f96a8f",
    "resolve(bytes,bytes)": "9061b923",
    "text(bytes32,string)": "59d1d43c",
}
MAX_AUDITORS = 64
_WORD_BYTES = 32

retry_request = retry(
    retry=retry_if_exception_type(NetworkError),
    stop=stop_after_attempt(3),
    wait=wait_fixed(0.03),
    reraise=True,
)
"""Retries a request: a load balancer may have sent it to a backend that is a block behind."""
retry_lagging_backend = retry(
    retry=retry_if_exception_type(RpcError),
    stop=stop_after_delay(1),
    wait=wait_fixed(0.1),
    reraise=True,
)
"""Retries a request about a block that the same endpoint has just reported as its latest."""


def encode_call(signature: str, *arguments: bytes) -> bytes:
    """Return the calldata for a function in `SELECTORS`. Pass a `string` in UTF-8."""
    abi_types = signature.partition("(")[2].removesuffix(")").split(",")
    head = tail = b""
    for abi_type, argument in zip(abi_types, arguments, strict=False):
        if abi_type in ("bytes", "string"):
            head += (_WORD_BYTES * len(arguments) + len(tail)).to_bytes(_WORD_BYTES)
            padding = bytes(-len(argument) % _WORD_BYTES)
            tail += len(argument).to_bytes(_WORD_BYTES) + argument + padding
        else:
            head += argument.rjust(_WORD_BYTES, b"\0")
    return bytes.fromhex(SELECTORS[signature]) + head + tail


def decode_array(data: bytes, item_bytes: int) -> bytes:
    """Return the content of a single dynamic return value whose items have `item_bytes` bytes.

    Raises:
        InvalidResponseError: `data` is not the encoding of such a value.
    """
    offset, length = int.from_bytes(data[:32]), int.from_bytes(data[32:64]) * item_bytes
    if offset != _WORD_BYTES or len(data) < 64 + length:
        raise InvalidResponseError(
            f"a contract returned {len(data)} bytes that do not encode an array"
        )
    return data[64 : 64 + length]


def decode_auditors(data: bytes) -> list[bytes]:
    """Return the addresses from `auditors()`. Raise `InvalidResponseError` if it is malformed."""
    words = decode_array(data, _WORD_BYTES)
    if len(words) > MAX_AUDITORS * _WORD_BYTES:
        raise InvalidResponseError(f"auditors() returned more than {MAX_AUDITORS} addresses")
    return [words[offset + 12 : offset + 32] for offset in range(0, len(words), _WORD_BYTES)]


def decode_entry(data: bytes, skill: bytes, auditor: bytes) -> Record | None:
    """Return the result of `entryOf` as a record, or None if there is no entry.

    Raises:
        InvalidResponseError: `data` is malformed, or has a value that the registry cannot store.
    """
    kind, code, score, revision, time = (
        int.from_bytes(data[offset : offset + 32]) for offset in range(32, 192, _WORD_BYTES)
    )
    is_in_range = code <= SAFE and score <= 100 and revision < 2**32 and time < 2**40
    if len(data) != 192 or kind not in (0, STAMPED, REVOKED) or not is_in_range:
        raise InvalidResponseError(
            f"entryOf returned a malformed entry for auditor {to_hex(auditor)}"
        )
    return Record(skill, data[:32], kind, code, score, revision, time, auditor) if kind else None


async def send_call(endpoint: RpcClient, address: bytes, data: bytes, block: int) -> bytes:
    """Return the result of `eth_call` at `block`. Raise `SkillAuditorError` on failure."""
    params = [{"to": to_hex(address), "data": to_hex(data)}, hex(block)]
    result = await endpoint.call("eth_call", params, str)
    try:
        return bytes.fromhex(result[2:])
    except ValueError as error:
        raise InvalidResponseError(
            f"{endpoint.host} returned a malformed response to eth_call"
        ) from error


call_contract = retry_request(send_call)
