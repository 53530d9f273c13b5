"""Derives `skills` and `tallies` from the registry's records."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Delete,
    Insert,
    case,
    column,
    delete,
    exists,
    func,
    select,
    table,
    text,
    union,
    values,
)
from sqlalchemy.dialects.postgresql import insert

from skillauditor.decision import TRUST_LEVELS, decide
from skillauditor.policy import Policy
from skillauditor.records import BURNED, NO_SKILL, STAMPED, VERDICTS, Record
from skillauditor_indexer.db.bulk import copy_rows
from skillauditor_indexer.db.record_mapping import RECORD_COLUMNS, parse_record
from skillauditor_indexer.db.tables import COUNT_BUCKET_SIZE, records, skills, tallies

CHUNK_SIZE = 10_000

_touched = table("touched", column("skill"))
_SKILL = records.c.skill

# Under this policy, verdict and trust level do not depend on the current time. They depend on a
# score only through its comparison with `min_score`.
_DEFAULT_POLICY = Policy()
_SCORE_CLASS = case(
    (records.c.score >= _DEFAULT_POLICY.min_score, _DEFAULT_POLICY.min_score), else_=0
).label("score")


class SkillRow(NamedTuple):
    """A row of `skills`."""

    seq: int
    hash: bytes
    verdict: int
    trust: int
    auditors: bytes


CountDeltas = Counter[tuple[int, int, int, bytes]]
"""The change in skill count, by bucket, verdict, trust level and auditors."""


@contextmanager
def update_projections(db: Connection, start: int, size: int) -> Iterator[None]:
    """Update `skills` and `tallies` around a change to the records from `start` on.

    `size` is the number of records before the change.
    """
    db.execute(text("CREATE TEMP TABLE IF NOT EXISTS touched (skill bytea) ON COMMIT DELETE ROWS"))
    changes = CountDeltas()
    if start == 0:  # Corrupt records may not identify every row derived from them.
        db.execute(delete(skills))
        db.execute(delete(tallies))
    elif start < size:
        _mark_touched_skills(db, start)
        _delete_touched_skills(db, changes)  # Requires the old records, so it precedes the change.
    yield
    burn_query = select(*RECORD_COLUMNS).where(
        records.c.skill == NO_SKILL, records.c.kind == BURNED
    )
    burns = [parse_record(row) for row in db.execute(burn_query)]
    # Most skills have one record and are inserted in SQL. The others are corrected below.
    _insert_single_record_skills(db, start, burns, changes)
    other = records.alias()
    _mark_touched_skills(
        db, start, exists().where(other.c.skill == _SKILL, other.c.seq != records.c.seq)
    )
    if db.scalar(select(exists(_touched.select()))):
        _delete_touched_skills(db, changes)
        skill_rows = _evaluate_touched_skills(db, burns)
        while chunk := list(islice(skill_rows, CHUNK_SIZE)):
            copy_rows(db, skills, chunk)
            changes.update(
                (row.seq // COUNT_BUCKET_SIZE, row.verdict, row.trust, row.auditors)
                for row in chunk
            )
    _apply_count_deltas(db, changes)


def rebuild_listing(db: Connection) -> None:
    """Derive `skills` and `tallies` again from all stored records, in the current transaction."""
    with update_projections(db, 0, 0):
        pass


def _mark_touched_skills(db: Connection, start: int, *filters: ColumnElement[bool]) -> None:
    changed = records.c.seq >= start
    touched = select(_SKILL).where(changed, records.c.kind >= STAMPED, *filters)
    burns = select(records.c.auditor).where(changed, _SKILL == NO_SKILL, records.c.kind == BURNED)
    if burned := db.scalars(burns).all():
        voided = select(_SKILL).where(records.c.auditor.in_(burned))
        touched = union(touched, voided)  # type: ignore[assignment]
    db.execute(insert(_touched).from_select(["skill"], touched))


def _execute_and_count(db: Connection, statement: Insert | Delete) -> CountDeltas:
    """Execute `statement` on `skills`, and count the affected rows by group."""
    bucket = (skills.c.seq // COUNT_BUCKET_SIZE).label("shelf")
    rows = statement.returning(bucket, skills.c.verdict, skills.c.trust, skills.c.auditors).cte()
    counts = db.execute(select(*rows.c, func.count().label("total")).group_by(*rows.c))
    return CountDeltas(
        {(row.shelf, row.verdict, row.trust, row.auditors): row.total for row in counts}
    )


def _delete_touched_skills(db: Connection, changes: CountDeltas) -> None:
    touched_seqs = select(records.c.seq).where(_SKILL.in_(select(_touched)))
    changes.subtract(_execute_and_count(db, delete(skills).where(skills.c.seq.in_(touched_seqs))))


def _insert_single_record_skills(
    db: Connection, start: int, burns: list[Record], changes: CountDeltas
) -> None:
    """Insert a skill for each new record, calling `decide` once per class of record."""
    class_columns = (records.c.kind, records.c.code, _SCORE_CLASS, records.c.auditor)
    is_new = (records.c.seq >= start) & (records.c.kind >= STAMPED)
    classifications = [
        (kind, code, score, auditor, *grade)
        for kind, code, score, auditor in db.execute(
            select(*class_columns).where(is_new).distinct()
        )
        if (
            grade := _classify_history(
                [*burns, Record(NO_SKILL, b"", kind, code, score, 0, 0, auditor)]
            )
        )
    ]
    if classifications:
        columns = [
            column(source.name, source.type) for source in (*class_columns, *list(skills.c)[2:])
        ]
        grades = values(*columns, name="grades").data(classifications)
        rows = select(records.c.seq, _SKILL, *list(grades.c)[len(class_columns) :])
        rows = rows.where(is_new, *(field == grades.c[field.name] for field in class_columns))
        changes.update(_execute_and_count(db, insert(skills).from_select(list(skills.c), rows)))


def _evaluate_touched_skills(db: Connection, burns: list[Record]) -> Iterator[SkillRow]:
    query = (
        select(*RECORD_COLUMNS, records.c.seq)
        .where(_SKILL.in_(select(_touched)), _SKILL != NO_SKILL)
        .order_by(_SKILL, records.c.seq)
        .execution_options(yield_per=CHUNK_SIZE)
    )
    for skill, group in groupby(db.execute(query), attrgetter("skill")):
        rows = list(group)
        if grade := _classify_history(burns + [parse_record(row) for row in rows]):
            yield SkillRow(rows[-1].seq, skill, *grade)


def _classify_history(history: list[Record]) -> tuple[int, int, bytes] | None:
    """Return a skill's verdict, trust level and auditors, or None if no record is effective."""
    decision = decide(history, _DEFAULT_POLICY, 0, 0)
    if not decision.verdict:
        return None
    auditors = b"".join(sorted([entry.auditor for entry in decision.standing_entries]))
    return VERDICTS.index(decision.verdict), TRUST_LEVELS.index(decision.trust), auditors


def _apply_count_deltas(db: Connection, changes: CountDeltas) -> None:
    deltas: Counter[tuple[bytes, int, int, int]] = Counter()
    for (bucket, verdict, trust, auditors), change in changes.items():
        for auditor in (
            b"",
            *(auditors[offset : offset + 20] for offset in range(0, len(auditors), 20)),
        ):
            deltas[auditor, bucket, verdict, trust] += change
    rows = [
        dict(zip(tallies.c.keys(), (*key, delta), strict=True))
        for key, delta in deltas.items()
        if delta
    ]
    if rows:
        statement = insert(tallies)
        total = {"count": tallies.c["count"] + statement.excluded["count"]}
        db.execute(statement.on_conflict_do_update(tallies.primary_key, set_=total), rows)
