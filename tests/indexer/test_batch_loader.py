"""BatchLoader when Postgres restarts, returns an error or does not respond."""

import asyncio

import psycopg
import pytest

from skillauditor_indexer.api.queries.batch_loader import BatchLoader


def load_keys(database_url, *rounds):
    """Load each round's keys (SQL statements) together. Return results and executed SQL."""
    statements = []

    async def read(db, keys):
        for key in keys:
            statements.append(key)
            await db.execute(key)
        return dict.fromkeys(keys, "answered")

    async def load_rounds():
        loader = BatchLoader(lambda: psycopg.AsyncConnection.connect(database_url), read, 1, 3)
        try:
            results = []
            for keys in rounds:
                results.append(
                    await asyncio.gather(*map(loader.load, keys), return_exceptions=True)
                )
                await asyncio.sleep(0.2)
            return results
        finally:
            await loader.close()

    return asyncio.run(load_rounds()), statements


def test_batch_loader_reconnects_after_lost_connection(database_url):
    rounds = [b"SET idle_session_timeout = 1"], [b"SELECT 1"]
    results, statements = load_keys(database_url, *rounds)
    assert (results, statements.count(b"SELECT 1")) == ([["answered"], ["answered"]], 2)


@pytest.mark.parametrize("limit", [0, 100], ids=["silence", "statement timeout"])
def test_batch_loader_fails_all_pending_keys_on_timeout(database_url, limit):
    setting, slow_statement = b"SET statement_timeout = %d" % limit, b"SELECT pg_sleep(30)"
    results, statements = load_keys(
        database_url, [setting], [slow_statement, b"SELECT 1"], [b"SELECT 2"]
    )
    assert all(isinstance(result, psycopg.OperationalError) for result in results[1])
    assert results[2] == ["answered"]
    assert statements == [setting, slow_statement, b"SELECT 2"]
