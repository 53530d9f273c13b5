"""Loads many rows into Postgres at once."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from psycopg import Copy
from sqlalchemy import Column, Connection, Table

from skillauditor_indexer.server.database import get_driver_connection

_POSTGRES_TYPES = {"BIGINT": "int8", "SMALLINT": "int2", "BLOB": "bytea", "TEXT": "text"}
_INTEGER_BYTES = {"BIGINT": 8, "SMALLINT": 2}
# Binary COPY starts with a signature, zero flags and no extension, and ends with -1.
_COPY_HEADER, _COPY_TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"


class PackedColumns(NamedTuple):
    """Concatenated rows of fixed-width fields: bytes, or big-endian unsigned integers."""

    data: bytes
    widths: Sequence[int]


def copy_rows(db: Connection, table: Table, rows: Iterable[Sequence[object]]) -> None:
    """Append `rows`, whose values are in the column order of `table`."""
    with _open_copy(db, table) as copy:
        copy.set_types(
            [_POSTGRES_TYPES[str(column.type)] for column in _get_writable_columns(table)]
        )
        for row in rows:
            copy.write_row(row)


def copy_packed_columns(db: Connection, table: Table, parts: Sequence[PackedColumns]) -> None:
    """Append rows made of the columns of all `parts`, with no Python loop over rows."""
    row, byte_columns = bytearray(len(_get_writable_columns(table)).to_bytes(2)), []
    columns = iter(_get_writable_columns(table))
    for data, widths in parts:
        offset, stride = 0, sum(widths)
        for width in widths:
            size = _INTEGER_BYTES.get(str(next(columns).type), width)
            row += size.to_bytes(4) + bytes(size)
            byte_columns += [
                (len(row) - width + byte_index, data[offset + byte_index :: stride])
                for byte_index in range(width)
            ]
            offset += width
    rows = row * len(byte_columns[0][1])
    for offset, byte_column in byte_columns:
        rows[offset :: len(row)] = byte_column
    with _open_copy(db, table) as copy:
        copy.write(_COPY_HEADER + rows + _COPY_TRAILER)


def drop_indexes(db: Connection, table: Table) -> None:
    """Drop the indexes and primary key of `table`, to speed up the initial load."""
    for index in table.indexes:
        index.drop(db, checkfirst=True)
    db.exec_driver_sql(f"ALTER TABLE {table.name} DROP CONSTRAINT IF EXISTS {table.name}_pkey")


def build_indexes(db: Connection, table: Table) -> None:
    """Create the indexes and primary key. Readers of `table` then block until the commit."""
    for index in table.indexes:
        index.create(db)
    key = ", ".join(table.primary_key.columns.keys())
    db.exec_driver_sql(f"ALTER TABLE {table.name} ADD PRIMARY KEY ({key})")


def _get_writable_columns(table: Table) -> list[Column[object]]:
    return [column for column in table.c if column.computed is None]


@contextmanager
def _open_copy(db: Connection, table: Table) -> Iterator[Copy]:
    columns = ", ".join(column.name for column in _get_writable_columns(table))
    statement = f"COPY {table.name} ({columns}) FROM STDIN (FORMAT BINARY)"
    with get_driver_connection(db).cursor() as cursor, cursor.copy(statement) as copy:
        yield copy
