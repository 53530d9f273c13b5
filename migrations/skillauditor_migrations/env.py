"""Runs on the node's own connection or, from the `alembic` command, on the configured database."""

import os

from alembic import context
from sqlalchemy import Connection

from skillauditor.config import load_config
from skillauditor_indexer.db import tables
from skillauditor_indexer.server import database


def _run_migrations(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=tables.metadata)
    context.run_migrations()


if node_connection := context.config.attributes.get("connection"):
    _run_migrations(node_connection)
else:
    url = os.environ.get("SKILLAUDITOR_DATABASE_URL") or load_config().node.database_url or ""
    with database.open_transaction(database.create_database_engine(url)) as new_connection:
        _run_migrations(new_connection)
