"""Reads a log's records from `eth_getLogs`, in order and with no gap."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from itertools import cycle
from typing import NamedTuple

from skillauditor.chain import events
from skillauditor.chain.checkpoints import BlockHeader, fetch_checkpoint
from skillauditor.chain.events import Event
from skillauditor.chain.rpc import RpcClient, RpcError
from skillauditor.errors import InvalidResponseError, NetworkError
from skillauditor.records import Checkpoint, Log
from skillauditor.util.http import ResponseLimitError, cancel_tasks, gather_or_cancel
from skillauditor.util.text import to_hex

MAX_ATTEMPTS_PER_ENDPOINT = 3
MIN_RANGES_TO_SKIP = 64
"""With fewer ranges left than this, reading them all is as fast as finding the empty ones."""
SEARCH_SEGMENTS = 8
SEARCH_TIMEOUT_SECONDS = 1.0

logger = logging.getLogger(__name__)

type Topics = Sequence[str | None]


class RecordBatch(NamedTuple):
    """Consecutive records, not yet verified against the log head."""

    seq: int
    records: bytes
    block: int
    """Later records lie in this block or after it."""
    locations: bytes = b""
    """An `events.EVENT_LOCATION` for each record. A node's feed has none."""


async def fetch_records(
    endpoints: list[RpcClient], log: Log, target: Checkpoint, block: int, seq: int | None
) -> AsyncGenerator[RecordBatch]:
    """Yield the records from `seq` up to `target.size`, searching from `block` on.

    With no `seq`, it starts at whichever record comes first. After a gap or a failure it reads
    again from the last good record, using the next endpoint.

    Raises:
        NetworkError, InvalidResponseError: Every endpoint failed repeatedly.
    """
    failure_count = 0
    block = max(block, target.first_block)
    for endpoint in cycle(endpoints):
        try:
            expected_count = target.size - (seq or 0)
            ranges = read_ranges(endpoint, log, block, target.last_block, expected_count)
            async with aclosing(ranges):
                async for last, range_events in ranges:
                    if seq is None and range_events:
                        seq = range_events[0].seq
                    if seq is None:
                        continue
                    consecutive, has_gap = _take_consecutive(range_events, seq, target.size)
                    records = b"".join([event.record for event in consecutive])
                    locations = b"".join([event.location for event in consecutive])
                    if consecutive:
                        block, failure_count = consecutive[-1].block, 0
                    yield RecordBatch(seq, records, block if has_gap else last, locations)
                    seq += len(consecutive)
                    if has_gap or seq >= target.size:
                        break
            if seq is None or seq >= target.size:
                return
            raise InvalidResponseError(
                f"{endpoint.host} omitted record {seq} of the {log.name} log"
            )
        except (NetworkError, InvalidResponseError) as error:
            logger.debug("reading the %s log from block %d failed: %s", log.name, block, error)
            failure_count += 1
            if failure_count >= MAX_ATTEMPTS_PER_ENDPOINT * len(endpoints):
                raise
            await asyncio.sleep(0.05 * (failure_count // len(endpoints)))


def _take_consecutive(range_events: list[Event], seq: int, size: int) -> tuple[list[Event], bool]:
    """Return the distinct, consecutive events from `seq` on, and whether a gap follows."""
    consecutive: list[Event] = []
    for event in range_events:
        if seq >= size:
            break
        if event.seq > seq:
            return consecutive, True
        if event.seq == seq:
            consecutive.append(event)
            seq += 1
    return consecutive, False


async def read_ranges(
    endpoint: RpcClient, log: Log, first: int, last: int, expected_count: int, topics: Topics = ()
) -> AsyncGenerator[tuple[int, list[Event]]]:
    """Yield each range's last block and events, in order, with several ranges in flight.

    Args:
        expected_count: How many records the log has from block `first` to block `last`.
        topics: The `eth_getLogs` filter.

    Raises:
        NetworkError, InvalidResponseError: The endpoint failed.
    """
    controller = endpoint.range_controller
    controller.plan_ranges(last - first + 1, 1 if topics else expected_count)
    empty_ranges: list[range] | None = None
    pending: deque[tuple[int, int, asyncio.Task[list[Event]]]] = deque()
    try:
        while pending or first <= last:
            while first <= last and len(pending) < controller.concurrency:
                for empty_range in empty_ranges or ():
                    if first in empty_range:
                        first = empty_range.stop
                end = min(first + controller.range_size - 1, last)
                task = asyncio.create_task(get_events(endpoint, log, first, end, topics))
                pending.append((first, end, task))
                first = end + 1
            start, end, task = pending.popleft()
            try:
                range_events = await task
            except (RpcError, ResponseLimitError) as error:
                if start == end:
                    raise
                controller.record_range_error(end - start + 1, str(error))
                await _cancel_pending(pending)
                first = start
                range_count = (last - first) // controller.range_size
                if empty_ranges is None and range_count > max(
                    MIN_RANGES_TO_SKIP, 4 * expected_count
                ):
                    empty_ranges = await _find_empty_ranges(endpoint, log, first, last)
                range_count -= sum(map(len, empty_ranges or ())) // controller.range_size
                if range_count > endpoint.max_range_count:
                    raise NetworkError(
                        f"{endpoint.host} limits eth_getLogs to {controller.range_size} blocks, so "
                        f"blocks {first} to {last} need {range_count} requests; run "
                        "`skillauditor sync`, or set node.url"
                    ) from error
                continue
            controller.record_success(end - start + 1, len(range_events))
            yield end, range_events
    finally:
        await _cancel_pending(pending)


async def _find_empty_ranges(endpoint: RpcClient, log: Log, first: int, last: int) -> list[range]:
    """Return ranges of blocks before `last` that have no record, sorted by their first block.

    `logHead()` at any block gives the block of the last record. An endpoint without the state of
    old blocks refuses, and then fewer ranges are found.
    """
    empty_ranges = []

    async def search_segment(start: int, block: int) -> None:
        with suppress(NetworkError, InvalidResponseError):
            while block >= start:
                checkpoint = await fetch_checkpoint(endpoint, log, BlockHeader(block, 0, b""))
                empty_ranges.append(range(checkpoint.last_block + 1, block + 1))
                block = checkpoint.last_block - 1

    size = (last - first) // SEARCH_SEGMENTS + 1
    with suppress(TimeoutError):
        async with asyncio.timeout(SEARCH_TIMEOUT_SECONDS):
            await gather_or_cancel(
                search_segment(start, min(start + size, last) - 1)
                for start in range(first, last, size)
            )
    return sorted(empty_ranges, key=lambda empty_range: empty_range.start)


async def _cancel_pending(pending: deque[tuple[int, int, asyncio.Task[list[Event]]]]) -> None:
    tasks = [task for _, _, task in pending]
    pending.clear()
    await cancel_tasks(tasks)


async def get_events(
    endpoint: RpcClient, log: Log, first: int, last: int, topics: Topics = ()
) -> list[Event]:
    """Return the events of one `eth_getLogs`. Raise `SkillAuditorError` on failure."""
    query = {"address": to_hex(log.address), "fromBlock": hex(first), "toBlock": hex(last)}
    params = [{**query, "topics": topics} if topics else query]
    raw_logs = await endpoint.call("eth_getLogs", params, list[events.RawLog])
    try:
        return [
            event for event in events.decode_events(log, raw_logs) if first <= event.block <= last
        ]
    except InvalidResponseError as error:
        raise InvalidResponseError(f"{endpoint.host}: {error}") from error
