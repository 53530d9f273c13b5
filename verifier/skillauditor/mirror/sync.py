"""Refreshes the mirror from the network."""

import asyncio
import logging
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import NamedTuple

import filelock
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from skillauditor.chain.checkpoints import fetch_agreed_checkpoint, is_newer_checkpoint
from skillauditor.chain.feed import read_feed
from skillauditor.chain.log_sync import LogSynchronizer, ProgressCallback
from skillauditor.chain.rpc import RpcClient, create_rpc_clients
from skillauditor.config import Config
from skillauditor.errors import MirrorError, NetworkError, SkillAuditorError
from skillauditor.mirror.checksum_index import MirrorCorruptError
from skillauditor.mirror.circuit_breaker import CircuitBreaker
from skillauditor.mirror.database import (
    SQLITE_ERRORS,
    connect_sqlite,
    get_mirror_path,
    translate_sqlite_error,
)
from skillauditor.mirror.lookup import Mirror
from skillauditor.mirror.query_cache import QueryCache
from skillauditor.mirror.store import SCHEMA, MirrorStore
from skillauditor.records import Checkpoint, Log
from skillauditor.util import http
from skillauditor.util.fork_safety import ForkBarrier, import_fork_hook_modules

BUSY_TIMEOUT_SECONDS = 30.0
LOCK_TIMEOUT_SECONDS = 1.0
"""How long a refresh waits for another process to finish its sync."""
TIMEOUT_MESSAGE = "the chain did not respond in time"

logger = logging.getLogger(__name__)


class SyncResult(NamedTuple):
    """The checkpoints that a sync reached."""

    registry: Checkpoint
    names: Checkpoint | None
    warnings: tuple[str, ...] = ()
    """Failures of the names log, which a check by hash does not need."""


@contextmanager
def lock_mirror(config: Config, timeout: float = -1) -> Iterator[str]:
    """Lock the mirror against other writers, and yield its path.

    Raises:
        NetworkError: Another process held the lock for `timeout` seconds.
        MirrorError: The mirror cannot be written.
    """
    path = get_mirror_path(config)
    import_fork_hook_modules()
    try:
        os.makedirs(config.state_directory, mode=0o755, exist_ok=True)
        with ForkBarrier(), filelock.FileLock(path + ".lock", timeout, mode=0o644):
            yield path
    except filelock.Timeout as error:
        raise NetworkError("another process is still syncing the mirror") from error
    except SQLITE_ERRORS as error:
        raise translate_sqlite_error(error, path) from error


@contextmanager
def open_mirror(path: str) -> Iterator[sqlite3.Connection]:
    """Open or create the database at `path`. Raise `MirrorError` on failure."""
    try:
        with closing(connect_sqlite(path, BUSY_TIMEOUT_SECONDS, "rwc")) as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                database.executescript(SCHEMA)
            yield database
    except SQLITE_ERRORS as error:
        raise translate_sqlite_error(error, path) from error


@contextmanager
def rebuild_mirror(path: str) -> Iterator[sqlite3.Connection]:
    """Yield a new database, which replaces the one at `path` unless an error is raised."""
    new_path = path + ".new"
    _remove_files(new_path, new_path + "-journal")
    try:
        with open_mirror(new_path) as database:
            yield database
        _remove_files(path + "-journal")
        os.replace(new_path, path)
    finally:
        _remove_files(new_path, new_path + "-journal")


def check_mirror_integrity(database: sqlite3.Connection, config: Config) -> None:
    """Raise `MirrorCorruptError` for corruption anywhere in the file."""
    if database.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
        raise MirrorCorruptError
    for log in config.logs:
        open_log_store(database, log).check_integrity()


def sync_logs(
    config: Config, *, reset: bool = False, progress: ProgressCallback | None = None
) -> SyncResult:
    """Sync both logs, without a timeout. Rebuild a corrupt mirror.

    Args:
        reset: Rebuild the mirror in any case, and accept a rollback.

    Raises:
        SkillAuditorError: The endpoints fail or disagree, or the mirror cannot be written.
    """
    with lock_mirror(config) as path:
        result = None
        if not reset:
            with suppress(MirrorCorruptError), open_mirror(path) as database:
                check_mirror_integrity(database, config)
                result = asyncio.run(_sync_all(database, config, progress))
        if result is None:
            minimum = None if reset else read_last_checkpoint(config)
            with rebuild_mirror(path) as database:
                result = asyncio.run(_sync_all(database, config, progress, minimum))
        CircuitBreaker(config, "refresh").clear_failure()
        QueryCache(config).prune_results(None if reset else result.registry.block)
    return result


class Refresh:
    """One sync during a check. The caller cancels it, and may read its attributes meanwhile."""

    def __init__(self, config: Config, fresh_seconds: int, *, rebuild: bool) -> None:
        """Prepare a sync of a mirror that is older than `fresh_seconds`.

        Args:
            rebuild: The caller found the mirror corrupt.
        """
        self.deadline = 0.0
        """The monotonic time that limits the node's feed and long SQLite statements."""
        self.is_registry_synced = False
        self.made_progress = False
        """Whether it staged records or blocks that the next refresh need not read again."""
        self._config, self._fresh_seconds, self._rebuild = config, fresh_seconds, rebuild

    async def run(
        self, endpoints: list[RpcClient], target: Checkpoint, names_deadline: float
    ) -> Checkpoint:
        """Sync the registry to `target`, then the names until `names_deadline`.

        Returns:
            The registry's checkpoint.

        Raises:
            SkillAuditorError: An endpoint failed, or the mirror cannot be written.
        """
        config, initial = self._config, read_last_checkpoint(self._config)
        with ExitStack() as stack:
            async for attempt in AsyncRetrying(
                retry=retry_if_exception_type(NetworkError),
                stop=stop_after_delay(LOCK_TIMEOUT_SECONDS),
                wait=wait_fixed(0.02),
                reraise=True,
            ):
                with attempt:
                    path = stack.enter_context(lock_mirror(config, timeout=0))
            current = read_last_checkpoint(config)
            if current and not self._rebuild:  # another process may have synced
                is_fresh = time.time() - current.time < self._fresh_seconds
                if is_fresh or (current != initial and current.block >= target.block):
                    return current
            sync = partial(self._sync_database, endpoints, target, current, names_deadline)
            checkpoint = await self._sync_file(path, sync)
            QueryCache(config).prune_results(checkpoint.block)
            return checkpoint

    async def _sync_file(
        self, path: str, sync: Callable[[sqlite3.Connection], Awaitable[Checkpoint]]
    ) -> Checkpoint:
        if not self._rebuild:
            with suppress(MirrorCorruptError), open_mirror(path) as database:
                return await sync(database)
        try:
            with rebuild_mirror(path) as database:
                return await sync(database)
        except NetworkError as error:
            if self._rebuild:
                raise
            # The caller has not seen this corruption, and a large mirror needs `sync` to rebuild.
            raise MirrorError(f"{MirrorCorruptError()} ({error})") from error
        finally:
            self.made_progress = False  # an incomplete rebuild is deleted

    async def _sync_database(
        self,
        endpoints: list[RpcClient],
        target: Checkpoint,
        minimum: Checkpoint | None,
        names_deadline: float,
        database: sqlite3.Connection,
    ) -> Checkpoint:
        config, store = self._config, MirrorStore(database, self._config.registry)
        initial_range = store.get_staged_range()
        try:
            with _interrupt_statements(database, lambda: time.monotonic() > self.deadline):
                checkpoint = await _sync_log(
                    store, config, endpoints, target, minimum=minimum, deadline=self.deadline
                )
        finally:
            self.made_progress = store.get_staged_range() not in (initial_range, None)
        self.is_registry_synced = True
        with (
            suppress(TimeoutError, NetworkError),
            _interrupt_statements(database, lambda: time.monotonic() > names_deadline),
        ):
            async with asyncio.timeout_at(names_deadline):
                await _sync_names(database, config, checkpoint, deadline=names_deadline)
        return checkpoint


@contextmanager
def _interrupt_statements(
    database: sqlite3.Connection, is_expired: Callable[[], bool]
) -> Iterator[None]:
    """Raise `NetworkError` from a long statement once `is_expired` returns True."""
    database.set_progress_handler(is_expired, 10_000)
    try:
        yield
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_INTERRUPT:
            raise
        raise NetworkError(TIMEOUT_MESSAGE) from error
    finally:
        database.set_progress_handler(None, 0)


def read_last_checkpoint(config: Config) -> Checkpoint | None:
    """Return the registry's stored checkpoint, which may be readable in a corrupt mirror."""
    with suppress(MirrorError), closing(Mirror(config)) as mirror:
        return mirror.get_checkpoint(config.registry)
    return None


def open_log_store(database: sqlite3.Connection, log: Log) -> MirrorStore:
    """Return the store for `log`, after deleting the names of another registrar."""
    store = MirrorStore(database, log)
    # A mirror belongs to one registry, but its user may choose another registrar.
    if log.name == "names" and store.has_different_contract():
        store.delete_log()
    return store


async def _sync_all(
    database: sqlite3.Connection,
    config: Config,
    progress: ProgressCallback | None,
    minimum: Checkpoint | None = None,
) -> SyncResult:
    store = MirrorStore(database, config.registry)
    async with http.open_session() as session:
        endpoints = create_rpc_clients(session, config.registry)
        target = await fetch_agreed_checkpoint(endpoints, config.registry)
        registry = await _sync_log(store, config, endpoints, target, progress, minimum=minimum)
    return await _sync_names(database, config, registry, progress)


async def _sync_names(
    database: sqlite3.Connection,
    config: Config,
    registry: Checkpoint,
    progress: ProgressCallback | None = None,
    deadline: float | None = None,
) -> SyncResult:
    """Sync the names log. Only a `MirrorError` is raised: other failures become warnings."""
    if config.names is None:
        return SyncResult(registry, None)
    try:
        store = open_log_store(database, config.names)
        async with http.open_session() as session:
            endpoints = create_rpc_clients(session, config.names)
            target = await fetch_agreed_checkpoint(endpoints, config.names)
            names = await _sync_log(store, config, endpoints, target, progress, deadline=deadline)
    except MirrorError:
        raise
    except SkillAuditorError as error:
        return SyncResult(registry, None, (f"names were not refreshed: {error}",))
    return SyncResult(registry, names)


async def _sync_log(
    store: MirrorStore,
    config: Config,
    endpoints: list[RpcClient],
    target: Checkpoint,
    progress: ProgressCallback | None = None,
    *,
    minimum: Checkpoint | None = None,
    deadline: float | None = None,
) -> Checkpoint:
    """Advance `store` to `target`, which must not roll back its checkpoint or `minimum`."""
    current = store.get_checkpoint()
    logger.debug("syncing the %s log to block %d", store.log.name, target.block)
    if not is_newer_checkpoint(current or minimum, target, time.time()) and current:
        return current
    async with http.open_session() as session:
        url = config.node.url
        feed = partial(read_feed, session, url, store.log, deadline=deadline) if url else None
        await LogSynchronizer(store, target, endpoints, progress).run(feed)
    return target


def _remove_files(*paths: str) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            os.unlink(path)
