"""Decodes the contracts' events into the records that the contracts hashed.

Each decoder is derived from the event's declaration, and slices the hex text at fixed offsets,
which is many times faster than an ABI library. A wrong slice cannot go unnoticed: the records
would not hash to the contract's head.
"""

import re
import struct
from collections.abc import Callable
from hashlib import sha256
from operator import call, itemgetter
from typing import NamedTuple

import msgspec

from skillauditor import records
from skillauditor.errors import InvalidResponseError
from skillauditor.records import Log

EVENT_LOCATION = struct.Struct(">QI32s")
"""Where an event was emitted: block, log index and transaction. The head does not prove it."""
EVENT_LOCATION_WIDTHS = (8, 4, 32)


class RawLog(msgspec.Struct, rename="camel", gc=False):
    """An item of an `eth_getLogs` response."""

    topics: tuple[str, ...]
    data: str
    block_number: str
    transaction_hash: str
    log_index: str


class Event(msgspec.Struct, order=True, gc=False):
    """A decoded event, ordered by its sequence number."""

    seq: int
    block: int
    record: bytes
    location: bytes


class EventLayout(NamedTuple):
    """How one event maps to a record."""

    topic: str
    """The Keccak-256 of the signature, which the standard library cannot compute."""
    declaration: str
    """As in Solidity, with enums as `uint8`. Only the last parameter may be a `string`."""
    record_format: str
    """The record in hex, with `{name}` for a parameter, and `{name:converter}` to convert it."""


type Decoder = Callable[[tuple[str, ...], str], str]

AUDITOR_CHANGED = "0x13f4913227567eef70cc183d03dab0f1d708b1c1524491dd4c22ee69d30dbf03"
_ZERO_WORD = "00" * 32

# A test checks these against the contracts' ABIs.
EVENT_LAYOUTS = (
    EventLayout(
        "0xf9d3869adf062c9bc1d57d172201f39facca6bc0e5fbfff968d4099383420d0d",
        "Stamped(uint64 seq, bytes32 indexed skillHash, address indexed auditor, uint8 verdict, "
        "uint8 score, uint32 revision, uint40 time, bytes32 reportCid)",
        "{skillHash}{reportCid}04{verdict}{score}{revision}{time}{auditor}",
    ),
    EventLayout(
        "0xa96954810030950fc5f714b742c719198ee2a0d3940c061ba651cf910cfb3dee",
        "Revoked(uint64 seq, bytes32 indexed skillHash, address indexed auditor, uint8 reason, "
        "uint32 revision, uint40 time)",
        "{skillHash}" + _ZERO_WORD + "05{reason}00{revision}{time}{auditor}",
    ),
    EventLayout(
        AUDITOR_CHANGED,
        "AuditorChanged(uint64 seq, address indexed auditor, uint8 standing, uint40 time)",
        _ZERO_WORD * 2 + "{standing}000000000000{time}{auditor}",
    ),
    EventLayout(
        "0x84a193a506f9ea7044722bf110e453553bb9ff3fcc592c0ff6c13d180366994e",
        "NameRegistered(uint64 seq, bytes32 indexed skillHash, address indexed publisher, "
        "uint8 digits, uint40 time, string skillName)",
        "{skillHash}{skillName:pad}03{digits}0000000000{time}{publisher}",
    ),
    EventLayout(
        "0xbae8dec844a9147a223de80d2a21d15d6eedcdfd540410893a5d662cdab5825b",
        "PublisherChanged(uint64 seq, address indexed publisher, bool admitted, uint40 time)",
        _ZERO_WORD * 3 + "{admitted:kind}000000000000{time}{publisher}",
    ),
    EventLayout(
        "0x107a7d272a1b241fb34cf3e465f40cfabe3b47b0ea19412b9ccbc9381c25899f",
        "GatewayChanged(uint64 seq, address indexed signer, uint40 time, string url)",
        _ZERO_WORD + "{url:sha256}" + _ZERO_WORD + "04000000000000{time}{signer}",
    ),
)

_CONVERTERS: dict[str, Callable[[str], str]] = {
    "pad": lambda text: _decode_string(text).ljust(2 * records.MAX_NAME_BYTES, "0"),
    "sha256": lambda text: sha256(bytes.fromhex(_decode_string(text))).hexdigest(),
    "kind": lambda text: (
        f"{records.PUBLISHER_ADMITTED if text == '01' else records.PUBLISHER_REMOVED:02x}"
    ),
}
_PART_PATTERN = re.compile(r"\{(\w+):?(\w*)\}|\w+")
_TYPE_BITS = {"bool": 8, "address": 160, "bytes32": 256}


def _decode_string(text: str) -> str:
    """Return the hex content of the ABI string whose length word starts `text`."""
    return text[64 : 64 + 2 * int(text[:64], 16)]


def _locate_parameters(declaration: str, offset: int) -> dict[str, slice]:
    """Return each parameter's slice of a text that has the topics, then the data, at `offset`."""
    parameters = re.findall(r"(\w+)( indexed)? (\w+)[,)]", declaration)
    topic_end = offset + 66  # each topic, and the data, starts with `0x`
    word_end = offset + 66 * (1 + declaration.count(" indexed ")) + 2
    slices = {}
    for abi_type, indexed, name in parameters:
        if indexed:
            end = topic_end = topic_end + 66
        else:
            end = word_end = word_end + 64
        if abi_type == "string":
            slices[name] = slice(end, None)
        else:
            bit_count = _TYPE_BITS.get(abi_type) or int(abi_type.removeprefix("uint"))
            slices[name] = slice(end - bit_count // 4, end)
    return slices


def _build_decoder(layout: EventLayout) -> Decoder:
    # The format itself starts the text, so that its constants are slices too.
    prefix = layout.record_format
    parameter_slices = _locate_parameters(layout.declaration, len(prefix))
    parts = list(_PART_PATTERN.finditer(prefix))
    get_parts = itemgetter(
        *(parameter_slices[part[1]] if part[1] else slice(*part.span()) for part in parts)
    )
    join = "".join
    if not any(part[2] for part in parts):
        return lambda topics, data: join(get_parts(f"{prefix}{join(topics)}{data}"))
    converters = [_CONVERTERS[part[2]] if part[2] else str for part in parts]
    return lambda topics, data: join(
        map(call, converters, get_parts(f"{prefix}{join(topics)}{data}"), strict=True)
    )


DECODERS = {layout.topic: _build_decoder(layout) for layout in EVENT_LAYOUTS}


def decode_events(log: Log, raw_logs: list[RawLog]) -> list[Event]:
    """Return the events of `log`, in sequence order. Skip other events, such as a pause.

    Raises:
        InvalidResponseError: An event is malformed.
    """
    events = []
    record_size, from_hex, pack_location = log.record_size, bytes.fromhex, EVENT_LOCATION.pack
    try:
        for raw in raw_logs:
            decoder = DECODERS.get(raw.topics[0])
            if decoder is None:
                continue
            record, block = from_hex(decoder(raw.topics, raw.data)), int(raw.block_number, 16)
            if len(record) != record_size or block >= 2**63:
                raise ValueError("a field has the wrong size")
            transaction = from_hex(raw.transaction_hash[2:])
            location = pack_location(block, int(raw.log_index, 16), transaction)
            # Every event starts with `uint64 seq`.
            events.append(Event(int(raw.data[50:66], 16), block, record, location))
    except (ValueError, IndexError, struct.error) as error:
        raise InvalidResponseError(f"the {log.name} log has a malformed event") from error
    events.sort()
    return events
