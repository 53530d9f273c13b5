"""Connects to Postgres, translates its errors and runs Alembic migrations."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import psycopg
from sqlalchemy import Connection, Engine, NullPool, create_engine, func, select, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.schema import CreateSchema
lazy from alembic import command
lazy from alembic.config import Config
lazy from alembic.util import CommandError

from skillauditor.errors import ConfigError, SkillAuditorError
from skillauditor.util.text import escape_unprintable

_logger = logging.getLogger(__name__)
CONNECT_OPTIONS: dict[str, Any] = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "tcp_user_timeout": 60_000,
}
DATABASE_ERRORS = (DBAPIError, PoolTimeout, psycopg.Error)


class MigrationHistory(NamedTuple):
    """One Alembic history, and the Postgres schema that it manages."""

    script_location: str
    head_revision: str
    """Stated here so that starting on a current database does not import Alembic."""
    lock_namespace: int
    """The first key of the service's advisory locks. Migrations use 0 as the second key."""
    schema: str | None = None


NODE_HISTORY = MigrationHistory("skillauditor_migrations:.", "0002", 0x534B4C41)


class DatabaseError(SkillAuditorError):
    """Postgres is unreachable, or its contents do not match this program."""


def translate_database_error(error: Exception) -> DatabaseError:
    """Convert a driver error to a DatabaseError that holds only its first line."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    return DatabaseError(f"Postgres failed: {escape_unprintable(str(cause).partition(chr(10))[0])}")


def validate_database_url(url: str) -> str:
    """Return `url` in libpq's form, or raise ConfigError. libpq's errors quote the password."""
    url = url.replace("postgresql+psycopg://", "postgresql://", 1)
    try:
        parts = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:
        parts = None
    # An @ or a / in the password makes part of it read as the host, the port or the database.
    if parts is None or any("@" in str(parts.get(key)) for key in ("host", "port", "dbname")):
        raise ConfigError(
            "node.database_url is not like postgresql://user:password@host/database; "
            "write @ and / in a password as %40 and %2F"
        )
    return url


def create_database_engine(url: str, *, pooled: bool = False) -> Engine:
    """Create an engine. Unless `pooled`, closing a connection releases its advisory locks."""
    url = validate_database_url(url)
    return create_engine(
        "postgresql+psycopg://",
        creator=lambda: psycopg.connect(url, **CONNECT_OPTIONS),
        poolclass=None if pooled else NullPool,
    )


@contextmanager
def open_transaction(engine: Engine) -> Iterator[Connection]:
    """Yield a connection in a transaction. Raise DatabaseError if Postgres fails."""
    try:
        with engine.begin() as connection:
            yield connection
    except DATABASE_ERRORS as error:
        raise translate_database_error(error) from None  # The cause quotes SQL parameters.


def get_schema_revision(connection: Connection) -> str | None:
    """Return the Alembic revision on the search path, or None for a new database."""
    if not connection.scalar(select(func.to_regclass("alembic_version"))):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def migrate_schema(connection: Connection, history: MigrationHistory = NODE_HISTORY) -> None:
    """Upgrade to the head of `history`. Raise DatabaseError for an unknown stored revision."""
    connection.execute(select(func.pg_advisory_xact_lock(history.lock_namespace, 0)))
    if (revision := get_schema_revision(connection)) == history.head_revision:
        return
    _logger.debug("migrating from revision %s to %s", revision, history.head_revision)
    if history.schema:
        connection.execute(CreateSchema(history.schema, if_not_exists=True))
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", history.script_location)
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        subject = f"schema {history.schema}" if history.schema else "database"
        raise DatabaseError(
            f"the {subject} is of a newer SkillAuditor, or of another application: {error}"
        ) from error


def get_driver_connection(connection: Connection) -> psycopg.Connection[Any]:
    """Return the psycopg connection that `connection` wraps."""
    driver = connection.connection.driver_connection
    assert isinstance(driver, psycopg.Connection)
    return driver
