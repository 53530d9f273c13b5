"""Connects to the intake schema, which may share a database with a node."""

from collections.abc import Iterator
from contextlib import contextmanager

from psycopg.conninfo import conninfo_to_dict, make_conninfo
from sqlalchemy import Engine

from skillauditor.config import Config
from skillauditor.errors import ConfigError
from skillauditor_indexer.server import database

INTAKE_HISTORY = database.MigrationHistory(
    "skillauditor_migrations:intake", "0002", lock_namespace=0x534B4C49, schema="intake"
)
QUOTA_LOCK_NAMESPACE = INTAKE_HISTORY.lock_namespace + 1


def build_conninfo(config: Config) -> str:
    """Return a conninfo whose search path is the intake schema, or raise ConfigError.

    Procrastinate also finds its tables through the search path.
    """
    configured_url = config.intake.database_url or config.node.database_url
    if not configured_url:
        raise ConfigError("the intake service needs intake.database_url or node.database_url")
    url = database.validate_database_url(configured_url)
    options = conninfo_to_dict(url).get("options", "")
    return make_conninfo(url, options=f"{options} -c search_path={INTAKE_HISTORY.schema}")


@contextmanager
def open_database(config: Config) -> Iterator[Engine]:
    """Migrate the schema and yield a pooled engine. Raise DatabaseError on failure."""
    engine = database.create_database_engine(build_conninfo(config), pooled=True)
    try:
        with database.open_transaction(engine) as connection:
            database.migrate_schema(connection, INTAKE_HISTORY)
        yield engine
    finally:
        engine.dispose()
