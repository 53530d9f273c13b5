"""Reads the server name (SNI) from a TLS ClientHello. Ambiguous input yields no name."""

from io import BufferedReader

HANDSHAKE_RECORD_TYPE = b"\x16"
_MAX_BYTES = 2**16
_CLIENT_HELLO, _SERVER_NAME = 1, b"\0\0"


def read_client_hello(reader: BufferedReader) -> tuple[bytes, list[str] | None]:
    """Return the consumed bytes and the server names, which are None for an invalid message."""
    consumed, message = bytearray(), bytearray()
    while len(message) < 4 + int.from_bytes(message[1:4]):  # it may span several records
        head = reader.read(5)
        size = int.from_bytes(head[3:])
        if head[:1] != HANDSHAKE_RECORD_TYPE or not 0 < size <= _MAX_BYTES - len(consumed):
            return bytes(consumed), None
        body = reader.read(size)
        consumed += head + body
        message += body
    try:
        return bytes(consumed), _parse_server_names(bytes(message))
    except ValueError:
        return bytes(consumed), None


def _parse_server_names(message: bytes) -> list[str]:
    hello, trailing = _split_vector(message[1:], 3)
    if message[0] != _CLIENT_HELLO or trailing:
        raise ValueError
    rest = hello[34:]  # past the version and the random bytes
    for width in (1, 2, 1):  # the session, the ciphers and the compressions
        rest = _split_vector(rest, width)[1]
    extensions, names = _split_vector(rest, 2)[0] if rest else b"", []
    while extensions:
        kind = extensions[:2]
        body, extensions = _split_vector(extensions[2:], 2)
        entries = _split_vector(body, 2)[0] if kind == _SERVER_NAME else b""
        while entries:
            name, entries = _split_vector(entries[1:], 2)
            names.append(name.decode("ascii").lower().removesuffix("."))
    return names


def _split_vector(data: bytes, width: int) -> tuple[bytes, bytes]:
    """Split a vector with a `width`-byte length prefix from `data`; return it and the rest."""
    end = width + int.from_bytes(data[:width])
    if len(data) < end:
        raise ValueError
    return data[width:end], data[end:]
