"""Selects one page of skills, newest first, at a cost independent of the skill count."""

import re
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Select,
    Table,
    any_,
    cast,
    false,
    func,
    or_,
    select,
    true,
    union,
)
from sqlalchemy.dialects.postgresql import TSQUERY
from sqlalchemy.ext.asyncio import AsyncConnection

from skillauditor.decision import TRUST_LEVELS
from skillauditor.records import VERDICTS
from skillauditor.util.text import parse_address
from skillauditor_indexer.api.models import SkillQuery
from skillauditor_indexer.db.tables import (
    COUNT_BUCKET_SIZE,
    SEARCH_PARTITION_SIZE,
    names,
    records,
    reports,
    skills,
    tallies,
)
from skillauditor_indexer.db.tokenizer import tokenize_text

MAX_MATCHES = 500
MAX_QUERY_TOKENS = 8
MIN_PREFIX_LENGTH = 3

_HASH_PREFIX = re.compile(r"(?:0x([0-9a-f]{1,64})|([0-9a-f]{8,64}))(?:\..*)?")


class PageResult(NamedTuple):
    """The skill hashes of one page, with the total count and the next cursor."""

    skill_hashes: list[bytes]
    total: int
    next_cursor: int | None


async def fetch_page(db: AsyncConnection, query: SkillQuery) -> PageResult:
    """Return the page that `query` selects."""
    offset = 0 if query.cursor is not None else (query.page - 1) * query.limit
    statement = select(skills.c.seq, skills.c.hash).where(*_build_filters(skills, query))
    if query.auditor:
        position = func.pg_catalog.position(skills.c.auditors, parse_address(query.auditor))
        statement = statement.where(position % 20 == 1)
    statement = statement.order_by(skills.c.seq.desc())
    end_seq = 2**62 if query.cursor is None else query.cursor
    if query.q.strip():
        matching_seqs = select(records.c.seq).where(
            _build_indexed_in(records.c.skill, _select_matches(query.q))
        )
        matches = (
            await db.execute(statement.where(_build_indexed_in(skills.c.seq, matching_seqs)))
        ).all()[:MAX_MATCHES]
        total, rows = len(matches), [row for row in matches if row.seq < end_seq][offset:]
    else:
        total, buckets, offset = await _select_buckets(db, query, end_seq, offset)
        bucket_filter = or_(
            False,
            *(
                skills.c.seq.between(
                    bucket_index * COUNT_BUCKET_SIZE, (bucket_index + 1) * COUNT_BUCKET_SIZE - 1
                )
                for bucket_index in buckets
            ),
        )
        page = (
            statement.where(bucket_filter, skills.c.seq < end_seq)
            .offset(offset)
            .limit(query.limit + 1)
        )
        rows = list(await db.execute(page))
    page_rows = rows[: query.limit]
    return PageResult(
        [row.hash for row in page_rows], total, page_rows[-1].seq if rows[query.limit :] else None
    )


def build_prefix_filter(skill: ColumnElement[bytes], digits: str) -> ColumnElement[bool]:
    """Build an indexable filter for hashes that start with the hex `digits`."""
    low, high = (bytes.fromhex(digits.ljust(64, fill)) for fill in "0f")
    return skill.between(low, high)


def _build_indexed_in(key: ColumnElement[Any], subquery: Select[Any]) -> ColumnElement[bool]:
    """Build an `IN` that uses the index. For a join, Postgres may scan the whole table."""
    return key == any_(func.array(subquery.correlate(None).scalar_subquery()))


def _build_filters(table: Table, query: SkillQuery) -> list[ColumnElement[bool]]:
    filters = []
    if query.verdict:
        filters.append(table.c.verdict == VERDICTS.index(query.verdict))
    if query.trust:
        filters.append(table.c.trust == TRUST_LEVELS.index(query.trust))
    return filters


async def _select_buckets(
    db: AsyncConnection, query: SkillQuery, end_seq: int, offset: int
) -> tuple[int, list[int], int]:
    """Return the total count, the buckets that hold the page, and its offset within them."""
    auditor = parse_address(query.auditor) if query.auditor else b""
    counts = (
        select(tallies.c.shelf, func.sum(tallies.c["count"]))
        .where(
            tallies.c.auditor == auditor, tallies.c["count"] > 0, *_build_filters(tallies, query)
        )
        .group_by(tallies.c.shelf)
        .order_by(tallies.c.shelf.desc())
    )
    total, selected_count, buckets = 0, 0, list[int]()
    for bucket, count in await db.execute(counts):
        total += count
        if bucket > end_seq // COUNT_BUCKET_SIZE or selected_count > offset + query.limit:
            continue
        if not buckets and count <= offset:
            offset -= count
            continue
        buckets.append(bucket)
        if bucket < end_seq // COUNT_BUCKET_SIZE:  # The cursor's own bucket may have no rows left.
            selected_count += count
    return total, buckets, offset


def _select_matches(text: str) -> Select[Any]:
    """Select the hashes of the newest skills that match `text`."""
    sources = [select(records.c.skill).where(false())]  # A union cannot be empty.
    if start := _HASH_PREFIX.fullmatch(text.strip().lower()):
        by_hash = select(records.c.skill).where(
            build_prefix_filter(records.c.skill, start[1] or start[2])
        )
        sources.append(by_hash.order_by(records.c.skill).limit(MAX_MATCHES))
    if tokens := tokenize_text(text).split()[:MAX_QUERY_TOKENS]:
        sources += [_select_newest_matches(table, tokens) for table in (names, reports)]
    return select(union(*sources).subquery().c.skill)


def _select_newest_matches(table: Table, tokens: list[str]) -> Select[Any]:
    """Search partitions from newest to oldest, and stop at MAX_MATCHES rows."""
    last_partition = (
        select(func.max(table.c.seq) // SEARCH_PARTITION_SIZE).correlate(None).scalar_subquery()
    )
    partitions = func.generate_series(last_partition, 0, -1).table_valued("number").render_derived()
    # A token is alphanumeric, so it cannot contain an operator or a format specifier.
    terms = " & ".join(f"'%1$s:{token}'" for token in tokens)
    if len(tokens[-1]) >= MIN_PREFIX_LENGTH:
        terms += ":*"
    matching = table.c.vector.bool_op("@@")(cast(func.format(terms, partitions.c.number), TSQUERY))
    # Ordering by `-seq` prevents a scan of the whole table by primary key.
    matches = select(table.c.skill).where(matching).order_by(-table.c.seq).limit(MAX_MATCHES)
    partition_matches = matches.correlate(partitions).lateral()
    return (
        select(partition_matches.c.skill)
        .select_from(partitions.join(partition_matches, true()))
        .limit(MAX_MATCHES)
    )
