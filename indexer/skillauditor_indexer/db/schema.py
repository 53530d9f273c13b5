"""Records and checks which schema revision and which contracts a database has."""

from collections.abc import Sequence

from sqlalchemy import Connection, select, text

from skillauditor.records import Log
from skillauditor.util.text import to_hex
from skillauditor_indexer.db import tables
from skillauditor_indexer.server.database import NODE_HISTORY, DatabaseError, get_schema_revision


def register_logs(connection: Connection, logs: Sequence[Log]) -> None:
    """Record which contracts a new node database indexes. Existing rows are kept."""
    statement = "INSERT INTO logs VALUES (:name, :chain_id, :address) ON CONFLICT DO NOTHING"
    connection.execute(text(statement), [log._asdict() for log in logs])


def check_schema(connection: Connection, logs: Sequence[Log]) -> None:
    """Raise DatabaseError if the revision is not the head, or other contracts are registered."""
    if (revision := get_schema_revision(connection)) != NODE_HISTORY.head_revision:
        raise DatabaseError(
            f"the database is at revision {revision}, not {NODE_HISTORY.head_revision}; "
            "start a following node of this version first, which migrates it"
        )
    rows = {row.name: row for row in connection.execute(select(tables.logs))}
    for log in logs:
        row = rows.get(log.name)
        if row and (row.chain_id, row.address) != (log.chain_id, log.address):
            raise DatabaseError(
                f"this database holds the {log.name} log of {to_hex(row.address)} on chain "
                f"{row.chain_id}, not of {to_hex(log.address)} on chain {log.chain_id}; "
                "use another database"
            )
