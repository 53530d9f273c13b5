"""Follows one contract. Backfill and live indexing both advance to a checkpoint."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NoReturn

# Imported eagerly: the API imports it in another thread, and queries fail while it is loading.
import sqlalchemy.orm  # noqa: F401
from sqlalchemy import Engine

from skillauditor.chain.checkpoints import (
    BlockHeader,
    fetch_checkpoint,
    fetch_finalized_block,
    fetch_header,
    fetch_latest_header,
    is_newer_checkpoint,
)
from skillauditor.chain.log_sync import LogSynchronizer
from skillauditor.chain.rpc import RpcClient, create_rpc_clients
from skillauditor.errors import InvalidResponseError, NetworkError, SkillAuditorError
from skillauditor.records import Checkpoint, Log
from skillauditor.util import http
from skillauditor_indexer import metrics
from skillauditor_indexer.db.store import NodeStore
from skillauditor_indexer.server import database
from skillauditor_indexer.subscription import BlockSubscription

RETRY_DELAY_RANGE_SECONDS = (0.1, 5.0)  # Initial and maximum.
STANDBY_POLL_SECONDS = 1.0
FINALITY_CACHE_SECONDS = 30
# If there are several endpoints, fail over from one that has no recent block for this long.
STALL_TIMEOUT_SECONDS = 30
# Staged records that span this many blocks are worth keeping across a restart.
MIN_RESUMABLE_BLOCKS = 1000
# After this many consecutive failed replays, rebuild: the stored block numbers may be wrong.
MAX_PARTIAL_REPLAYS = 20

_KEEP_ALIVE = (
    "SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3"
)


class Follower:
    """Indexes one log. It detects reorgs by block hash, since log heads omit block numbers."""

    def __init__(
        self,
        engine: Engine,
        log: Log,
        poll_seconds: float,
        on_records: Callable[[], object] = lambda: None,
    ) -> None:
        self.log = log
        self.is_leader = False
        """Whether this follower holds the advisory lock. Otherwise it is on standby."""
        self.needs_rebuild = False
        """Set this to have the whole log fetched again."""
        self._engine = engine
        self._poll_seconds = poll_seconds
        self._on_records = on_records
        self._logger = logging.LoggerAdapter(
            logging.getLogger(__name__), {"log": log.name}, merge_extra=True
        )
        self._failure_count = 0
        self._last_progress_time = time.monotonic()
        self._finality_cache: tuple[float, BlockHeader] | None = None
        self._staged_block: BlockHeader | None = None
        """The block that the staged records were fetched for."""
        self._replay_count = 0

    async def run(self) -> NoReturn:
        """Follow the log until canceled, and retry after every error."""
        async with (
            http.open_session() as session,
            BlockSubscription(session, self.log) as subscription,
        ):
            endpoints = create_rpc_clients(session, self.log)
            while True:
                try:
                    await self._run_as_leader(endpoints, subscription)
                except database.DATABASE_ERRORS as error:
                    await self._back_off("database", database.translate_database_error(error))
                # A bug must not stop indexing while the API keeps serving.
                except Exception as error:
                    self._logger.exception("follower crashed")
                    await self._back_off("bug", error)

    async def sync_to_latest_block(self, store: NodeStore, endpoints: list[RpcClient]) -> None:
        """Advance `store` to the first endpoint's newest block, or raise SkillAuditorError."""
        endpoint, previous = endpoints[0], store.get_checkpoint()
        latest = await fetch_latest_header(endpoint, self.log)
        if not (previous and latest.hash == previous.block_hash) or self.needs_rebuild:
            target, final = await self._fetch_target(endpoint, latest)
            if is_newer_checkpoint(previous, target, time.time()):
                if not self.needs_rebuild and await self._advance_incrementally(
                    store, previous, target, endpoints
                ):
                    store.set_finalized_block(final)
                else:
                    await self._rebuild_log(store, latest, endpoints)
                self._record_progress(previous, target)
        if (
            len(endpoints) > 1
            and time.monotonic() - self._last_progress_time > STALL_TIMEOUT_SECONDS
        ):
            self._last_progress_time = time.monotonic()
            raise NetworkError(f"{endpoint.host} shows no recent block")

    async def _run_as_leader(
        self, endpoints: list[RpcClient], subscription: BlockSubscription
    ) -> NoReturn:
        self.is_leader = False
        self._staged_block = None  # another follower may write meanwhile
        metrics.IS_LEADER.labels(self.log.name).set(0)
        with self._engine.connect() as connection:
            # So that Postgres frees the lock within a minute if this machine vanishes.
            connection.exec_driver_sql(_KEEP_ALIVE)
            store = NodeStore(connection, self.log)
            if not store.try_acquire_lock():
                self._logger.info("standing by")
                while not store.try_acquire_lock():
                    await asyncio.sleep(STANDBY_POLL_SECONDS)
            store.run_pending_rebuilds()
            self._logger.info("following")
            self.is_leader = True
            metrics.IS_LEADER.labels(self.log.name).set(1)
            while True:
                try:
                    await self.sync_to_latest_block(store, endpoints)
                except SkillAuditorError as error:
                    connection.rollback()
                    endpoints.append(endpoints.pop(0))
                    self._finality_cache = None
                    await self._back_off(
                        "data" if isinstance(error, InvalidResponseError) else "rpc", error
                    )
                else:
                    self._failure_count = 0
                    await subscription.wait_for_block(self._poll_seconds)

    async def _fetch_target(
        self, endpoint: RpcClient, latest: BlockHeader
    ) -> tuple[Checkpoint, BlockHeader]:
        """Return the checkpoint at `latest` and its finalized block."""
        target, final = await http.gather_pair(
            fetch_checkpoint(endpoint, self.log, latest),
            self._get_finalized_header(endpoint, latest),
        )
        return target._replace(final_block=final.number, final_time=final.time), final

    async def _get_finalized_header(self, endpoint: RpcClient, latest: BlockHeader) -> BlockHeader:
        fetch_time, final = self._finality_cache or (0, None)
        if (
            not final
            or final.number > latest.number
            or time.monotonic() - fetch_time > FINALITY_CACHE_SECONDS
        ):
            number, _ = await fetch_finalized_block(endpoint, latest)
            # Without the old header, use an empty hash, which matches no block.
            final = await fetch_header(endpoint, number) or BlockHeader(number, 0, b"")
            self._finality_cache = (time.monotonic(), final)
        return final

    async def _advance_incrementally(
        self,
        store: NodeStore,
        previous: Checkpoint | None,
        target: Checkpoint,
        endpoints: list[RpcClient],
    ) -> bool:
        """Sync from the newest stored block that is canonical. Return False if unverified."""
        synchronizer = LogSynchronizer(store, target, endpoints, self._report_fetch_progress)
        base = previous and _get_checkpoint_header(previous)
        if base is None or await _is_canonical(endpoints[0], base):
            if not await self._can_resume_staged(store, previous, target, endpoints[0]):
                store.clear_staged()
            self._staged_block = _get_checkpoint_header(target)
            if await synchronizer.extend_log():
                return True
        elif (anchor := store.get_finalized_block()) and await _is_canonical(endpoints[0], anchor):
            base = anchor
        else:
            return False
        self._replay_count += 1
        if base is None or self._replay_count % MAX_PARTIAL_REPLAYS == 0:
            return False
        self._staged_block = _get_checkpoint_header(target)
        start = await synchronizer.replay_from_block(
            base.number + 1, store.get_size_at_block(base.number)
        )
        if start is not None:
            synchronizer.commit_records(start)
            self._record_replay(start)
        return start is not None

    async def _can_resume_staged(
        self, store: NodeStore, previous: Checkpoint | None, target: Checkpoint, endpoint: RpcClient
    ) -> bool:
        """Return whether the staged records, if any, are from the canonical chain."""
        if (staged_range := store.get_staged_range()) is None:
            return True
        start_block = previous.block if previous else target.first_block
        if start_block + MIN_RESUMABLE_BLOCKS <= staged_range.block <= target.final_block:
            return True
        return self._staged_block is not None and await _is_canonical(endpoint, self._staged_block)

    async def _rebuild_log(
        self, store: NodeStore, latest: BlockHeader, endpoints: list[RpcClient]
    ) -> None:
        """Fetch the whole log. Unlike a mirror, an untrusted node follows reorgs below finality."""
        self._finality_cache = None
        target, final = await self._fetch_target(endpoints[0], latest)
        synchronizer = LogSynchronizer(store, target, endpoints, self._report_fetch_progress)
        self._staged_block = latest
        if await synchronizer.replay_from_block(0) != 0:
            raise synchronizer.make_mismatch_error()
        # Cleared first, so that a crash cannot leave it beside another chain's rows.
        store.set_finalized_block(None)
        # Not `commit_records`: a finalized block may have been reorged.
        store.commit_staged(0, target)
        store.set_finalized_block(final)
        self.needs_rebuild = False
        self._record_replay(0)

    def _record_replay(self, start: int) -> None:
        metrics.REPLAYS.labels(self.log.name).inc()
        self._logger.warning("replayed the log", extra={"start": start})
        self._on_records()

    def _report_fetch_progress(self, log: Log, fetched_count: int, total: int) -> None:
        metrics.UNFETCHED_RECORDS.labels(log.name).set(total - fetched_count)

    def _record_progress(self, previous: Checkpoint | None, new: Checkpoint) -> None:
        self._replay_count = 0
        self._logger.debug("advanced to block %d", new.block)
        if time.time() - new.time < STALL_TIMEOUT_SECONDS:  # An old block counts as a stall.
            self._last_progress_time = time.monotonic()
        if previous is None or previous.head != new.head:
            self._logger.info("proved", extra={"size": new.size, "block": new.block})
            self._on_records()

    async def _back_off(self, kind: str, error: Exception) -> None:
        metrics.FAILURES.labels(self.log.name, kind).inc()
        self._logger.warning("cannot follow", extra={"kind": kind, "error": str(error)})
        initial_delay, max_delay = RETRY_DELAY_RANGE_SECONDS
        await asyncio.sleep(min(initial_delay * 2 ** min(self._failure_count, 10), max_delay))
        self._failure_count += 1


def _get_checkpoint_header(checkpoint: Checkpoint) -> BlockHeader:
    return BlockHeader(checkpoint.block, checkpoint.time, checkpoint.block_hash)


async def _is_canonical(endpoint: RpcClient, block: BlockHeader) -> bool:
    header = await fetch_header(endpoint, block.number)
    return header is not None and header.hash == block.hash
