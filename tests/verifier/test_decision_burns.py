"""Burning an auditor never makes a skill verified."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillauditor import Policy
from skillauditor.decision import BLOCKING_STATUSES, decide
from skillauditor.records import BURNED, NO_SKILL, REASONS, REVOKED, STAMPED, VERDICTS, Record

SKILL = b"\1" * 32
AUDITORS = A, B, C, D = [bytes([index]) * 20 for index in (1, 2, 3, 4)]
NOW = 1000


def make_stamp(auditor, verdict="safe", score=90):
    return Record(SKILL, bytes(32), STAMPED, VERDICTS.index(verdict), score, 1, 0, auditor)


def make_revocation(auditor, reason="malicious"):
    return Record(SKILL, bytes(32), REVOKED, REASONS.index(reason), 0, 1, 0, auditor)


def make_burn(auditor):
    return Record(NO_SKILL, bytes(32), BURNED, 0, 0, 0, 0, auditor)


def build_log(records, intervals=None):
    """Assign timestamps, and drop the records of an auditor after its burn."""
    log, burned, timestamp = [], set(), NOW - 50
    for record, interval in zip(records, intervals or [1] * len(records), strict=True):
        timestamp += interval
        if record.auditor not in burned:
            log.append(record._replace(time=timestamp))
        if record.kind == BURNED:
            burned.add(record.auditor)
    return log


REVOKED_THEN_BURNED = [make_stamp(A), make_revocation(B), make_burn(B)]
ONLY_A = {"trusted_auditors": frozenset({A})}


@pytest.mark.parametrize(
    ("records", "policy", "expected_status"),
    [
        (REVOKED_THEN_BURNED, {}, "revoked"),
        ([make_revocation(B), make_stamp(A), make_burn(B)], {}, "revoked"),
        ([make_revocation(B), make_burn(B)], {}, "revoked"),
        ([make_stamp(A), make_stamp(B, "unsafe"), make_burn(B)], {}, "unsafe"),
        ([make_stamp(A), make_stamp(B, "review_required"), make_burn(B)], {}, "review"),
        ([make_stamp(B, "review_required"), make_burn(B)], {}, "review"),
        ([make_stamp(A), make_stamp(B, score=69), make_burn(B)], {}, "review"),
        ([make_stamp(A), make_stamp(B, score=70), make_burn(B)], {}, "verified"),
        ([make_stamp(A), make_stamp(B, score=80), make_burn(B)], {"min_score": 81}, "review"),
        ([make_stamp(A), make_stamp(B, "review_required"), make_burn(B)], ONLY_A, "verified"),
        ([make_stamp(A), make_revocation(B, "withdrawn"), make_burn(B)], {}, "verified"),
        ([make_stamp(B), make_burn(B)], {}, "unknown"),
        # A trusted stamp after the burn supersedes the objection, for as long as it stands.
        ([*REVOKED_THEN_BURNED, make_stamp(A)], {}, "verified"),
        ([*REVOKED_THEN_BURNED, make_stamp(C)], {}, "verified"),
        ([*REVOKED_THEN_BURNED, make_stamp(C)], ONLY_A, "revoked"),
        ([*REVOKED_THEN_BURNED, make_stamp(C, "review_required")], {}, "review"),
        ([*REVOKED_THEN_BURNED, make_stamp(C), make_burn(C)], {}, "revoked"),
        ([*REVOKED_THEN_BURNED, make_stamp(C), make_revocation(C, "withdrawn")], {}, "revoked"),
        # The burn also voids the record with which the key lifted its own refusal.
        ([make_stamp(A), make_revocation(B), make_stamp(B), make_burn(B)], {}, "revoked"),
        ([make_stamp(B, "unsafe"), make_revocation(B, "withdrawn"), make_burn(B)], {}, "unsafe"),
        ([make_stamp(A), make_stamp(B, score=9), make_stamp(B), make_burn(B)], {}, "verified"),
    ],
)
def test_decide_retains_objections_of_burned_auditor(records, policy, expected_status):
    assert decide(build_log(records), Policy(**policy), NOW, NOW).status == expected_status


def test_decide_counts_stamp_with_timestamp_of_burn_as_earlier():
    log = build_log([*REVOKED_THEN_BURNED, make_stamp(C)], [1, 1, 1, 0])
    assert decide(log, Policy(), NOW, NOW).status == "revoked"


def test_decide_reports_retained_refusal_apart_from_standing_records():
    log = build_log(REVOKED_THEN_BURNED)
    decision = decide(log, Policy(), NOW, NOW)
    assert (decision.standing_entries, decision.retained_objections) == ((log[0],), (log[1],))
    assert (decision.verdict, decision.score, decision.trust) == ("unsafe", 0, "kadhdhab")
    assert f"revoked as malicious by 0x{B.hex()}, whose key was later burned" in decision.reason


auditors = st.sampled_from(AUDITORS)
scores = st.sampled_from([60, 75, 90])
records = (
    st.builds(make_stamp, auditors)
    | st.builds(make_stamp, auditors, st.sampled_from(VERDICTS), scores)
    | st.builds(make_revocation, auditors, st.sampled_from(REASONS))
    | st.builds(make_burn, auditors)
)
logs = st.lists(st.tuples(records, st.integers(0, 2)), min_size=1, max_size=8).map(
    lambda steps: build_log(*zip(*steps, strict=True))
)
policies = st.just(Policy()) | st.builds(
    Policy,
    trusted_auditors=st.none() | st.frozensets(auditors),
    min_auditors=st.integers(0, 2),
    min_score=scores,
    max_age=st.just(3600),
    max_audit_age=st.none() | st.integers(40, 50),
)


@settings(max_examples=500, derandomize=True)
@given(logs, policies, st.integers(0, 1))
def test_decide_never_verifies_or_lifts_refusal_because_of_burn(log, policy, interval):
    before = decide(log, policy, NOW, NOW)
    for auditor in set(AUDITORS) - {record.auditor for record in log if record.kind == BURNED}:
        burn = make_burn(auditor)._replace(time=log[-1].time + interval)
        after = decide([*log, burn], policy, NOW, NOW)
        assert after.status != "verified" or before.status == "verified"
        assert after.status in BLOCKING_STATUSES or before.status not in BLOCKING_STATUSES
        assert auditor not in [record.auditor for record in after.standing_entries]


@settings(derandomize=True)
@given(logs, policies)
def test_decide_ignores_index_of_burn_records(log, policy):
    burns_first = sorted(log, key=lambda record: record.kind != BURNED)
    assert decide(burns_first, policy, NOW, NOW) == decide(log, policy, NOW, NOW)
