"""The node's migrations, initial load and row mapping."""

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from skillauditor.chain.events import EVENT_LOCATION
from skillauditor.chain.log_fetcher import RecordBatch
from skillauditor.records import STAMPED, Checkpoint, Log, Record
from skillauditor_indexer.db import record_mapping, tables
from skillauditor_indexer.db.store import NodeStore
from skillauditor_indexer.server import database
from support.follower import get_unproxied_logs
from support.skills import make_skill_hash


def test_migrate_schema_matches_table_definitions(database_url):
    with database.open_transaction(database.create_database_engine(database_url)) as db:
        database.migrate_schema(db)
        database.migrate_schema(db)
        assert database.get_schema_revision(db) == database.NODE_HISTORY.head_revision
        assert compare_metadata(MigrationContext.configure(db), tables.metadata) == []


def test_initial_load_restores_keys_and_indexes(shared_devnet, index):
    indexes = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1"
    keys = "SELECT conname FROM pg_constraint WHERE contype = 'p' ORDER BY 1"
    before = index.execute_sql(indexes), index.execute_sql(keys)
    index.sync_logs(*get_unproxied_logs(shared_devnet))
    assert index.get_checkpoint().size
    assert (index.execute_sql(indexes), index.execute_sql(keys)) == before


def test_initial_load_ignores_statistics_of_interrupted_load(index):
    size, log = 30_000, Log("registry", 1, bytes(20))
    stamps = (
        Record(make_skill_hash(n // 2), bytes(32), STAMPED, 2, 90, 1, 0, bytes(20))
        for n in range(size)
    )
    locations = EVENT_LOCATION.pack(1, 0, bytes(32)) * size
    batch = RecordBatch(0, b"".join(stamp.pack() for stamp in stamps), 1, locations)
    with index.engine.connect() as db:
        record_mapping.insert_batch(db, log, batch)
        db.rollback()
        index.execute_sql("VACUUM (ANALYZE, TRUNCATE false) records")  # many pages, and no rows
        db.exec_driver_sql("SET statement_timeout = '20s'")
        store = NodeStore(db, log)
        store.stage_batch(batch)
        store.commit_staged(0, Checkpoint(1, 1, size, bytes(32)))
    assert index.execute_sql("SELECT count(*) FROM skills") == [(size // 2,)]


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    first=st.integers(0, 2**48),
    events=st.lists(
        st.tuples(
            st.binary(min_size=96, max_size=96),
            st.tuples(
                st.integers(0, 2**63 - 1),
                st.integers(0, 2**32 - 1),
                st.binary(min_size=32, max_size=32),
            ),
        ),
        max_size=5,
    ),
)
def test_insert_batch_maps_arbitrary_records_to_rows(index, first, events):
    packed = b"".join(record for record, _ in events)
    locations = b"".join(EVENT_LOCATION.pack(*location) for _, location in events)
    with index.engine.connect() as db:
        record_mapping.insert_batch(
            db, Log("registry", 1, bytes(20)), RecordBatch(first, packed, 0, locations)
        )
        assert db.execute(tables.records.select().order_by("seq")).all() == [
            (first + n, *Record.unpack(record), *location)
            for n, (record, location) in enumerate(events)
        ]


def test_node_rejects_database_of_other_contract(devnet, database_url, command):
    with devnet.start_node(database_url):
        pass
    devnet.configure(registry={"address": make_skill_hash(1)[:20].hex()})
    code, _, err = command("node")
    assert code == 2
    assert f"holds the registry log of {devnet.deployment.registry.lower()}" in err
