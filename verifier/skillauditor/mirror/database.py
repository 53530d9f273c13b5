"""Opens the mirror's database, and translates SQLite's errors."""

import os
import sqlite3

from skillauditor.config import Config
from skillauditor.errors import MirrorError
from skillauditor.mirror.checksum_index import FORMAT_VERSION, MirrorCorruptError
from skillauditor.util.fork_safety import sqlite_lock

_CORRUPTION_CODES = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_CONSTRAINT,
)


class MirrorNotFoundError(MirrorError):
    """The registry has not been synced to this machine."""

    def __init__(self) -> None:
        super().__init__("there is no mirror of this registry yet; run `skillauditor sync`")


class _Connection(sqlite3.Connection):
    """A connection that closes without a `ResourceWarning`, since a `Verifier` has no `close`."""

    def __del__(self) -> None:
        if sqlite_lock.acquire(timeout=1):  # at exit, a daemon thread may hold it
            try:
                try:  # noqa: SIM105  # Importing contextlib would slow every `verify`.
                    self.close()
                except sqlite3.ProgrammingError:  # it was never opened
                    pass
            finally:
                sqlite_lock.release()


def get_mirror_path(config: Config) -> str:
    """Return the path of the mirror's database."""
    return os.path.join(config.state_directory, "mirror.sqlite")


def get_query_cache_directory(config: Config) -> str:
    """Return the directory with a file for each cached point query, named by the skill's hash."""
    return os.path.join(config.state_directory, "point-queries")


def connect_sqlite(path: str, timeout: float, mode: str = "rw") -> sqlite3.Connection:
    """Open the database at `path`, for writing if that is allowed.

    Readers request write access too: it lets them roll back the journal of a killed sync. The
    journal is not a write-ahead log, because a reader of that needs a writable directory.

    Raises:
        MirrorError: The file has a newer format.
        sqlite3.Error: The file cannot be opened.
    """
    quoted = path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
    database = sqlite3.connect(
        f"file:{quoted}?mode={mode}",
        timeout=timeout,
        uri=True,
        factory=_Connection,
        isolation_level=None,
        check_same_thread=False,
    )
    try:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        # The format is written twice, so that damage does not pass for a newer one.
        if version > FORMAT_VERSION and database.execute("PRAGMA application_id").fetchone() == (
            version,
        ):
            raise MirrorError(f"{path} was written by a newer SkillAuditor; upgrade, or delete it")
    except BaseException:
        database.close()
        raise
    return database


def translate_sqlite_error(error: Exception, path: str) -> MirrorError:
    """Return the `MirrorError` for one of `SQLITE_ERRORS` that the file at `path` caused."""
    if isinstance(error, OSError):
        return MirrorError(f"cannot use the mirror at {path}: {error.strerror}")
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
    # A writable file is read-only to SQLite only if its header says so.
    if code & 0xFF in _CORRUPTION_CODES or (
        code == sqlite3.SQLITE_READONLY and os.access(path, os.W_OK)
    ):
        return MirrorCorruptError()
    return MirrorError(f"cannot use the mirror at {path}: {error}")


# What reading a damaged file can raise: its schema may not even be UTF-8.
SQLITE_ERRORS = (sqlite3.Error, OSError, UnicodeDecodeError, MemoryError)
