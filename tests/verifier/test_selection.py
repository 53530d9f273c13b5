"""`select_records` against the table in docs/mirror.md."""

from hypothesis import given, settings
from hypothesis import strategies as st

from skillauditor.decision import BLOCKING_STATUSES
from skillauditor.mirror.lookup import SkillRecords
from skillauditor.policy import Policy
from skillauditor.records import REVOKED, STAMPED, Checkpoint, Record
from skillauditor.sources.selection import EndpointResponse, get_status, select_records

NOW, POLICY = 1000, Policy()


def build_checkpoint(block):
    """Return a checkpoint of a log that gains a record in every second block."""
    return Checkpoint(block, block, block // 2, bytes([block // 2]) * 32)


def build_record(kind, code):
    return Record(b"s" * 32, bytes(32), kind, code, 90, 1, 0, b"a" * 20)


RECORDS = st.lists(
    st.builds(build_record, st.sampled_from([STAMPED, REVOKED]), st.integers(0, 2))
    | st.just(build_record(STAMPED, 2)),
    max_size=1,
)
CHECKPOINTS = st.builds(build_checkpoint, st.integers(1, 7))
STORED = st.none() | st.builds(SkillRecords, CHECKPOINTS, RECORDS, st.none())
RESPONSES = st.lists(
    st.none()
    | st.builds(EndpointResponse, CHECKPOINTS, st.none(), st.just(False))
    | st.builds(EndpointResponse, CHECKPOINTS, RECORDS, st.booleans()),
    min_size=1,
    max_size=3,
)


@settings(max_examples=400)
@given(STORED, RESPONSES)
def test_select_records_follows_the_table(stored, responses):
    result, _, is_stale = select_records(stored, responses, POLICY, NOW)
    status = None if result is None else "stale" if is_stale else get_status(result, POLICY, NOW)
    stored_status = stored and get_status(stored, POLICY, NOW)
    received = [response for response in responses if response]
    complete = [response for response in received if response.is_complete]
    statuses = {
        get_status(response, POLICY, NOW) for response in received if response.records is not None
    }
    stored_block = stored.checkpoint.block if stored else 0
    is_unanimous = len(complete) == len(responses) and all(
        response.checkpoint.block >= stored_block for response in complete
    )
    read_size = max((item.checkpoint.size for item in [stored, *complete] if item), default=-1)
    has_unread_records = any(response.checkpoint.size > read_size for response in received)

    if not received:
        assert (result, is_stale) == (stored, False)
    if statuses & set(BLOCKING_STATUSES) or (
        stored_status in BLOCKING_STATUSES and not is_unanimous
    ):
        assert status in BLOCKING_STATUSES
    elif has_unread_records:
        assert status in ("stale", None)
    may_approve = is_unanimous or (stored_status == "verified" and not has_unread_records)
    assert (status == "verified") == (may_approve and statuses <= {"verified"})
    if status == "verified" and not is_unanimous:  # so that max_age still applies
        assert result.checkpoint.time <= stored.checkpoint.time
