"""Helpers that step a follower and compare its tables with the chain."""

import asyncio
from contextlib import contextmanager
from threading import Thread

import psycopg

from skillauditor.chain.rpc import create_rpc_clients
from skillauditor.records import NO_SKILL, Checkpoint
from skillauditor.util import http
from skillauditor_deploy.anvil import Anvil
from skillauditor_indexer.db import tables
from skillauditor_indexer.db.store import NodeStore
from skillauditor_indexer.follower import Follower
from skillauditor_indexer.server import database
from support.devnet import Devnet
from support.forks import build_transaction
from support.skills import make_skill_hash

# Excludes reorg history, staged records and job state, and finality, which is cached.
SNAPSHOT_QUERIES = {
    "records": "SELECT * FROM records ORDER BY seq",
    "names": "SELECT * FROM names ORDER BY seq",
    "skills": "SELECT * FROM skills ORDER BY seq",
    "tallies": "SELECT * FROM tallies WHERE count <> 0 ORDER BY 1, 2, 3, 4",
    "checkpoints": "SELECT log, block, time, size, head, block_hash, first_block, last_block "
    "FROM checkpoints ORDER BY log",
}


class IndexDatabase:
    """A migrated database, with followers that advance only in `sync_logs`."""

    def __init__(self, url):
        self.url = url
        self.engine = database.create_database_engine(url)
        self._followers, self._db = {}, None
        with database.open_transaction(self.engine) as db:
            database.migrate_schema(db)

    def get_follower(self, log):
        return self._followers.setdefault(log, Follower(self.engine, log, 0))

    def reset_followers(self):
        self._followers.clear()

    def sync_logs(self, *logs):
        async def sync_log(log):
            async with http.open_session() as session:
                with self.engine.connect() as db:
                    await self.get_follower(log).sync_to_latest_block(
                        NodeStore(db, log), create_rpc_clients(session, log)
                    )

        for log in logs:
            asyncio.run(sync_log(log))

    @contextmanager
    def run_follower(self, log, poll_seconds=0.02):
        """Run a follower in a background thread."""
        follower, loop = Follower(self.engine, log, poll_seconds), asyncio.new_event_loop()
        task = loop.create_task(follower.run())
        thread = Thread(target=loop.run_until_complete, args=[asyncio.wait([task])])
        thread.start()
        try:
            yield follower
        finally:
            loop.call_soon_threadsafe(task.cancel)
            thread.join()
            loop.close()

    def execute_sql(self, statement, *values):
        if self._db is None:
            self._db = psycopg.connect(self.url, autocommit=True, prepare_threshold=None)
        cursor = self._db.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None

    def close(self):
        """Close the connection. `execute_sql` reconnects on demand."""
        if self._db is not None:
            self._db.close()
        self._db = None

    def clear_tables(self):
        self.execute_sql("; ".join(f"DELETE FROM {name}" for name in tables.metadata.tables))
        self.reset_followers()

    def dump_tables(self):
        return {name: self.execute_sql(query) for name, query in SNAPSHOT_QUERIES.items()}

    def get_checkpoint(self, log="registry"):
        rows = self.execute_sql(
            f"SELECT {', '.join(Checkpoint._fields)} FROM checkpoints WHERE log = %s", log
        )
        return Checkpoint._make(rows[0]) if rows else None

    def list_skill_hashes(self):
        """Return the skill hash of each stamp or revocation, in order."""
        query = "SELECT skill FROM records WHERE skill <> %s ORDER BY seq"
        return [skill for (skill,) in self.execute_sql(query, NO_SKILL)]

    def is_synced(self, anvil, log="registry"):
        checkpoint, tip = (
            self.get_checkpoint(log),
            anvil.call_rpc("eth_getBlockByNumber", "latest", False),
        )
        return checkpoint is not None and checkpoint.block_hash.hex() == tip["hash"][2:]

    def assert_event_locations(self, anvil, log):
        """Compare each row's block, log index and transaction, which the log head omits."""
        query = {"address": f"0x{log.address.hex()}", "fromBlock": "0x0"}
        expected = [
            (int(event["blockNumber"], 16), int(event["logIndex"], 16), event["transactionHash"])
            for event in anvil.call_rpc("eth_getLogs", query)
            if len(event["topics"]) > 1 and event["data"] != "0x"  # not a pause or a new owner
        ]
        table = tables.LOG_TABLES[log.name].name
        rows = self.execute_sql(f"SELECT block, log_index, tx_hash FROM {table} ORDER BY seq")
        assert [
            (block, log_index, f"0x{tx_hash.hex()}") for block, log_index, tx_hash in rows
        ] == expected


def get_unproxied_logs(devnet):
    """Return the devnet's logs, with direct RPC URLs."""
    chains = (devnet.chain, devnet.ens_chain)
    return [
        log._replace(rpc_urls=(chain.url,))
        for log, chain in zip(devnet.config.logs, chains, strict=True)
    ]


def build_stamp_transaction(devnet, skill_index, report=bytes(32)):
    return build_transaction(
        devnet.registry,
        devnet.auditors[0],
        "recordStamp",
        make_skill_hash(skill_index),
        2,
        90,
        report,
    )


@contextmanager
def start_devnet(directory, *arguments):
    """Start a devnet that tests can share. Each chain mines transactions in FIFO order."""
    arguments = ("--order", "fifo", *arguments)
    with (
        Anvil(31337, args=arguments, block_time=None) as chain,
        Anvil(31338, args=arguments, block_time=None) as ens_chain,
    ):
        yield Devnet(directory, chain, ens_chain)
