"""Combines concurrent lookups into one query."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress

import psycopg

type DriverConnection = psycopg.AsyncConnection


class BatchLoader[T]:
    """Batches lookups on a dedicated connection, so that searches cannot delay them.

    Nothing is cached, and a lookup joins only a query that has not been sent yet, so no result is
    older than its request.
    """

    def __init__(
        self,
        connect: Callable[[], Awaitable[DriverConnection]],
        read: Callable[[DriverConnection, Collection[bytes]], Awaitable[Mapping[bytes, T]]],
        max_batch_size: int,
        timeout_seconds: float,
    ) -> None:
        self._connect = connect
        self._read = read
        self._max_batch_size = max_batch_size
        self._timeout_seconds = timeout_seconds
        self._connection: DriverConnection | None = None
        self._pending: list[tuple[bytes, asyncio.Future[T]]] = []
        self._worker: asyncio.Task[None] | None = None

    def load(self, key: bytes) -> asyncio.Future[T]:
        """Return a future for the value of `key`. It fails with the query's error."""
        future = asyncio.get_running_loop().create_future()
        self._pending.append((key, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._process_batches())
        return future

    async def close(self) -> None:
        """Close the connection."""
        if self._connection:
            await self._connection.close()

    async def _process_batches(self) -> None:
        while self._pending:
            batch, self._pending = (
                self._pending[: self._max_batch_size],
                self._pending[self._max_batch_size :],
            )
            try:
                results = await self._fetch_batch({key for key, _ in batch})
            except Exception as error:
                # Otherwise each batch waits for its own timeout.
                batch, self._pending = batch + self._pending, []
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
                return
            for key, future in batch:
                if not future.done():
                    future.set_result(results[key])

    async def _fetch_batch(self, keys: Collection[bytes]) -> Mapping[bytes, T]:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._timeout_seconds
        if self._connection and not self._connection.closed:
            try:
                return await self._read_until(deadline, self._connection, keys)
            except psycopg.Error:
                # Reconnect once, in case Postgres restarted. This is cheaper than a ping per query.
                if not self._connection.closed or loop.time() > deadline - 1:
                    raise
        self._connection = await self._connect()
        await self._connection.set_autocommit(True)
        return await self._read_until(deadline, self._connection, keys)

    async def _read_until(
        self, deadline: float, connection: DriverConnection, keys: Collection[bytes]
    ) -> Mapping[bytes, T]:
        timer = asyncio.get_running_loop().call_at(deadline, _shut_down_socket, connection)
        try:
            return await self._read(connection, keys)
        finally:
            timer.cancel()


def _shut_down_socket(connection: DriverConnection) -> None:
    """Fail the running query. Canceling it would make psycopg wait for the server."""
    with (
        suppress(OSError, psycopg.Error),
        socket.socket(fileno=socket.dup(connection.fileno())) as duplicate,
    ):
        duplicate.shutdown(socket.SHUT_RDWR)
