"""Wakes a follower when a block arrives. Message contents are never used as data.

It sends one constant request and parses no response. The verifier's RpcClient is HTTP-only, and
web3's WebSocketProvider is slow to import and logs URLs, which hold API keys.
"""

import asyncio
import logging
from contextlib import suppress
from typing import NoReturn, Self

import aiohttp

from skillauditor.records import Log
from skillauditor.util.http import get_redacted_host

_logger = logging.getLogger(__name__)

RECONNECT_DELAY_SECONDS = 5
# A subscription can stall without closing, so polling continues at this interval.
SUBSCRIBED_POLL_SECONDS = 2.0

_SUBSCRIBE_REQUEST = {"jsonrpc": "2.0", "id": 1, "method": "eth_subscribe", "params": ["newHeads"]}


class BlockSubscription:
    """Subscribes to `newHeads` on every `ws://` or `wss://` endpoint of a log."""

    def __init__(self, session: aiohttp.ClientSession, log: Log) -> None:
        self._session = session
        self._urls = [url for url in log.rpc_urls if url.lower().startswith("ws")]
        self._active_urls: set[str] = set()
        self._block_event = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._tasks = [asyncio.create_task(self._listen(url)) for url in self._urls]
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()

    async def wait_for_block(self, poll_seconds: float) -> None:
        """Wait for the next block or for the polling interval, whichever is first."""
        with suppress(TimeoutError):
            subscribed_timeout = max(poll_seconds, SUBSCRIBED_POLL_SECONDS)
            async with asyncio.timeout(subscribed_timeout if self._active_urls else poll_seconds):
                await self._block_event.wait()
        self._block_event.clear()

    async def _listen(self, url: str) -> NoReturn:
        while True:
            with suppress(aiohttp.ClientError, OSError, ValueError):
                async with self._session.ws_connect(url, heartbeat=20) as socket:
                    await socket.send_json(_SUBSCRIBE_REQUEST)
                    async for message in socket:
                        if "eth_subscription" in str(message.data):
                            self._active_urls.add(url)
                        # Also on the first response: a block may have preceded it.
                        self._block_event.set()
            self._active_urls.discard(url)
            self._block_event.set()
            _logger.warning("no subscription; polling", extra={"host": get_redacted_host(url)})
            await asyncio.sleep(RECONNECT_DELAY_SECONDS)
