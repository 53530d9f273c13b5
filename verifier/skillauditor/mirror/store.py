"""Writes one log into the mirror. The caller holds the mirror's lock."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from skillauditor.chain.log_fetcher import RecordBatch
from skillauditor.chain.log_sync import StagedRange
from skillauditor.mirror import checksum_index
from skillauditor.records import Checkpoint, Log

SCHEMA = f"""
BEGIN;
CREATE TABLE pages (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE chunks (log TEXT, seq INTEGER, records BLOB NOT NULL, PRIMARY KEY (log, seq));
CREATE TABLE staged (
    log TEXT, seq INTEGER, records BLOB NOT NULL, block INTEGER NOT NULL, PRIMARY KEY (log, seq)
);
PRAGMA user_version = {checksum_index.FORMAT_VERSION};
PRAGMA application_id = {checksum_index.FORMAT_VERSION};
COMMIT;
"""


class MirrorStore:
    """A `LogStore` in SQLite, whose methods raise `MirrorCorruptError` on corruption.

    `chunks` holds the log in order, `pages` indexes it, and `staged` is not yet verified.
    """

    def __init__(self, database: sqlite3.Connection, log: Log) -> None:
        self.log = log
        self._database = database

    def get_checkpoint(self) -> Checkpoint | None:
        """Return the committed checkpoint, if there is one."""
        root = self._read_page(checksum_index.get_root_id(self.log))
        return checksum_index.unpack_root(self.log, root) if root else None

    def has_different_contract(self) -> bool:
        """Return whether the stored log belongs to another contract."""
        root = self._read_page(checksum_index.get_root_id(self.log))
        return bool(root) and root[-36:-4] != self.log.genesis

    def read_records(self, start: int, end: int) -> Iterator[bytes]:
        """Yield the committed records from `start` up to `end`, in chunks."""
        record_size, seq = self.log.record_size, start
        while seq < end:
            row = self._database.execute(
                "SELECT CAST(seq AS INTEGER), CAST(ifnull(records, '') AS BLOB) FROM chunks"
                " WHERE log = ? AND seq <= ? ORDER BY seq DESC LIMIT 1",
                (self.log.name, seq),
            ).fetchone()
            chunk = (
                row[1][(seq - row[0]) * record_size : (end - row[0]) * record_size] if row else b""
            )
            if not chunk or len(chunk) % record_size:
                raise checksum_index.MirrorCorruptError
            yield chunk
            seq += len(chunk) // record_size

    def get_staged_range(self) -> StagedRange | None:
        """Return the extent of the staged records, if there are any."""
        rows = self._database.execute(
            "SELECT seq, seq + length(records) / ?, block FROM staged WHERE log = ? ORDER BY seq",
            (self.log.record_size, self.log.name),
        ).fetchall()
        if any(type(value) is not int for row in rows for value in row):
            raise checksum_index.MirrorCorruptError
        return StagedRange(rows[0][0], rows[-1][1], rows[-1][2]) if rows else None

    def read_staged_batches(self) -> Iterator[RecordBatch]:
        """Yield the staged batches in sequence order."""
        query = "SELECT seq, CAST(records AS BLOB), block FROM staged WHERE log = ? ORDER BY seq"
        return (RecordBatch(*row) for row in self._database.execute(query, (self.log.name,)))

    def stage_batch(self, batch: RecordBatch) -> None:
        """Save `batch`, replacing any batch that starts at the same record."""
        self._database.execute(
            "REPLACE INTO staged VALUES (?, ?, ?, ?)", (self.log.name, *batch[:3])
        )

    def clear_staged(self) -> None:
        """Delete the staged records."""
        self._database.execute("DELETE FROM staged WHERE log = ?", (self.log.name,))

    def commit_staged(self, start: int, checkpoint: Checkpoint) -> None:
        """Atomically replace the records from `start` on with the staged records."""
        log = self.log
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            old = self.get_checkpoint()
            checksums = checksum_index.copy_checksums(
                self._read_page(checksum_index.get_root_id(log))
            )
            if old and start < old.size:
                self._update_index(checksums, self.read_records(start, old.size), remove=True)
                self._truncate_log(start)
            if start < checkpoint.size:
                self._update_index(
                    checksums, (batch.records for batch in self.read_staged_batches()), remove=False
                )
                self._database.execute(
                    "INSERT INTO chunks SELECT log, seq, records FROM staged"
                    " WHERE log = ? AND length(records) > 0",
                    (log.name,),
                )
            self.clear_staged()
            self._write_page(
                checksum_index.get_root_id(log),
                checksum_index.pack_root(log, checkpoint, bytes(checksums)),
            )

    def delete_log(self) -> None:
        """Delete the log's records, index and checkpoint."""
        first = checksum_index.get_root_id(self.log)
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            last = checksum_index.get_bucket_id(self.log, 0xFFFF)
            self._database.execute("DELETE FROM pages WHERE id BETWEEN ? AND ?", (first, last))
            self._truncate_log(0)
            self.clear_staged()

    def check_integrity(self) -> None:
        """Check the whole log against its head, and every page against its CRC."""
        log, checkpoint = self.log, self.get_checkpoint()
        if (
            checkpoint
            and log.compute_head(log.genesis, self.read_records(0, checkpoint.size))
            != checkpoint.head
        ):
            raise checksum_index.MirrorCorruptError
        root = self._read_page(checksum_index.get_root_id(log))
        for branch_index in range(256):
            first = checksum_index.get_bucket_id(log, branch_index << 8)
            branch = checksum_index.verify_checksum(
                root,
                branch_index,
                self._read_page(checksum_index.get_branch_id(log, branch_index << 8)),
            )
            if branch:
                buckets = self._read_buckets(branch_index)
                for bucket_index in range(256):
                    checksum_index.verify_checksum(
                        branch, bucket_index, buckets.get(first + bucket_index) or b""
                    )

    def _truncate_log(self, start: int) -> None:
        parameters = {"log": self.log.name, "start": start, "width": self.log.record_size}
        self._database.execute("DELETE FROM chunks WHERE log = :log AND seq >= :start", parameters)
        self._database.execute(
            "UPDATE chunks SET records = substr(records, 1, (:start - seq) * :width)"
            " WHERE log = :log AND seq + length(records) / :width > :start",
            parameters,
        )

    def _update_index(
        self, root_checksums: bytearray, chunks: Iterable[bytes], *, remove: bool
    ) -> None:
        """Append records to their buckets or, with `remove`, delete them from the ends."""
        log = self.log
        for branch_index, changes in groupby(
            self._group_by_bucket(chunks), lambda change: change[0] >> 8
        ):
            branch_id = checksum_index.get_branch_id(log, branch_index << 8)
            checksums = checksum_index.copy_checksums(
                checksum_index.verify_checksum(
                    root_checksums, branch_index, self._read_page(branch_id)
                )
            )
            stored, rows = self._read_buckets(branch_index), []
            for bucket, records in changes:
                page_id, bucket_index = checksum_index.get_bucket_id(log, bucket), bucket & 0xFF
                body = checksum_index.verify_checksum(
                    checksums, bucket_index, stored.get(page_id) or b""
                )
                if remove and not body.endswith(records):
                    raise checksum_index.MirrorCorruptError
                body = body.removesuffix(records) if remove else body + records
                checksum_index.set_checksum(checksums, bucket_index, body)
                rows.append((page_id, body))
            self._database.executemany("REPLACE INTO pages VALUES (?, ?)", rows)
            self._write_page(branch_id, bytes(checksums))
            checksum_index.set_checksum(root_checksums, branch_index, bytes(checksums))

    def _group_by_bucket(self, chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
        """Yield each bucket's records, in order. SQLite sorts on disk, so memory is bounded."""
        log, database = self.log, self._database
        database.execute("CREATE TEMP TABLE IF NOT EXISTS filing (bucket INTEGER, record BLOB)")
        database.execute("DELETE FROM filing")
        for chunk in chunks:
            rows = [
                (bucket, record)
                for record in log.split_records(chunk)
                for bucket in checksum_index.get_record_buckets(log, record)
            ]
            database.executemany("INSERT INTO filing VALUES (?, ?)", rows)
        ordered = database.execute("SELECT bucket, record FROM filing ORDER BY bucket, rowid")
        for bucket, group in groupby(ordered, itemgetter(0)):
            yield bucket, b"".join(map(itemgetter(1), group))

    def _read_page(self, page_id: int) -> bytes:
        query = "SELECT CAST(body AS BLOB) FROM pages WHERE id = ?"
        row = self._database.execute(query, (page_id,)).fetchone()
        return (row and row[0]) or b""

    def _read_buckets(self, branch_index: int) -> dict[int, bytes]:
        """Return the pages under one branch."""
        first = checksum_index.get_bucket_id(self.log, branch_index << 8)
        query = "SELECT id, CAST(body AS BLOB) FROM pages WHERE id BETWEEN ? AND ?"
        return dict(self._database.execute(query, (first, first + 255)))

    def _write_page(self, page_id: int, body: bytes) -> None:
        self._database.execute("REPLACE INTO pages VALUES (?, ?)", (page_id, body))
