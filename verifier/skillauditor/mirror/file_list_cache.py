"""A SQLite cache of the file lists in reports. It is untrusted, and can be rebuilt."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import Any

from skillauditor.config import Config
from skillauditor.mirror.checksum_index import MirrorCorruptError
from skillauditor.mirror.database import SQLITE_ERRORS, connect_sqlite, translate_sqlite_error
from skillauditor.reports.file_lists import FileListRow as FileListRow
from skillauditor.util.fork_safety import sqlite_lock

MAX_CANDIDATES = 256

_SCHEMA = """
CREATE TABLE IF NOT EXISTS hints (
    report BLOB PRIMARY KEY, skill TEXT, name TEXT, main TEXT, body TEXT
);
CREATE INDEX IF NOT EXISTS by_skill ON hints (skill);
CREATE INDEX IF NOT EXISTS by_name ON hints (name);
CREATE INDEX IF NOT EXISTS by_main ON hints (main);
"""


class FileListCache:
    """The cache. It is safe to share between threads and across a fork, and raises no error."""

    def __init__(self, config: Config) -> None:
        self._path = os.path.join(config.state_directory, "hints.sqlite")
        self._connection: tuple[tuple[int, int], sqlite3.Connection] | None = None

    def find_similar(self, names: list[str], main_digest: str) -> list[FileListRow]:
        """Find the rows with one of `names`, or the same SKILL.md, newest first."""
        query = (
            f"SELECT * FROM hints WHERE main = ? OR name IN ({','.join('?' * len(names))})"
            f" ORDER BY main = ? DESC, rowid DESC LIMIT {MAX_CANDIDATES}"
        )
        return self._find_rows(query, [main_digest, *names, main_digest])

    def find_by_skill_hash(self, identity: str) -> list[FileListRow]:
        """Find the rows of the skill `identity`."""
        return self._find_rows("SELECT * FROM hints WHERE skill = ?", [identity])

    def list_report_digests(self) -> set[bytes]:
        """List the digests of the cached reports."""
        return {report for (report,) in self._iter_rows("SELECT report FROM hints", [])}

    def __iter__(self) -> Iterator[FileListRow]:
        return map(FileListRow._make, self._iter_rows("SELECT * FROM hints", []))

    def save_rows(self, rows: Iterable[FileListRow]) -> None:
        """Insert or replace `rows`. A failure to write is ignored."""
        try:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            with closing(connect_sqlite(self._path, 1, "rwc")) as database:
                database.executescript(_SCHEMA + "BEGIN;")
                database.executemany("REPLACE INTO hints VALUES (?, ?, ?, ?, ?)", rows)
                database.commit()
        except SQLITE_ERRORS as error:
            self._discard_if_damaged(error)

    def _find_rows(self, query: str, parameters: list[str]) -> list[FileListRow]:
        """Run `query` on a persistent connection, because connecting costs more than the query."""
        with sqlite_lock:
            try:
                connection_key = (os.stat(self._path).st_ino, os.getpid())
                if self._connection is None or self._connection[0] != connection_key:
                    self._close()
                    self._connection = connection_key, connect_sqlite(self._path, 1)
                return list(map(FileListRow._make, self._connection[1].execute(query, parameters)))
            except (*SQLITE_ERRORS, UnicodeEncodeError) as error:
                self._close()
                self._discard_if_damaged(error)
                return []

    def _close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection[1].close()

    __del__ = _close

    def _iter_rows(self, query: str, parameters: list[str]) -> Iterator[Any]:
        try:
            with closing(connect_sqlite(self._path, 1)) as database:
                yield from database.execute(query, parameters)
        except (*SQLITE_ERRORS, UnicodeEncodeError) as error:
            self._discard_if_damaged(error)

    def _discard_if_damaged(self, error: Exception) -> None:
        if isinstance(error, sqlite3.DatabaseError) and isinstance(
            translate_sqlite_error(error, ""), MirrorCorruptError
        ):
            with suppress(OSError):
                os.unlink(self._path)
