"""A database of many varied skills, loaded through `NodeStore` with no chain behind it."""

import random
import time
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice, product

from sqlalchemy import Connection, text

from benchmarks.chain import make_skill_hash
from skillauditor.chain.events import EVENT_LOCATION
from skillauditor.chain.log_fetcher import RecordBatch
from skillauditor.records import (
    ADMITTED,
    MALICIOUS,
    NAMED,
    NO_SKILL,
    REVOKED,
    STAMPED,
    Checkpoint,
    Log,
    NameRecord,
    Record,
)
from skillauditor_indexer.db import bulk, tables
from skillauditor_indexer.db.schema import register_logs
from skillauditor_indexer.db.store import NodeStore
from skillauditor_indexer.db.tokenizer import tokenize_text
from skillauditor_indexer.server import database

LOGS = (Log("registry", 31337, b"\1" * 20), Log("names", 31337, b"\2" * 20))
AUDITORS = [make_skill_hash(-n % 2**64)[:20] for n in range(1, 9)]
BATCH_SIZE = 4_000

_SYLLABLES = ["".join(letters) for letters in product("bcdfglmnprstvz", "aeiou")]
WORDS = [
    "".join(parts) for parts in random.Random(0).sample(list(product(_SYLLABLES, repeat=3)), 50_000)
]
"""The commonest first."""
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
_AUDITOR_SHARES = list(accumulate(3**-rank for rank in range(len(AUDITORS))))


def populate_database(url: str, skills: int) -> None:
    """Insert `skills` skills, each with a stamp, an ENS name and a description.

    Some skills also get more stamps, or a revocation.
    """
    engine, now, rng = database.create_database_engine(url), int(time.time()), random.Random(0)
    with database.open_transaction(engine) as db:
        database.migrate_schema(db)
        register_logs(db, LOGS)
    names = ["-".join(_sample_words(rng, rng.randint(2, 3))) for _ in range(skills)]
    name_records = (
        NameRecord(make_skill_hash(n), name.encode(), NAMED, 16, now, AUDITORS[0])
        for n, name in enumerate(names)
    )
    with engine.connect() as db:
        _commit_records(db, LOGS[0], _generate_records(rng, skills, now), now)
        _commit_records(db, LOGS[1], name_records, now)
    with database.open_transaction(engine) as db:
        bulk.drop_indexes(db, tables.reports)
        bulk.copy_rows(db, tables.reports, _generate_report_rows(rng, names))
        bulk.build_indexes(db, tables.reports)
    with engine.connect() as db:
        # Autovacuum would have done so while such a log grew.
        db.execution_options(isolation_level="AUTOCOMMIT").execute(text("VACUUM ANALYZE"))


def _sample_words(rng: random.Random, count: int) -> list[str]:
    return rng.choices(WORDS, cum_weights=_ZIPF, k=count)


def _generate_records(rng: random.Random, skills: int, now: int) -> Iterator[Record]:
    for auditor in AUDITORS:
        yield Record(NO_SKILL, bytes(32), ADMITTED, 0, 0, 0, now, auditor)
    for skill in map(make_skill_hash, range(skills)):
        verdict = rng.choices(range(3), (2, 8, 90))[0]
        first = rng.choices(AUDITORS, cum_weights=_AUDITOR_SHARES)
        for auditor in rng.sample(AUDITORS[:4], 3) if rng.random() < 0.02 else first:
            yield Record(skill, skill[::-1], STAMPED, verdict, 30 + 30 * verdict, 1, now, auditor)
        if rng.random() < 0.001:
            yield Record(skill, bytes(32), REVOKED, MALICIOUS, 0, 2, now, AUDITORS[0])


def _generate_report_rows(rng: random.Random, names: list[str]) -> Iterator[tuple[object, ...]]:
    """Yield report rows without their bodies, which no list query reads."""
    for n, name in enumerate(names):
        skill, description = make_skill_hash(n), " ".join(_sample_words(rng, 12))
        words = tokenize_text(f"{name} {description}")
        yield skill[::-1], n, 1, None, None, None, skill, name, "1.0", description, words


def _commit_records(
    db: Connection, log: Log, records: Iterable[Record | NameRecord], now: int
) -> None:
    store, size, remaining = NodeStore(db, log), 0, iter(records)
    while packed := [record.pack() for record in islice(remaining, BATCH_SIZE)]:
        store.stage_batch(
            RecordBatch(
                size, b"".join(packed), 1, EVENT_LOCATION.pack(1, 0, bytes(32)) * len(packed)
            )
        )
        size += len(packed)
    store.commit_staged(0, Checkpoint(1, now, size, bytes(32)))
