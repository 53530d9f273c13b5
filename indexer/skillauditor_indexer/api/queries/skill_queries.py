"""Reads all data about a batch of skills in one statement, and so from one snapshot."""

from collections import namedtuple
from collections.abc import Collection
from typing import Any

from sqlalchemy import Select, func, literal_column, make_url, select, true

from skillauditor.records import BURNED, NAMED, NO_SKILL, Record
from skillauditor_indexer.api.errors import NotReadyError
from skillauditor_indexer.api.models import AsOf
from skillauditor_indexer.api.queries.batch_loader import DriverConnection
from skillauditor_indexer.api.serializers import LogEntry, SkillMetadata, SkillSnapshot
from skillauditor_indexer.db.tables import checkpoints, names, records, reports


def _compile_query(query: Select[Any]) -> str:
    """Compile `query` for psycopg, because SQLAlchemy's execution overhead dominates a lookup."""
    dialect = make_url("postgresql+psycopg://").get_dialect()()
    compiled = query.compile(dialect=dialect, compile_kwargs={"literal_binds": True})
    return str(compiled).replace(":keys", "%(keys)s")


# The keys are one string parameter, because psycopg would serialize a list in Python.
_hex_keys = func.unnest(func.string_to_array(literal_column(":keys"), ","))
_requested = select(func.decode(_hex_keys, "hex").label("key")).subquery("requested")
# `names` joins on the requested key, because a reorg can leave a name without a record.
_SNAPSHOT_QUERY = (
    select(
        _requested.c.key,
        *records.c["report", "kind", "code", "score", "revision", "time", "auditor"],
        *records.c["seq", "block", "tx_hash"],
        names.c.digits,
        names.c.name.label("registered_name"),
        reports.c.skill.label("report_skill"),
        *reports.c["name", "version", "description"],
        checkpoints.c.block.label("as_of_block"),
        checkpoints.c.time.label("as_of_time"),
    )
    .select_from(checkpoints)
    .join(_requested, true())
    .outerjoin(records, (records.c.skill == _requested.c.key) & (records.c.kind >= BURNED))
    .outerjoin(names, (names.c.skill == _requested.c.key) & (names.c.kind == NAMED))
    .outerjoin(
        reports, (reports.c.digest == records.c.report) & (reports.c.skill == records.c.skill)
    )
    .where(checkpoints.c.log == "registry")
    .order_by(records.c.seq)
)
_SnapshotRow = namedtuple("_SnapshotRow", _SNAPSHOT_QUERY.selected_columns.keys())  # type: ignore[misc]
_SNAPSHOT_SQL = _compile_query(_SNAPSHOT_QUERY)
_REPORT_BODY_SQL = _compile_query(
    select(reports.c.digest, reports.c.body).join(_requested, reports.c.digest == _requested.c.key)
)


async def fetch_skill_snapshots(
    db: DriverConnection, skills: Collection[bytes]
) -> dict[bytes, SkillSnapshot]:
    """Return a snapshot for each of `skills`. Raise NotReadyError before the first checkpoint."""
    rows: list[Any] = [
        *map(_SnapshotRow._make, await _fetch_rows(db, _SNAPSHOT_SQL, {NO_SKILL, *skills}))
    ]
    if not rows:
        raise NotReadyError("registry")
    as_of = AsOf(rows[0].as_of_block, rows[0].as_of_time)
    burns: list[Record] = []
    snapshots: dict[bytes, SkillSnapshot] = {}
    for row in rows:
        skill = row.key
        if (snapshot := snapshots.get(skill)) is None:
            label = row.digits and skill.hex()[: row.digits]
            snapshot = SkillSnapshot(skill, as_of, [], burns, label, row.registered_name, {})
            snapshots[skill] = snapshot
        if row.seq is None:
            continue
        record = Record(
            skill, row.report, row.kind, row.code, row.score, row.revision, row.time, row.auditor
        )
        if skill == NO_SKILL:
            burns.append(record)
        else:
            snapshot.history.append(LogEntry(row.seq, record, row.block, row.tx_hash))
            if row.report_skill:
                metadata = SkillMetadata(row.name, row.version, row.description)
                snapshot.metadata_by_report[row.report] = metadata
    return snapshots


async def fetch_report_bodies(
    db: DriverConnection, digests: Collection[bytes]
) -> dict[bytes, bytes | None]:
    """Return the report body for each of `digests`, or None if it is not stored."""
    return dict.fromkeys(digests) | dict(await _fetch_rows(db, _REPORT_BODY_SQL, digests))


async def _fetch_rows(db: DriverConnection, query: str, keys: Collection[bytes]) -> list[Any]:
    cursor = await db.execute(query, {"keys": ",".join(map(bytes.hex, keys))}, binary=True)
    return await cursor.fetchall()
