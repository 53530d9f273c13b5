"""Reads a log from a node's `/v1/log`, which is faster than RPC and trusted no more."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Annotated

import aiohttp
import msgspec

from skillauditor.chain.log_fetcher import RecordBatch
from skillauditor.errors import InvalidResponseError, NetworkError
from skillauditor.records import Checkpoint, Log, LogName
from skillauditor.util import http

MAX_PAGE_RECORDS = 10_000
MAX_PAGE_BYTES = 2 * 2**20

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class FeedPage(msgspec.Struct):
    """Consecutive records of one log."""

    log: LogName
    start: _Count
    """The sequence number of the first record."""
    records: bytes
    """The concatenated records, in base64."""
    block: _Count
    """The block of the last record."""
    size: _Count
    """How many records the node has in all."""


async def read_feed(
    session: aiohttp.ClientSession,
    node_url: str,
    log: Log,
    target: Checkpoint,
    seq: int,
    *,
    deadline: float | None = None,
) -> AsyncGenerator[RecordBatch]:
    """Yield the records from `seq` up to `target.size`, as far as the node has them.

    With a `deadline`, the node gets half of the time left. Otherwise it could delay a revocation
    by stalling until no time was left for RPC.

    Raises:
        NetworkError, InvalidResponseError: The node failed.
    """
    host = http.get_redacted_host(node_url)
    feed_deadline = deadline and (asyncio.get_running_loop().time() + deadline) / 2
    while seq < target.size:
        limit = min(target.size - seq, MAX_PAGE_RECORDS)
        url = f"{node_url}/v1/log?log={log.name}&start={seq}&limit={limit}"
        try:
            async with asyncio.timeout_at(feed_deadline):
                status, body = await http.send_request(session, url, MAX_PAGE_BYTES)
        except TimeoutError as error:
            raise NetworkError(f"the node at {host} is too slow") from error
        if status != 200:
            raise NetworkError(f"the node at {host} returned HTTP {status}")
        try:
            page = msgspec.json.decode(body, type=FeedPage)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise InvalidResponseError(f"the node at {host} sent a malformed page") from error
        record_count, extra_bytes = divmod(len(page.records), log.record_size)
        if extra_bytes or record_count > limit or page.start != seq:
            raise InvalidResponseError(
                f"the node at {host} sent a page other than {limit} records from {seq}"
            )
        if record_count:
            yield RecordBatch(seq, page.records, page.block)
        if record_count < limit:  # also stops a node that sends one record at a time
            return
        seq += record_count
