"""Creates and migrates Procrastinate's tables, from the SQL files that it ships.

Its `schema.sql` always describes the installed version, so no revision may run it: the later
revisions would be applied twice. A new database gets it once, after the last revision.
"""

from importlib.resources import files

from procrastinate.schema import SchemaManager
from sqlalchemy import Connection, func, select

from skillauditor_indexer.server.database import get_driver_connection


def create_queue_schema(connection: Connection) -> None:
    """Create the installed version's tables, unless the database already has a queue."""
    if not _has_queue_schema(connection):
        _execute_script(connection, SchemaManager.get_schema())


def migrate_queue_schema(connection: Connection, *script_names: str) -> None:
    """Run Procrastinate's migrations `script_names`, unless the database has no queue yet."""
    if _has_queue_schema(connection):
        for name in script_names:
            script = files("procrastinate.sql.migrations").joinpath(name).read_text("utf-8")
            # CONCURRENTLY is not allowed in a transaction, and an upgrade must be atomic.
            _execute_script(connection, script.replace(" INDEX CONCURRENTLY ", " INDEX "))


def _has_queue_schema(connection: Connection) -> bool:
    return connection.scalar(select(func.to_regclass("procrastinate_jobs"))) is not None


def _execute_script(connection: Connection, script: str) -> None:
    # SQLAlchemy would parse the script's colons and percent signs as parameters.
    get_driver_connection(connection).execute(script)
