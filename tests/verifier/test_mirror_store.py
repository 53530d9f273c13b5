"""The mirror's store, compared with a plain list of records."""

import tempfile
from contextlib import closing

from hypothesis import given, settings
from hypothesis import strategies as st

from skillauditor.chain.log_fetcher import RecordBatch
from skillauditor.chain.log_sync import verify_staged_records
from skillauditor.config import Config
from skillauditor.mirror.lookup import Mirror
from skillauditor.mirror.store import MirrorStore
from skillauditor.mirror.sync import lock_mirror, open_mirror
from skillauditor.records import NO_SKILL, Checkpoint, Log, Record

LOG = Log("registry", 31337, bytes(20))
# Neighbors in a bucket and in a branch, the auditors' bucket, and the last bucket.
SKILLS = [bytes.fromhex(start).ljust(32, b"\1") for start in ("aa00", "aa0002", "aa01", "0000")]
SKILLS.append(b"\xff" * 32)

# A report's digest may equal a skill's hash, and must not be taken for one.
hashes = st.sampled_from([NO_SKILL, *SKILLS])
records = st.builds(
    lambda skill, report, score: Record(skill, report, 4, 2, score, 1, 1, bytes(20)),
    hashes,
    hashes,
    st.integers(0, 3),
)
steps = st.tuples(st.integers(0, 8), st.lists(st.lists(records, max_size=5), max_size=3))


@settings(max_examples=60)
@given(st.lists(steps, min_size=1, max_size=6))
def test_mirror_store_matches_list_model(steps):
    with tempfile.TemporaryDirectory() as home:
        config, model = Config(LOG, home), []
        with (
            lock_mirror(config) as path,
            open_mirror(path) as database,
            closing(Mirror(config)) as mirror,
        ):
            database.execute("PRAGMA synchronous = OFF")
            store = MirrorStore(database, LOG)
            for block, (removed_count, batches) in enumerate(steps):
                start = max(len(model) - removed_count, 0)
                del model[start:]
                for batch in batches:
                    store.stage_batch(
                        RecordBatch(len(model), b"".join(map(Record.pack, batch)), block)
                    )
                    model += batch
                packed = b"".join(map(Record.pack, model))
                target = Checkpoint(
                    block, block, len(model), LOG.compute_head(LOG.genesis, [packed])
                )
                assert verify_staged_records(store, store.get_checkpoint(), target) == start
                store.commit_staged(start, target)

                store.check_integrity()
                for first in range(len(model) + 1):
                    assert b"".join(store.read_records(first, len(model))) == packed[first * 96 :]
                for skill in SKILLS:
                    expected = [r for key in (NO_SKILL, skill) for r in model if r.skill == key]
                    assert mirror.read_skill_records(skill)[:2] == (target, expected)
