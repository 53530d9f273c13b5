"""Uvicorn's HTTP protocol, with request size limits and one write per response."""

import asyncio
from typing import Any, NoReturn

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

IDLE_TIMEOUT_SECONDS = 15
MAX_PIPELINED_REQUESTS = 32
MAX_HEADER_BYTES = 64 * 2**10
# Limit on body bytes received after the response. Closing immediately could discard the response
# before the client reads it.
MAX_UNREAD_BYTES = 8 * 2**20

_HEADER_LIMIT_MESSAGE = "A request's URL and headers may hold at most 64 KiB."


class _CoalescingTransport:
    """A transport that combines the writes of one event loop iteration.

    Otherwise a response's headers and body take two system calls.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._call_soon = asyncio.get_running_loop().call_soon
        self._chunks: list[bytes] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._chunks:
            self._call_soon(self._flush)
        self._chunks.append(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        chunks, self._chunks = self._chunks, []
        if chunks and not self._transport.is_closing():
            self._transport.writelines(chunks)


class LimitedHttpProtocol(HttpToolsProtocol):
    """Adds the header size, pipelining and idle limits that Uvicorn lacks."""

    _header_bytes = _unread_bytes = _request_count = 0

    def connection_made(self, transport: Any) -> None:
        """Wrap `transport` and start the idle timer."""
        coalescing: Any = _CoalescingTransport(transport)
        super().connection_made(coalescing)
        self._check_idle(-1)

    def connection_lost(self, exc: Exception | None) -> None:
        """Cancel the idle timer."""
        self._idle_timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        """Parse `data`, and respond with 400 if the headers or trailers exceed their limit."""
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES:
            self.send_400_response(_HEADER_LIMIT_MESSAGE)

    def on_headers_complete(self) -> None:
        """Start the request, or raise ValueError if it exceeds a limit."""
        self._request_count += 1
        if len(self.pipeline) >= MAX_PIPELINED_REQUESTS:
            self._reject_request(
                f"At most {MAX_PIPELINED_REQUESTS} requests may wait on one connection."
            )
        if self._header_bytes > MAX_HEADER_BYTES:  # The count may include body bytes.
            size = len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
            if size > MAX_HEADER_BYTES:
                self._reject_request(_HEADER_LIMIT_MESSAGE)
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """Receive `body`, and close the connection after MAX_UNREAD_BYTES of unread data."""
        self._header_bytes = 0
        if self.cycle.response_complete:
            self._unread_bytes += len(body)
            if self._unread_bytes > MAX_UNREAD_BYTES:
                self.transport.close()
        super().on_body(body)

    def _reject_request(self, message: str) -> NoReturn:
        self.send_400_response(message)
        raise ValueError(message)  # Only an exception stops the parser.

    def _check_idle(self, previous_request_count: int) -> None:
        """Abort a connection that had no new or pending request for a full timeout period."""
        if self.cycle and not self.cycle.response_complete:
            self._idle_timer = self.loop.call_later(IDLE_TIMEOUT_SECONDS, self._check_idle, -1)
        elif previous_request_count != self._request_count:
            self._idle_timer = self.loop.call_later(
                IDLE_TIMEOUT_SECONDS, self._check_idle, self._request_count
            )
        else:
            self.transport.abort()
