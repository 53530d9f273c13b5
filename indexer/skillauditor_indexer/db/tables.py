"""The node's tables. `records` and `names` are the two logs; the rest can be rebuilt from them."""

from sqlalchemy import (
    BigInteger,
    Column,
    Computed,
    Identity,
    Index,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
)
from sqlalchemy.dialects.postgresql import TSVECTOR
from sqlalchemy.types import TypeEngine

metadata = MetaData()


def _make_columns(
    kind: type[TypeEngine[int]] | type[TypeEngine[bytes]], names: str
) -> list[Column]:  # type: ignore[type-arg]
    return [Column(name, kind, nullable=False) for name in names.split()]


def _make_seq_column() -> Column[int]:
    return Column("seq", BigInteger, primary_key=True, autoincrement=False)


# Index tokens are prefixed with a partition of consecutive `seq`, as in "12:pdf". A search reads
# the newest partitions first, so a common token costs no more as the log grows.
SEARCH_PARTITION_SIZE = 4096


def _make_search_columns(table: str) -> list[Column[str] | Index]:
    prefix = f"(seq / {SEARCH_PARTITION_SIZE})::text || ':'"
    prefixed_tokens = f"substr(replace(' ' || words, ' ', ' ' || {prefix}), 2)"
    return [
        Column("words", Text),  # See `tokenize_text`.
        Column(
            "vector",
            TSVECTOR,
            Computed(f"array_to_tsvector(string_to_array({prefixed_tokens}, ' '))"),
        ),
        # With fastupdate, a search would scan the pending list once per partition.
        Index(
            f"{table}_vector",
            "vector",
            postgresql_using="gin",
            postgresql_with={"fastupdate": "off"},
        ),
    ]


# Which contracts this database belongs to.
logs = Table(
    "logs",
    metadata,
    Column("name", Text, primary_key=True),
    *_make_columns(BigInteger, "chain_id"),
    *_make_columns(LargeBinary, "address"),
)

# Each log's checkpoint, committed together with the rows that it verifies.
checkpoints = Table(
    "checkpoints",
    metadata,
    Column("log", Text, primary_key=True),
    *_make_columns(BigInteger, "block time size"),
    *_make_columns(LargeBinary, "head block_hash"),
    *_make_columns(BigInteger, "final_block final_time first_block last_block"),
)

# A finalized block of the chain that each log's rows came from. Reorgs are replayed from it.
anchors = Table(
    "anchors",
    metadata,
    Column("log", Text, primary_key=True),
    *_make_columns(BigInteger, "block time"),
    *_make_columns(LargeBinary, "block_hash"),
)

# Fetched but unverified records. Only the follower reads them, and a crash may delete them.
staged = Table(
    "staged",
    metadata,
    Column("log", Text, primary_key=True),
    _make_seq_column(),
    *_make_columns(LargeBinary, "records"),
    *_make_columns(BigInteger, "block"),
    Column("places", LargeBinary, nullable=False, key="locations"),
    prefixes=["UNLOGGED"],
)

records = Table(
    "records",
    metadata,
    _make_seq_column(),
    *_make_columns(LargeBinary, "skill report"),
    *_make_columns(SmallInteger, "kind code score"),
    *_make_columns(BigInteger, "revision time"),
    *_make_columns(LargeBinary, "auditor"),
    *_make_columns(BigInteger, "block log_index"),
    *_make_columns(LargeBinary, "tx_hash"),
    Index("records_skill", "skill"),
)

# A name is bytes, because text cannot hold NUL or invalid UTF-8 and a publisher may send either.
names = Table(
    "names",
    metadata,
    _make_seq_column(),
    *_make_columns(LargeBinary, "skill name"),
    *_make_columns(SmallInteger, "kind digits"),
    *_make_columns(BigInteger, "time"),
    *_make_columns(LargeBinary, "account"),
    *_make_columns(BigInteger, "block log_index"),
    *_make_columns(LargeBinary, "tx_hash"),
    Index("names_skill", "skill"),
    *_make_search_columns("names"),
)

# One row per reorg that deleted the registry's records from `start` on.
cuts = Table(
    "cuts",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    *_make_columns(BigInteger, "start"),
)

# Each job's LogCursor.
cursors = Table(
    "cursors",
    metadata,
    Column("job", Text, primary_key=True),
    *_make_columns(BigInteger, "cut seq"),
)

reports = Table(
    "reports",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    *_make_columns(BigInteger, "seq"),  # of the first stamp that named it
    *_make_columns(SmallInteger, "attempts"),
    Column("due", BigInteger),  # Time of the next attempt; null once stored and pinned.
    Column("problem", Text),
    Column("body", LargeBinary),
    Column("skill", LargeBinary),  # This and later columns are null for an invalid report.
    Column("name", Text),
    Column("version", Text),
    Column("description", Text),
    *_make_search_columns("reports"),
    Index("reports_seq", "seq"),
    Index("reports_due", "due", "seq", postgresql_where="due IS NOT NULL"),
)

# Derived tables that a migration has invalidated. The holder of the registry's lock rebuilds them.
pending_rebuilds = Table("pending_rebuilds", metadata, Column("name", Text, primary_key=True))

# Each skill with a standing or retained entry, keyed by the `seq` of its newest record.
skills = Table(
    "skills",
    metadata,
    _make_seq_column(),
    *_make_columns(LargeBinary, "hash"),
    *_make_columns(SmallInteger, "verdict trust"),
    *_make_columns(LargeBinary, "auditors"),  # the addresses of the standing entries, joined
)

# Skill counts per bucket (`shelf`) of consecutive `seq`, so that totals and deep pages do not read
# skipped rows. An empty `auditor` means all auditors.
COUNT_BUCKET_SIZE = 1024
tallies = Table(
    "tallies",
    metadata,
    Column("auditor", LargeBinary, primary_key=True),
    Column("shelf", BigInteger, primary_key=True),
    Column("verdict", SmallInteger, primary_key=True),
    Column("trust", SmallInteger, primary_key=True),
    *_make_columns(SmallInteger, "count"),
)

LOG_TABLES = {"registry": records, "names": names}
