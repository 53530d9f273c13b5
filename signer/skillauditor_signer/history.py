"""The registry's full log, for what the contract no longer reports.

The contract keeps only each auditor's last entry, and does not list burned auditors.
"""

import asyncio
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial

from skillauditor import Config
from skillauditor.chain.checkpoints import fetch_agreed_checkpoint
from skillauditor.chain.feed import read_feed
from skillauditor.chain.log_sync import LogSynchronizer
from skillauditor.chain.rpc import create_rpc_clients
from skillauditor.errors import ForkError, InvalidResponseError, MirrorError, SkillAuditorError
from skillauditor.mirror.checksum_index import MirrorCorruptError
from skillauditor.mirror.database import connect_sqlite, get_mirror_path
from skillauditor.mirror.lookup import Mirror
from skillauditor.mirror.store import MirrorStore
from skillauditor.mirror.sync import lock_mirror, open_mirror, read_last_checkpoint, rebuild_mirror
from skillauditor.records import BURNED, REASONS, STAMPED, VERDICTS, Log, Record
from skillauditor.util import http
from skillauditor.util.text import parse_address, to_hex
from skillauditor.util.threads import run_in_thread
from skillauditor_signer.burns import BurnImpact, compute_burn_impact
from skillauditor_signer.contract import Contract
from skillauditor_signer.errors import SigningError
from skillauditor_signer.prompts import Prompter

logger = logging.getLogger(__name__)

PROGRESS_INTERVAL_SECONDS = 2.0


class RegistryHistory:
    """Reads the log from the signer's own mirror, which starts as a copy of the verifier's.

    The verifier's mirror is never written: a refresh just before a stamp or a burn would hide the
    change from `verify` until the next refresh is due.

    `timeout` bounds each read, in seconds. The next read resumes a scan that timed out.
    """

    def __init__(
        self, config: Config, registry: Contract, prompter: Prompter, timeout: float | None
    ) -> None:
        self._registry, self._prompter, self._timeout = registry, prompter, timeout
        self._verifier_config = config
        self._config = config._replace(home=os.path.join(config.home, "signer-mirror"), names=None)

    def read_skill_records(self, skills: Sequence[bytes]) -> dict[bytes, list[Record]]:
        """Return for each skill the records about auditors, then its own in log order.

        Raises:
            SigningError: The log cannot be read up to the contract's head.
        """

        def look_up_records() -> dict[bytes, list[Record]]:
            with closing(Mirror(self._config)) as mirror:
                return {skill: mirror.read_skill_records(skill).records for skill in skills}

        return self._read_mirror(look_up_records) if skills else {}

    def read_burn_impact(self, auditor: str) -> BurnImpact:
        """Return the records that a burn of `auditor` voids or retains.

        Raises:
            SigningError: The log cannot be read up to the contract's head.
        """

        def classify_records() -> BurnImpact:
            log = self._config.registry
            with open_mirror(get_mirror_path(self._config)) as database:
                store = MirrorStore(database, log)
                checkpoint = store.get_checkpoint()
                chunks = store.read_records(0, checkpoint.size if checkpoint else 0)
                records = (Record.unpack(raw) for data in chunks for raw in log.split_records(data))
                return compute_burn_impact(records, parse_address(auditor))

        return self._read_mirror(classify_records)

    def _read_mirror[T](self, read: Callable[[], T]) -> T:
        # The thread bounds what asyncio cannot cancel: DNS, web3's requests and SQLite.
        try:
            return run_in_thread(partial(self._sync_and_read, read), self._timeout)
        except SkillAuditorError as error:
            raise SigningError(
                f"cannot read the registry's log: {error}; try again, set node.url to a node that "
                "serves the log, or run `skillauditor sync` with an endpoint that has the whole log"
            ) from error

    def _sync_and_read[T](self, read: Callable[[], T]) -> T:
        size, head, *_ = self._registry.call_view("logHead")

        def is_current() -> bool:
            checkpoint = read_last_checkpoint(self._config)
            return checkpoint is not None and checkpoint.head == head

        with lock_mirror(self._config, self._timeout or -1) as path:
            try:
                if not is_current():
                    self._copy_verifier_mirror(path)
                if not is_current():
                    with open_mirror(path) as database:
                        asyncio.run(self._fetch_records(database, size))
                return read()
            except (InvalidResponseError, ForkError, MirrorCorruptError) as error:
                logger.debug("rebuilding %s after a chain rollback or corruption: %s", path, error)
                with rebuild_mirror(path) as database:
                    asyncio.run(self._fetch_records(database, size))
                return read()

    def _copy_verifier_mirror(self, path: str) -> None:
        """Replace the mirror at `path` with the verifier's, if that is newer and readable."""
        signer, verifier = map(read_last_checkpoint, (self._config, self._verifier_config))
        if verifier and (not signer or signer.block < verifier.block):
            logger.debug("copying the verifier's mirror, at block %d", verifier.block)
            source_path = get_mirror_path(self._verifier_config)
            with (
                suppress(MirrorError),
                rebuild_mirror(path) as database,
                closing(connect_sqlite(source_path, timeout=5)) as source,
            ):
                source.backup(database)

    async def _fetch_records(self, database: sqlite3.Connection, min_size: int) -> None:
        """Sync up to the head. Unlike `sync_mirror`, ignore the clock and download no reports."""
        log, node_url, chain = self._config.registry, self._config.node.url, self._registry.chain
        last_message_time = time.monotonic()

        def show_progress(_: Log, record_count: int, total: int) -> None:
            nonlocal last_message_time
            if time.monotonic() - last_message_time >= PROGRESS_INTERVAL_SECONDS:
                last_message_time = time.monotonic()
                self._prompter.show_message(
                    f"scanning the registry's log: {record_count:,} of {total:,} records"
                    + ("" if node_url else "; set node.url to download them from a node")
                )

        async with asyncio.timeout(self._timeout), http.open_session() as session:
            # The head is that of the signer's endpoint. Any endpoint may supply the records,
            # because they must hash to that head.
            urls = tuple(dict.fromkeys((chain.url, *log.rpc_urls)))
            endpoints = create_rpc_clients(session, log._replace(rpc_urls=urls))
            target = await fetch_agreed_checkpoint(endpoints[:1], log)
            if target.size < min_size:
                raise SigningError(f"{chain.host} returned {target.size} of {min_size} records")
            logger.debug("syncing the signer's mirror to block %d", target.block)
            feed = partial(read_feed, session, node_url, log) if node_url else None
            store = MirrorStore(database, log)
            await LogSynchronizer(store, target, endpoints, show_progress).run(feed)


def format_history(records: Sequence[Record]) -> tuple[str, ...]:
    """Format one skill's records, and the burns of their auditors, in order of time."""
    skill_records = [record for record in dict.fromkeys(records) if record.kind >= STAMPED]
    auditors = {record.auditor for record in skill_records}
    burns = [record for record in records if record.kind == BURNED and record.auditor in auditors]
    ordered = sorted(skill_records + burns, key=lambda record: record.time)
    return tuple(map(format_record, ordered))


def format_record(record: Record) -> str:
    """Format a stamp, a revocation or a burn as one line. Saved proposals hold these lines."""
    timestamp = datetime.fromtimestamp(record.time, UTC)
    return f"  {timestamp:%Y-%m-%d %H:%M} UTC  {to_hex(record.auditor)}  {describe_action(record)}"


def describe_action(record: Record) -> str:
    """Describe what a stamp, a revocation or a burn did."""
    if record.kind == BURNED:
        return "key burned"
    if record.kind == STAMPED:
        return f"stamped {VERDICTS[record.code]} {record.score}"
    return f"revoked as {REASONS[record.code]}"
