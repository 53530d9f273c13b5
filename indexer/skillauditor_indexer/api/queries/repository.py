"""The read-only database queries of the API and the explorer."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import cast

import psycopg
from cachetools import LRUCache
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from skillauditor.chain.feed import FeedPage
from skillauditor.config import Config
from skillauditor.errors import ReportError
from skillauditor.records import NAMED, NO_SKILL, Checkpoint
from skillauditor.reports import models as reports
from skillauditor.reports.models import Report
from skillauditor.reports.store import open_report_store
from skillauditor.util.text import is_hash_label, parse_subname_label, to_hex
from skillauditor_indexer.api import models, serializers
from skillauditor_indexer.api.errors import NotFoundError, NotReadyError
from skillauditor_indexer.api.queries import skill_search
from skillauditor_indexer.api.queries.batch_loader import BatchLoader, DriverConnection
from skillauditor_indexer.api.queries.skill_queries import (
    fetch_report_bodies,
    fetch_skill_snapshots,
)
from skillauditor_indexer.api.serializers import LogEntry, SkillSerializer
from skillauditor_indexer.db import tables
from skillauditor_indexer.db.cursor import LogCursor
from skillauditor_indexer.db.record_mapping import (
    RECORD_COLUMNS,
    pack_rows,
    parse_checkpoints,
    parse_record,
    select_records,
)
from skillauditor_indexer.db.tables import names, records, tallies
from skillauditor_indexer.server import database

REPORT_CACHE_BYTES = 16 * 2**20
STATEMENT_TIMEOUT_MS = 10_000
QUERY_TIMEOUT_SECONDS = 12
SKILL_BATCH_SIZE = 256
REPORT_BATCH_SIZE = 16  # each may hold 2 MB
STREAM_BATCH_SIZE = 500


class SkillRepository:
    """Reads the node's database. Queries of an unverified log raise NotReadyError."""

    def __init__(self, config: Config, database_url: str) -> None:
        self.config = config
        url = database.validate_database_url(database_url)

        async def connect() -> DriverConnection:
            connection = await psycopg.AsyncConnection.connect(url, **database.CONNECT_OPTIONS)
            # JIT compilation takes longer than any of these queries.
            await connection.execute(
                f"SET statement_timeout = {STATEMENT_TIMEOUT_MS}; SET jit = off"
            )
            await connection.commit()
            return connection

        self._engine = create_async_engine(
            "postgresql+psycopg://",
            async_creator=connect,
            isolation_level="REPEATABLE READ",
            pool_size=8,
            max_overflow=0,
            pool_timeout=STATEMENT_TIMEOUT_MS / 1000,
            pool_pre_ping=True,
        )
        self._skill_loader = BatchLoader(
            connect, fetch_skill_snapshots, SKILL_BATCH_SIZE, QUERY_TIMEOUT_SECONDS
        )
        self._report_loader = BatchLoader(
            connect, fetch_report_bodies, REPORT_BATCH_SIZE, QUERY_TIMEOUT_SECONDS
        )
        # A report cannot change, so unlike a stamp it is safe to cache.
        self._report_cache: LRUCache[bytes, tuple[Report, int]] = LRUCache(
            REPORT_CACHE_BYTES, lambda entry: entry[1]
        )

    async def close(self) -> None:
        """Close all connections."""
        await self._skill_loader.close()
        await self._report_loader.close()
        await self._engine.dispose()

    async def fetch_skill(self, skill: bytes) -> SkillSerializer:
        """Return the serializer for `skill`, even if it has no records."""
        return SkillSerializer(await self._skill_loader.load(skill), self.config, time.time())

    async def fetch_existing_skill(self, skill: bytes) -> SkillSerializer:
        """Return the serializer for `skill`. Raise NotFoundError if it has no records."""
        serializer = await self.fetch_skill(skill)
        if not serializer.snapshot.history:
            raise NotFoundError("no auditor has stamped or revoked this hash")
        return serializer

    async def fetch_report(self, digest: bytes | None) -> Report | None:
        """Return the decoded report `digest`, which must be a key of `metadata_by_report`."""
        if digest is None:
            return None
        if cached := self._report_cache.get(digest):
            return cached[0]
        data = await self.fetch_report_bytes(digest)
        report = reports.decode_report(data)
        self._report_cache[digest] = (report, len(data))
        return report

    async def fetch_report_bytes(self, digest: bytes) -> bytes:
        """Return the body of the report `digest`, or raise NotFoundError."""
        data = await self._report_loader.load(digest)
        if data is None and not self.config.reports.ipfs:  # published, but not yet fetched
            with suppress(ReportError, OSError):
                data = await asyncio.to_thread(open_report_store(self.config).get, digest)
        if data is None:
            raise NotFoundError("the node does not hold that report")
        return data

    async def fetch_skill_page(self, query: models.SkillQuery) -> models.SkillPage:
        """Return the page of skills that `query` selects."""
        async with self._open_snapshot() as (db, checkpoint):
            skills, total, cursor = await skill_search.fetch_page(db, query)
            driver = cast(DriverConnection, (await db.get_raw_connection()).driver_connection)
            snapshots = await fetch_skill_snapshots(driver, skills)
        now = time.time()
        summaries = [
            SkillSerializer(snapshots[skill], self.config, now).to_summary() for skill in skills
        ]
        return models.SkillPage(
            skills=summaries,
            total=total,
            page=query.page,
            page_size=query.limit,
            next_cursor=cursor,
            as_of=serializers.serialize_as_of(checkpoint),
        )

    async def resolve_name(self, name: str) -> models.Name:
        """Resolve a label, with or without the parent name. Raise NotFoundError if unregistered."""
        parent = self.config.parent
        label = parse_subname_label(parent, name) or ""
        row = None
        if self.config.names and is_hash_label(label):
            filters = (names.c.kind == NAMED, names.c.digits == len(label))
            async with self._open_snapshot("names") as (db, _):
                query = select(names).where(
                    skill_search.build_prefix_filter(names.c.skill, label), *filters
                )
                row = (await db.execute(query)).first()
        if row is None:
            raise NotFoundError("no skill has that name")
        serializer = await self.fetch_skill(row.skill)
        return models.Name(
            name=f"{label}.{parent}",
            skill_hash=to_hex(row.skill),
            skill_name=row.name.decode(errors="replace"),
            registered_at=serializers.format_timestamp(row.time),
            skill=serializer.to_summary(),
            as_of=serializer.snapshot.as_of,
        )

    async def fetch_auditors(self) -> models.Auditors:
        """Return every auditor with its skill count."""
        auditor_query = (
            select(*RECORD_COLUMNS).where(records.c.skill == NO_SKILL).order_by(records.c.seq)
        )
        count_query = select(
            tallies.c.auditor, func.sum(tallies.c["count"]).label("total")
        ).group_by(tallies.c.auditor)
        async with self._open_snapshot() as (db, checkpoint):
            auditor_records = [parse_record(row) for row in await db.execute(auditor_query)]
            counts = {row.auditor: row.total for row in await db.execute(count_query)}
        return models.Auditors(
            serializers.serialize_auditors(auditor_records, counts),
            serializers.serialize_as_of(checkpoint),
        )

    async def fetch_checkpoints(self) -> dict[str, Checkpoint]:
        """Return the checkpoint of each verified log, by log name."""
        async with self._engine.connect() as db:
            return parse_checkpoints((await db.execute(select(tables.checkpoints))).all())

    async def fetch_status(self) -> models.NodeStatus:
        """Return the synchronization state of each log."""
        return serializers.serialize_node_status(
            self.config, await self.fetch_checkpoints(), time.time()
        )

    async def fetch_feed_page(self, query: models.FeedQuery) -> FeedPage:
        """Return raw records. Raise NotFoundError if `query.log` is not configured."""
        log = next((log for log in self.config.logs if log.name == query.log), None)
        if log is None:
            raise NotFoundError("the node does not follow that log")
        async with self._open_snapshot(log.name) as (db, checkpoint):
            statement = select_records(log, query.start, query.start + query.limit)
            rows = (await db.execute(statement)).all()
        block = rows[-1].block if rows else 0
        return FeedPage(log.name, query.start, pack_rows(log, rows), block, checkpoint.size)

    async def fetch_end_cursor(self) -> LogCursor:
        """Return the cursor after the newest record."""
        async with self._open_snapshot() as (db, checkpoint):
            last_reorg_id = await db.scalar(select(func.max(tables.cuts.c.id)))
        return LogCursor(last_reorg_id or 0, checkpoint.size)

    async def fetch_entries_after(self, position: LogCursor) -> tuple[LogCursor, list[LogEntry]]:
        """Return the next records and their start, which precedes `position` after a reorg."""
        async with self._open_snapshot() as (db, _):
            start = position.apply_reorgs((await db.execute(position.select_new_reorgs())).one())
            fields = select(records.c.seq, records.c.block, records.c.tx_hash, *RECORD_COLUMNS)
            query = (
                fields.where(records.c.seq >= start.seq).order_by("seq").limit(STREAM_BATCH_SIZE)
            )
            rows = await db.execute(query)
        return start, [LogEntry(row.seq, parse_record(row), row.block, row.tx_hash) for row in rows]

    @asynccontextmanager
    async def _open_snapshot(
        self, log: str = "registry"
    ) -> AsyncIterator[tuple[AsyncConnection, Checkpoint]]:
        async with self._engine.connect() as db:
            checkpoints = parse_checkpoints((await db.execute(select(tables.checkpoints))).all())
            if log not in checkpoints:
                raise NotReadyError(log)
            yield db, checkpoints[log]
