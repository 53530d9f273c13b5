"""Converts between log records and database rows."""

import struct
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, Row, Select, select

from skillauditor.chain.events import EVENT_LOCATION, EVENT_LOCATION_WIDTHS
from skillauditor.chain.log_fetcher import RecordBatch
from skillauditor.records import NAMED, RECORD_WIDTHS, Checkpoint, Log, NameRecord, Record
from skillauditor_indexer.db import tables
from skillauditor_indexer.db.bulk import PackedColumns, copy_packed_columns, copy_rows
from skillauditor_indexer.db.tokenizer import tokenize_text

CHUNK_SIZE = 10_000
RECORD_TYPES: dict[str, type[Record] | type[NameRecord]] = {"registry": Record, "names": NameRecord}


RECORD_COLUMNS = [tables.records.c[name] for name in Record._fields]

_get_record_fields = attrgetter(*Record._fields)


def parse_record(row: Row[*tuple[Any, ...]]) -> Record:
    """Return the record in `row`, which must include RECORD_COLUMNS."""
    return Record._make(_get_record_fields(row))


def insert_batch(db: Connection, log: Log, batch: RecordBatch) -> None:
    """Append the records of `batch` to the table of `log`."""
    seq_range = range(batch.seq, batch.seq + len(batch.records) // log.record_size)
    if log.name == "registry":
        packed_seqs = PackedColumns(struct.pack(f">{len(seq_range)}Q", *seq_range), [8])
        parts = [
            packed_seqs,
            PackedColumns(batch.records, RECORD_WIDTHS),
            PackedColumns(batch.locations, EVENT_LOCATION_WIDTHS),
        ]
        copy_packed_columns(db, tables.records, parts)
    else:
        name_records = map(NameRecord.unpack, log.split_records(batch.records))
        rows = zip(
            seq_range, name_records, EVENT_LOCATION.iter_unpack(batch.locations), strict=True
        )
        copy_rows(
            db,
            tables.names,
            ((seq, *record, *location, _tokenize_name(record)) for seq, record, location in rows),
        )


def _tokenize_name(record: NameRecord) -> str | None:
    return tokenize_text(record.name.decode(errors="replace")) if record.kind == NAMED else None


def select_records(log: Log, start: int, end: int) -> Select[Any]:
    """Select each record's fields, then its block, for `start <= seq < end`."""
    table = tables.LOG_TABLES[log.name]
    fields = [table.c[name] for name in RECORD_TYPES[log.name]._fields]
    range_filter = (table.c.seq >= start) & (table.c.seq < end)
    return select(*fields, table.c.block).where(range_filter).order_by(table.c.seq)


def pack_rows(log: Log, rows: Sequence[Sequence[Any]]) -> bytes:
    """Encode the rows of `select_records` as the contract hashed them."""
    make_record = RECORD_TYPES[log.name]._make
    return b"".join([make_record(row[:-1]).pack() for row in rows])


def read_stored_records(db: Connection, log: Log, start: int, end: int) -> Iterator[bytes]:
    """Yield the packed records from `start` to `end`, in chunks."""
    for seq in range(start, end, CHUNK_SIZE):
        yield pack_rows(log, db.execute(select_records(log, seq, min(seq + CHUNK_SIZE, end))).all())


def parse_checkpoints(rows: Sequence[Row[*tuple[Any, ...]]]) -> dict[str, Checkpoint]:
    """Convert rows of `checkpoints` to checkpoints by log name."""
    return {row.log: Checkpoint._make(attrgetter(*Checkpoint._fields)(row)) for row in rows}
