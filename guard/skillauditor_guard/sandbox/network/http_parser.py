"""Parses HTTP requests strictly and reserializes them, so that servers parse them identically."""

import re
from collections.abc import Iterator
from io import BufferedReader
from typing import NamedTuple

MAX_HEAD_BYTES = 2**16

_REQUEST = re.compile(rb"([A-Z-]+) ([!-~]+) (HTTP/1\.[01])\r\n")
# Possessive, since backtracking over spaces would also stall the supervisor and the timeout.
_HEADER = re.compile(rb"([!#-'*+.^-z|~0-9A-Z-]+):[ \t]*+([^\r\n\0]*)\r\n")
_URL = re.compile(rb"(?i:http)://([^/?#]*)(.*)")
_AUTHORITY = re.compile(rb"(?:([a-z0-9_.-]{1,253})|\[([0-9a-f.]*:[0-9a-f:.]+)\])(?::([0-9]{1,5}))?")
_CHUNK = re.compile(rb"([0-9a-fA-F]{1,15})(?:;[^\r\n]*)?\r\n")
_REPLACED_HEADERS = {b"host", b"connection", b"keep-alive", b"upgrade", b"content-length"}

_Headers = list[tuple[bytes, bytes]]


class ProxyRequestError(Exception):
    """A rejected request. The arguments are an HTTP status and an explanation."""

    def build_response(self) -> bytes:
        """Build the HTTP response for the client."""
        status, reason = self.args
        head = f"HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len(reason) + 1}"
        return f"{head}\r\n\r\n{reason}\n".encode()


class RequestHead(NamedTuple):
    """The request line and the headers of an HTTP request."""

    method: bytes
    target: bytes
    version: bytes
    headers: _Headers


def split_url(target: bytes) -> tuple[bytes, bytes]:
    """Return an http URL's authority and path. Raise `ProxyRequestError` for another target."""
    if not (url := _URL.fullmatch(target)):
        raise _build_bad_request_error()
    return url[1], b"/" + url[2].removeprefix(b"/")


def rewrite_request(
    head: RequestHead, authority: bytes, reader: BufferedReader
) -> tuple[bytes, Iterator[bytes]]:
    """Return the head and the body to forward. Raise `ProxyRequestError` if they are ambiguous.

    Only one request is forwarded, so that a second one cannot name another host.
    """
    length = _get_body_length(head.headers)
    # HTTP/1.0 has no chunked encoding, so a server would parse the chunks as another request.
    if not head.target.startswith(b"/") or (length is None and head.version != b"HTTP/1.1"):
        raise _build_bad_request_error()
    lines = [b" ".join(head[:3]), b"Host: " + authority]
    lines += [
        name + b": " + value
        for name, value in head.headers
        if name.lower() not in _REPLACED_HEADERS and not name.lower().startswith(b"proxy-")
    ]
    if length is not None and (length or head.method not in (b"GET", b"HEAD")):
        lines.append(b"Content-Length: %d" % length)
    body = _iter_chunks(reader) if length is None else _read_exactly(reader, length)
    return b"\r\n".join([*lines, b"Connection: close", b"", b""]), body


def _build_bad_request_error() -> ProxyRequestError:
    return ProxyRequestError(
        "400 Bad Request", "expected CONNECT, or one request for an http:// URL"
    )


def read_request_head(reader: BufferedReader) -> RequestHead:
    """Read a request's head. Raise `ProxyRequestError` if it is malformed or too long."""
    request = _REQUEST.fullmatch(reader.readline(MAX_HEAD_BYTES))
    if not request:
        raise _build_bad_request_error()
    headers, remaining_bytes = [], MAX_HEAD_BYTES
    while (line := reader.readline(remaining_bytes)) != b"\r\n":
        if not (header := _HEADER.fullmatch(line)):
            raise _build_bad_request_error()
        headers.append((header[1], header[2].rstrip(b" \t")))
        remaining_bytes -= len(line)
    return RequestHead(request[1], request[2], request[3], headers)


def parse_authority(authority: bytes) -> tuple[str, int]:
    """Return the host and the port. Raise `ProxyRequestError` if `authority` is malformed."""
    match = _AUTHORITY.fullmatch(authority.lower()) if len(authority) < 260 else None
    if not match or not 0 < (port := int(match[3] or 80)) < 2**16:
        raise _build_bad_request_error()
    return (match[1] or match[2]).decode().removesuffix("."), port


def _get_body_length(headers: _Headers) -> int | None:
    """Return the length, or None if chunked. Reject ambiguous framing, which allows smuggling."""
    framing = [
        (name.lower(), value.lower())
        for name, value in headers
        if name.lower() in (b"content-length", b"transfer-encoding")
    ]
    match framing:
        case []:
            return 0
        case [(b"transfer-encoding", b"chunked")]:
            return None
        case [(b"content-length", digits)] if digits.isdigit() and len(digits) < 16:
            return int(digits)
    raise _build_bad_request_error()


def _read_exactly(reader: BufferedReader, length: int) -> Iterator[bytes]:
    while length:
        if not (data := reader.read1(min(length, 2**16))):
            raise ConnectionAbortedError
        length -= len(data)
        yield data


def _iter_chunks(reader: BufferedReader) -> Iterator[bytes]:
    while chunk := _CHUNK.fullmatch(reader.readline(1024)):
        if not (size := int(chunk[1], 16)):
            yield b"0\r\n\r\n"
            return
        yield b"%x\r\n" % size
        yield from _read_exactly(reader, size)
        reader.read(2)
        yield b"\r\n"
    raise ConnectionAbortedError
