"""Stores one log in Postgres, through the connection that holds the log's advisory lock."""

from collections.abc import Iterator
from contextlib import nullcontext

from sqlalchemy import Connection, delete, func, select, text
from sqlalchemy.dialects.postgresql import insert

from skillauditor.chain.checkpoints import BlockHeader
from skillauditor.chain.log_fetcher import RecordBatch
from skillauditor.chain.log_sync import StagedRange
from skillauditor.records import Checkpoint, Log
from skillauditor_indexer.db import bulk, projections, tables
from skillauditor_indexer.db.record_mapping import (
    CHUNK_SIZE,
    insert_batch,
    parse_checkpoints,
    read_stored_records,
)
from skillauditor_indexer.db.tables import anchors, checkpoints, staged
from skillauditor_indexer.server.database import NODE_HISTORY, get_driver_connection

_STAGE_BATCH = insert(staged).on_conflict_do_update(
    staged.primary_key,
    set_={name: insert(staged).excluded[name] for name in RecordBatch._fields[1:]},
)
# Postgres has no statistics on new rows, and would JIT-compile cheap plans.
_BULK_SETTINGS = text("SET LOCAL jit = off; SET LOCAL work_mem = '32MB'")


class NodeStore:
    """Writes one log. A process that loses the lock has also lost this connection."""

    def __init__(self, connection: Connection, log: Log) -> None:
        self.log = log
        self._db = connection
        self._table = tables.LOG_TABLES[log.name]
        self._log_filter = staged.c.log == log.name

    def try_acquire_lock(self) -> bool:
        """Acquire the log's advisory lock without blocking, and return whether that succeeded."""
        key = 1 + list(tables.LOG_TABLES).index(self.log.name)
        is_locked = bool(
            self._db.scalar(select(func.pg_try_advisory_lock(NODE_HISTORY.lock_namespace, key)))
        )
        self._db.commit()
        return is_locked

    def run_pending_rebuilds(self) -> None:
        """Rebuild the derived tables if a migration has invalidated them. Requires the lock."""
        if self.log.name == "registry":
            if self._db.execute(delete(tables.pending_rebuilds)).rowcount:
                self._db.execute(_BULK_SETTINGS)
                projections.rebuild_listing(self._db)
            self._db.commit()

    def get_checkpoint(self) -> Checkpoint | None:
        """Return the committed checkpoint, if any."""
        checkpoints_by_log = parse_checkpoints(self._db.execute(select(checkpoints)).all())
        self._db.commit()  # An open transaction would delay vacuum.
        return checkpoints_by_log.get(self.log.name)

    def read_records(self, start: int, end: int) -> Iterator[bytes]:
        """Yield the packed records from `start` to `end`."""
        return read_stored_records(self._db, self.log, start, end)

    def get_size_at_block(self, block: int) -> int:
        """Return the number of stored records in `block` or earlier."""
        seq = self._table.c.seq
        last = select(seq + 1).where(self._table.c.block <= block).order_by(seq.desc()).limit(1)
        return self._db.scalar(last) or 0

    def get_staged_range(self) -> StagedRange | None:
        """Return the range of the staged records, if any."""
        end = staged.c.seq + func.length(staged.c.records) // self.log.record_size
        extent = select(func.min(staged.c.seq), func.max(end), func.max(staged.c.block))
        row = self._db.execute(extent.where(self._log_filter)).one()
        return None if row[0] is None else StagedRange(*row)

    def read_staged_batches(self) -> Iterator[RecordBatch]:
        """Yield the staged batches in order."""
        starts = select(staged.c.seq).where(self._log_filter).order_by(staged.c.seq)
        columns = ", ".join(staged.c[field].name for field in RecordBatch._fields)
        query = f"SELECT {columns} FROM staged WHERE log = %s AND seq = %s"
        for seq in self._db.scalars(starts).all():
            # psycopg's binary mode avoids the hex encoding that SQLAlchemy would request.
            cursor = get_driver_connection(self._db).execute(
                query, [self.log.name, seq], binary=True
            )
            (row,) = cursor.fetchall()
            yield RecordBatch(*row)

    def stage_batch(self, batch: RecordBatch) -> None:
        """Store the unverified `batch`."""
        self._db.execute(_STAGE_BATCH, {"log": self.log.name, **batch._asdict()})
        self._db.commit()

    def clear_staged(self) -> None:
        """Delete the staged records and commit."""
        self._db.execute(delete(staged).where(self._log_filter))
        self._db.commit()

    def commit_staged(self, start: int, checkpoint: Checkpoint) -> None:
        """Replace the records from `start` on with the staged records, and store `checkpoint`."""
        previous = self.get_checkpoint()
        if previous is None:
            self._load_initial_records()
        elif start < max(checkpoint.size, previous.size):
            self._replace_records(start, previous.size)
        fields = checkpoint._asdict()
        upsert = insert(checkpoints).values(log=self.log.name, **fields)
        self._db.execute(upsert.on_conflict_do_update(index_elements=["log"], set_=fields))
        self.clear_staged()
        if checkpoint.size - start > CHUNK_SIZE:  # Do not wait for autovacuum.
            self._db.execute(text(f"ANALYZE {self._table.name}, skills, tallies"))
            self._db.commit()

    def get_finalized_block(self) -> BlockHeader | None:
        """Return a finalized block of the chain that the stored rows came from."""
        query = select(*list(anchors.c)[1:]).where(anchors.c.log == self.log.name)
        row = self._db.execute(query).first()
        self._db.commit()
        return BlockHeader(*row) if row else None

    def set_finalized_block(self, block: BlockHeader | None) -> None:
        """Store `block` as the point from which a reorg is replayed."""
        if block != self.get_finalized_block():
            self._db.execute(delete(anchors).where(anchors.c.log == self.log.name))
            if block:
                self._db.execute(insert(anchors).values((self.log.name, *block)))
            self._db.commit()

    def _load_initial_records(self) -> None:
        loaded_tables = (
            [self._table, tables.skills] if self.log.name == "registry" else [self._table]
        )
        for table in loaded_tables:
            bulk.drop_indexes(self._db, table)
        self._db.commit()  # Releases the table locks, so that readers do not block during the load.
        # After an interrupted load, statistics show no rows, and the planner picks nested loops.
        self._db.execute(text("SET LOCAL enable_nestloop = off"))
        self._replace_records(0, 0)
        for table in loaded_tables:
            bulk.build_indexes(self._db, table)

    def _replace_records(self, start: int, size: int) -> None:
        self._db.execute(_BULK_SETTINGS)
        is_registry = self.log.name == "registry"
        if is_registry and start < size:
            self._db.execute(insert(tables.cuts).values(start=start))
        with (
            projections.update_projections(self._db, start, size) if is_registry else nullcontext()
        ):
            self._db.execute(delete(self._table).where(self._table.c.seq >= start))
            for batch in self.read_staged_batches():
                insert_batch(self._db, self.log, batch)
