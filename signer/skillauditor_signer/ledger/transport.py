"""Sends APDU commands to a Ledger: over USB, or over TCP to an emulator."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from typing import Any

from skillauditor.errors import ConfigError, format_missing_extra
from skillauditor.util.text import escape_unprintable
from skillauditor_signer.errors import SigningError
from skillauditor_signer.ledger.status import make_protocol_error

EMULATOR_VARIABLE = "SKILLAUDITOR_LEDGER"

Exchange = Callable[[bytes], bytes]
"""Sends a command, and returns the response with its status word. It has no timeout."""

_CONNECT_TIMEOUT_SECONDS = 5
_READ_TIMEOUT_MS = 200
_MAX_RESPONSE_BYTES = 1024
_VENDOR_ID, _USAGE_PAGE = 0x2C97, 0xFFA0
_PACKET_BYTES = 64
_CHANNEL_AND_TAG = b"\x01\x01\x05"


@contextmanager
def open_transport() -> Iterator[Exchange]:
    """Connect to the configured emulator, or else over USB. Raise `SigningError` on failure."""
    emulator = os.environ.get(EMULATOR_VARIABLE, "").strip()
    connection = _open_tcp(emulator) if emulator else _open_usb()
    try:
        with closing(connection):
            yield partial(_exchange_over_tcp if emulator else _exchange_over_usb, connection)
    except OSError as error:
        raise SigningError(
            "the Ledger was disconnected; plug it in, unlock it and open the Ethereum app, "
            "then run the command again"
        ) from error


def _open_tcp(address: str) -> Any:
    host, _, port = address.rpartition(":")
    try:
        if not host or not 0 < int(port) < 2**16:
            raise ValueError
        connection = socket.create_connection(
            (host.strip("[]"), int(port)), _CONNECT_TIMEOUT_SECONDS
        )
    except ValueError as error:
        raise ConfigError(
            f'{EMULATOR_VARIABLE} must be HOST:PORT, not "{escape_unprintable(address, 80)}"'
        ) from error
    except OSError as error:
        raise SigningError(
            f"cannot connect to a Ledger at {address}; start the emulator, or unset "
            f"{EMULATOR_VARIABLE} to use USB"
        ) from error
    connection.settimeout(None)
    return connection


def _exchange_over_tcp(connection: socket.socket, command: bytes) -> bytes:
    connection.sendall(len(command).to_bytes(4) + command)
    size = int.from_bytes(_receive_exactly(connection, 4))  # without the status word
    if size > _MAX_RESPONSE_BYTES:
        raise make_protocol_error()
    return _receive_exactly(connection, size + 2)


def _receive_exactly(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (chunk := connection.recv(size - len(data))):
            raise ConnectionResetError
        data += chunk
    return data


def _open_usb() -> Any:
    try:
        import hid
    except ImportError as error:
        raise SigningError(format_missing_extra("a Ledger on USB", "ledger")) from error
    # A Ledger is also a security key, on another interface. Each OS reports `interface_number` or
    # `usage_page`.
    paths = {
        interface["path"]
        for interface in hid.enumerate(_VENDOR_ID, 0)
        if interface["interface_number"] == 0 or interface["usage_page"] == _USAGE_PAGE
    }
    if not paths:
        raise SigningError("no Ledger was found; plug it in, unlock it and open the Ethereum app")
    if len(paths) > 1:
        raise SigningError("several Ledgers are plugged in; unplug all but the one that signs")
    device = hid.device()
    try:
        device.open_path(paths.pop())
    except OSError as error:
        raise SigningError(
            "the Ledger cannot be opened; close other wallet programs and, on Linux, install "
            "Ledger's udev rules"
        ) from error
    return device


def _exchange_over_usb(device: Any, command: bytes) -> bytes:
    data, chunk_size = (
        len(command).to_bytes(2) + command,
        _PACKET_BYTES - len(_encode_packet_header(0)),
    )
    for sequence, offset in enumerate(range(0, len(data), chunk_size)):
        packet = (_encode_packet_header(sequence) + data[offset : offset + chunk_size]).ljust(
            _PACKET_BYTES, b"\0"
        )
        if device.write(b"\0" + packet) < 0:  # preceded by the HID report ID
            raise ConnectionResetError
    response, sequence_numbers = b"", count()
    while len(response) < 2 + (size := int.from_bytes(response[:2])):
        # Use short timeouts, because Ctrl-C cannot interrupt the library.
        while not (packet := bytes(device.read(_PACKET_BYTES, _READ_TIMEOUT_MS))):
            pass
        header = _encode_packet_header(next(sequence_numbers))
        if (
            len(packet) != _PACKET_BYTES
            or not packet.startswith(header)
            or size > _MAX_RESPONSE_BYTES
        ):
            raise make_protocol_error()
        response += packet.removeprefix(header)
    return response[2 : 2 + size]


def _encode_packet_header(sequence: int) -> bytes:
    return _CHANNEL_AND_TAG + sequence.to_bytes(2)
