"""Reads the mirror. This is the offline path: standard library only, one query a lookup."""

import os
import sqlite3
from typing import NamedTuple

from skillauditor.config import Config
from skillauditor.mirror import checksum_index
from skillauditor.mirror.database import (
    SQLITE_ERRORS,
    MirrorNotFoundError,
    connect_sqlite,
    get_mirror_path,
    translate_sqlite_error,
)
from skillauditor.records import NAMED, NO_SKILL, Checkpoint, Log, NameRecord, Record
from skillauditor.util.fork_safety import sqlite_lock

BUSY_TIMEOUT_SECONDS = 5.0
FRESH_SECONDS = 300
"""A mirror whose block is no older than this is used without a refresh."""

_SELECT = "SELECT id, CAST(body AS BLOB) FROM pages WHERE body NOT NULL AND id IN (?,?,?,?,?,?,?,?)"


class SkillRecords(NamedTuple):
    """One skill's records, as of one checkpoint."""

    checkpoint: Checkpoint
    records: list[Record]
    """The records about auditors, then the skill's records."""
    label: str | None
    notes: tuple[str, ...] = ()


class _RootCache(NamedTuple):
    """The last registry root that was read, and the values that depend only on it."""

    root: bytes
    checkpoint: Checkpoint
    auditor_records: list[Record]


class Mirror:
    """A reader of the mirror. Safe to share between threads, and across a fork.

    Its methods raise `MirrorError` if the mirror is missing, corrupt or unreadable.
    """

    def __init__(self, config: Config) -> None:
        self._lock = sqlite_lock
        self._database: sqlite3.Connection | None = None
        self.path = get_mirror_path(config)
        self._registry = config.registry
        self._names = config.names
        self._connection_key: tuple[int, int] | None = None
        self._root_cache: _RootCache | None = None
        self._names_root = b""

    def __del__(self) -> None:
        # A connection is in a reference cycle with its statement cache, so it would stay open
        # until the next full collection. Short-lived verifiers could use up the file descriptors.
        if self._lock.acquire(timeout=1):  # at exit, a daemon thread may hold it
            try:
                self.close()
            finally:
                self._lock.release()

    def read_skill_records(self, skill: bytes) -> SkillRecords:
        """Return the records and the label of the skill hash `skill`."""
        log, names, bucket = self._registry, self._names, checksum_index.get_skill_bucket(skill)
        page_ids = [
            *_get_page_ids(log, bucket),
            checksum_index.get_branch_id(log, 0),
            checksum_index.get_bucket_id(log, 0),
        ]
        pages = self._read_pages(page_ids + _get_page_ids(names, bucket) if names else page_ids)
        root = pages.get(page_ids[0])
        if root is None:
            raise MirrorNotFoundError
        cached = self._root_cache
        if cached is None or cached.root != root:
            checkpoint = checksum_index.unpack_root(log, root)
            auditor_records = _filter_records(
                NO_SKILL, checksum_index.read_bucket(log, pages, root, 0)
            )
            cached = self._root_cache = _RootCache(root, checkpoint, auditor_records)
        records = cached.auditor_records + _filter_records(
            skill, checksum_index.read_bucket(log, pages, root, bucket)
        )
        name_records = self._unpack_names(pages, bucket, skill) if names else None
        return SkillRecords(
            cached.checkpoint, records, name_records[0].label if name_records else None
        )

    def get_checkpoint(self, log: Log) -> Checkpoint | None:
        """Return the checkpoint of `log`, or None if it was never synced."""
        root = self._read_pages([checksum_index.get_root_id(log)]).get(
            checksum_index.get_root_id(log)
        )
        return None if root is None else checksum_index.unpack_root(log, root)

    def find_by_label(self, label: str) -> NameRecord | None:
        """Return the name record with `label`, which has 8 or more hex digits."""
        prefix = bytes.fromhex(label[:8])
        name_records = self._read_names(checksum_index.get_skill_bucket(prefix), prefix)
        return next((record for record in name_records if record.label == label), None)

    def find_by_skill_name(self, name: bytes) -> list[NameRecord]:
        """Return the records of skills named `name`, newest first. Names are not unique."""
        return [
            record
            for record in reversed(self._read_names(checksum_index.get_name_bucket(name), b""))
            if record.name == name
        ]

    def close(self) -> None:
        """Close the connection. The next read opens a new one."""
        with self._lock:
            if self._database:
                self._database.close()
            self._database = self._connection_key = None

    def _read_names(self, bucket: int, prefix: bytes) -> list[NameRecord]:
        if self._names is None:
            return []
        return self._unpack_names(
            self._read_pages(_get_page_ids(self._names, bucket)), bucket, prefix
        )

    def _unpack_names(
        self, pages: dict[int, bytes], bucket: int, prefix: bytes
    ) -> list[NameRecord]:
        log = self._names
        root = pages.get(checksum_index.get_root_id(log)) if log else None
        if log is None or root is None:
            return []
        if root != self._names_root:
            if root[-36:-4] != log.genesis:  # the config now names another registrar
                return []
            checksum_index.unpack_root(log, root)
            self._names_root = root
        data = checksum_index.read_bucket(log, pages, root, bucket)
        offsets = [
            offset
            for offset in range(0, len(data), log.record_size)
            if data.startswith(prefix, offset)
        ]
        records = (NameRecord.unpack(data, offset) for offset in offsets)
        return [record for record in records if record.kind == NAMED]

    def _read_pages(self, page_ids: list[int]) -> dict[int, bytes]:
        """Return pages by ID, from one snapshot."""
        try:
            # A rebuilt mirror is a new file, and a connection must not cross a fork.
            connection_key = (os.stat(self.path).st_ino, os.getpid())
            with self._lock:
                if self._database is None or connection_key != self._connection_key:
                    if self._database:
                        self._database.close()
                    self._database = None
                    self._database = connect_sqlite(self.path, BUSY_TIMEOUT_SECONDS)
                    self._connection_key = connection_key
                return dict(self._database.execute(_SELECT, page_ids + [-1] * (8 - len(page_ids))))
        except (FileNotFoundError, NotADirectoryError) as error:
            raise MirrorNotFoundError from error
        except SQLITE_ERRORS as error:
            self.close()
            raise translate_sqlite_error(error, self.path) from error


def _get_page_ids(log: Log, bucket: int) -> list[int]:
    return [
        checksum_index.get_root_id(log),
        checksum_index.get_branch_id(log, bucket),
        checksum_index.get_bucket_id(log, bucket),
    ]


def _filter_records(skill: bytes, bucket: bytes) -> list[Record]:
    records = []
    offset = bucket.find(skill)
    while offset >= 0:
        if offset % 96 == 0:
            records.append(Record.unpack(bucket, offset))
        offset = bucket.find(skill, offset - offset % 96 + 96)
    return records
