"""Full-text search across index partitions."""

import asyncio

from sqlalchemy import insert
from sqlalchemy.ext.asyncio import create_async_engine

from skillauditor.records import NAMED, SAFE, STAMPED
from skillauditor_indexer.api.models import SkillQuery
from skillauditor_indexer.api.queries import skill_search
from skillauditor_indexer.db import tables
from skillauditor_indexer.server import database
from support.skills import make_skill_hash


def test_fetch_page_finds_newest_matches_across_partitions(database_url):
    seqs = range(0, 3 * tables.SEARCH_PARTITION_SIZE, 16)
    assert len(seqs) > skill_search.MAX_MATCHES
    with database.open_transaction(database.create_database_engine(database_url)) as db:
        database.migrate_schema(db)
        for seq in seqs:
            skill, words = make_skill_hash(seq), "common oldest" if seq == 0 else "common"
            rows = {
                tables.records: (seq, skill, b"", STAMPED, SAFE, 90, 1, 0, b"", 0, 0, b""),
                tables.names: (seq, skill, b"", NAMED, 8, 0, b"", 0, 0, b"", words),
                tables.skills: (seq, skill, SAFE, 3, b""),
            }
            for table, row in rows.items():
                db.execute(insert(table), dict(zip(table.c.keys(), row, strict=False)))

    async def search(text):
        engine = create_async_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
        async with engine.connect() as db:
            page = await skill_search.fetch_page(
                db, SkillQuery(q=text, limit=skill_search.MAX_MATCHES)
            )
        await engine.dispose()
        return page.skill_hashes

    newest = [make_skill_hash(seq) for seq in reversed(seqs)][: skill_search.MAX_MATCHES]
    assert asyncio.run(search("comm")) == newest
    assert asyncio.run(search("common old")) == [make_skill_hash(0)]
