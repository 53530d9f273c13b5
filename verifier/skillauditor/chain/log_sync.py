"""Advances a stored log to a checkpoint, keeping only records that hash to its head.

Records are staged as they arrive, so that a long fetch resumes. Nothing reads staged records
until they are verified and committed, together with the checkpoint.
"""

import logging
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, suppress
from itertools import chain
from typing import NamedTuple, Protocol

from skillauditor.chain.log_fetcher import RecordBatch, fetch_records
from skillauditor.chain.rpc import RpcClient
from skillauditor.errors import ForkError, InvalidResponseError, NetworkError
from skillauditor.records import Checkpoint, Log, get_record_time

FeedReader = Callable[[Checkpoint, int], AsyncGenerator[RecordBatch]]
ProgressCallback = Callable[[Log, int, int], None]
"""Called with a log, the count of records received, and the total count."""

logger = logging.getLogger(__name__)


class StagedRange(NamedTuple):
    """The extent of the staged records."""

    start: int
    end: int
    block: int


class LogStore(Protocol):
    """A copy of one log."""

    log: Log

    def get_checkpoint(self) -> Checkpoint | None:
        """Return the committed checkpoint, if there is one."""

    def read_records(self, start: int, end: int) -> Iterator[bytes]:
        """Yield the committed records from `start` up to `end`, in chunks."""

    def get_staged_range(self) -> StagedRange | None:
        """Return the extent of the staged records, if there are any."""

    def read_staged_batches(self) -> Iterator[RecordBatch]:
        """Yield the staged batches in sequence order."""

    def stage_batch(self, batch: RecordBatch) -> None:
        """Save `batch`, replacing any batch that starts at the same record."""

    def clear_staged(self) -> None:
        """Delete the staged records."""

    def commit_staged(self, start: int, checkpoint: Checkpoint) -> None:
        """Atomically replace the records from `start` on with the staged records."""


def verify_staged_records(
    store: LogStore, old: Checkpoint | None, target: Checkpoint
) -> int | None:
    """Return the first staged sequence number if the log then hashes to `target`, else None."""
    log, size = store.log, old.size if old else 0
    start, end, _ = store.get_staged_range() or StagedRange(target.size, target.size, 0)
    if start > size or end != target.size:
        return None
    head = (
        old.head
        if old and start == size
        else log.compute_head(log.genesis, store.read_records(0, start))
    )
    staged = (batch.records for batch in store.read_staged_batches())
    return start if log.compute_head(head, staged) == target.head else None


def commit_checkpoint(
    store: LogStore, old: Checkpoint | None, start: int, target: Checkpoint
) -> None:
    """Commit the staged records from `start` on, with `target` as the checkpoint."""
    if old and old.final_time > target.final_time:  # finality never moves back
        target = target._replace(final_block=old.final_block, final_time=old.final_time)
    store.commit_staged(start, target)


def has_finalized_record_conflict(store: LogStore, old: Checkpoint, start: int) -> bool:
    """Return whether the staged records drop or change a finalized record."""
    split = store.log.split_records
    staged = chain.from_iterable(split(batch.records) for batch in store.read_staged_batches())
    for record in chain.from_iterable(map(split, store.read_records(start, old.size))):
        if record != next(staged, None):
            return get_record_time(record) < old.final_time
    return False


class LogSynchronizer:
    """Advances `store` to `target` once."""

    def __init__(
        self,
        store: LogStore,
        target: Checkpoint,
        endpoints: list[RpcClient],
        progress: ProgressCallback | None = None,
    ) -> None:
        self._store = store
        self._old = store.get_checkpoint()
        self._target = target
        self._endpoints = endpoints
        self._progress = progress

    async def run(self, feed: FeedReader | None = None) -> None:
        """Extend the stored log or, failing that, replay all blocks that are not finalized.

        Raises:
            NetworkError, InvalidResponseError: The endpoints failed.
            ForkError: The log contradicts finalized records.
        """
        old = self._old
        if await self.extend_log(feed):
            return
        start = await self.replay_from_block(old.final_block + 1 if old else 0)
        if start is not None and not (
            old and has_finalized_record_conflict(self._store, old, start)
        ):
            self.commit_records(start)
            return
        self._store.clear_staged()
        name = self._store.log.name
        if old is None:
            raise self.make_mismatch_error()
        raise ForkError(
            f"the {name} log does not continue from records that were final: the chain forked "
            f"below block {old.final_block}, or an RPC endpoint is lying. If you trust the "
            "endpoints, run `skillauditor sync --reset`"
        )

    async def extend_log(self, feed: FeedReader | None = None) -> bool:
        """Append the new records, resuming from staged ones. Return whether they were verified."""
        store, old, target = self._store, self._old, self._target
        size = old.size if old else 0
        if old and old.head == target.head and old.size == target.size:
            store.clear_staged()
            self.commit_records(size)
            return True
        empty_range = StagedRange(size, size, old.block + 1 if old else 0)
        staged_range = store.get_staged_range() or empty_range
        if feed and staged_range.end < target.size:
            # RPC supplies the records that the node lacks.
            with suppress(NetworkError, InvalidResponseError):
                await self._stage_batches(feed(target, staged_range.end))
            staged_range = store.get_staged_range() or empty_range
        if staged_range.end < target.size:
            with suppress(InvalidResponseError):  # a gap may be a fork, or the feed's fault
                await self._stage_batches(
                    fetch_records(
                        self._endpoints, store.log, target, staged_range.block, staged_range.end
                    )
                )
        start = verify_staged_records(store, old, target)
        if start is None or (old and has_finalized_record_conflict(store, old, start)):
            return False
        self.commit_records(start)
        return True

    async def replay_from_block(self, block: int, seq: int | None = None) -> int | None:
        """Stage all records from `block` on, trying each endpoint, and verify them.

        Args:
            seq: The first record's sequence number, so that a response cannot omit that record.

        Returns:
            The result of `verify_staged_records`.
        """
        store, last_error = self._store, None
        seq = 0 if block <= self._target.first_block else seq
        for index in range(len(self._endpoints)):
            endpoints = self._endpoints[index:] + self._endpoints[:index]
            store.clear_staged()
            try:
                await self._stage_batches(
                    fetch_records(endpoints, store.log, self._target, block, seq)
                )
            except InvalidResponseError as error:
                last_error = error
                continue
            start = verify_staged_records(store, self._old, self._target)
            if start is not None:
                return start
            last_error = None
        store.clear_staged()
        if last_error:
            raise last_error
        return None

    def commit_records(self, start: int) -> None:
        """Commit the staged records from `start` on."""
        target = self._target
        logger.debug("committing %s records %d to %d", self._store.log.name, start, target.size)
        commit_checkpoint(self._store, self._old, start, target)

    def make_mismatch_error(self) -> InvalidResponseError:
        """Return the error for records that do not hash to the target's head."""
        hosts = ", ".join(endpoint.host for endpoint in self._endpoints)
        name = self._store.log.name
        return InvalidResponseError(
            f"the {name} records from {hosts} do not hash to the contract's head"
        )

    async def _stage_batches(self, batches: AsyncGenerator[RecordBatch]) -> None:
        log, last_write_time = self._store.log, time.monotonic()
        async with aclosing(batches):
            async for batch in batches:
                # An empty range is progress too, but not worth a write each time.
                if batch.records or time.monotonic() - last_write_time > 0.5:
                    self._store.stage_batch(batch)
                    last_write_time = time.monotonic()
                if self._progress:
                    record_count = batch.seq + len(batch.records) // log.record_size
                    self._progress(log, record_count, self._target.size)
