"""`decide` and the record encodings."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillauditor import Policy, Verifier
from skillauditor.decision import decide
from skillauditor.records import (
    BURNED,
    NO_SKILL,
    REASONS,
    RETIRED,
    REVOKED,
    STAMPED,
    VERDICTS,
    NameRecord,
    Record,
)
from support.skills import make_skill_hash

NOW, DAY = 10**9, 86400
A, B, C = (bytes([n]) * 20 for n in (1, 2, 3))


def make_stamp(auditor, verdict="safe", score=90, age=0):
    return Record(
        make_skill_hash(1),
        bytes(32),
        STAMPED,
        VERDICTS.index(verdict),
        score,
        1,
        NOW - age,
        auditor,
    )


def make_revocation(auditor, reason):
    return Record(make_skill_hash(1), bytes(32), REVOKED, REASONS.index(reason), 0, 2, NOW, auditor)


def make_auditor_record(auditor, kind):
    return Record(NO_SKILL, bytes(32), kind, 0, 0, 0, NOW, auditor)


ONLY_A = {"trusted_auditors": frozenset({A})}


@pytest.mark.parametrize(
    ("records", "policy", "status", "trust"),
    [
        ([], {}, "unknown", "daif"),
        ([make_stamp(A)], {}, "verified", "thiqah"),
        ([make_stamp(A), make_stamp(A), make_stamp(B)], {}, "verified", "thiqah"),
        ([make_stamp(A), make_stamp(B), make_stamp(C)], {}, "verified", "mutawatir"),
        ([make_stamp(A, score=70)], {}, "verified", "thiqah"),
        ([make_stamp(A), make_stamp(B, score=69)], {}, "review", "thiqah"),
        ([make_stamp(A, score=80)], {"min_score": 81}, "review", "thiqah"),
        ([make_stamp(A, "review_required")], {}, "review", "daif"),
        ([make_stamp(A), make_stamp(B), make_stamp(C, "unsafe")], {}, "unsafe", "matruk"),
        ([make_stamp(A), make_revocation(B, "compromised")], {}, "revoked", "matruk"),
        (
            [make_revocation(A, "compromised"), make_revocation(B, "malicious")],
            {},
            "revoked",
            "kadhdhab",
        ),
        ([make_stamp(A), make_revocation(A, "withdrawn")], {}, "unknown", "daif"),
        ([make_stamp(A), make_stamp(B), make_revocation(A, "withdrawn")], {}, "verified", "thiqah"),
        ([make_revocation(A, "malicious"), make_stamp(A)], {}, "verified", "thiqah"),
        ([make_auditor_record(A, RETIRED), make_stamp(A)], {}, "verified", "thiqah"),
        ([make_auditor_record(A, BURNED), make_stamp(A)], {}, "unknown", "daif"),
        ([make_stamp(A)], {"min_auditors": 2}, "review", "thiqah"),
        ([make_stamp(B)], ONLY_A, "unknown", "daif"),
        ([make_stamp(A), make_stamp(B)], {**ONLY_A, "min_auditors": 2}, "review", "thiqah"),
        ([make_stamp(A), make_stamp(B, "review_required")], ONLY_A, "verified", "thiqah"),
        ([make_stamp(A), make_revocation(B, "compromised")], ONLY_A, "revoked", "matruk"),
        ([make_stamp(A)], {"trusted_auditors": frozenset()}, "unknown", "daif"),
        ([make_stamp(A, "review_required")], {"min_auditors": 0}, "review", "daif"),
        ([make_stamp(A, age=2 * DAY)], {"max_audit_age": DAY}, "review", "daif"),
        ([make_stamp(A, age=2 * DAY), make_stamp(B)], {"max_audit_age": DAY}, "verified", "thiqah"),
        ([make_stamp(A, "unsafe", age=2 * DAY)], {"max_audit_age": DAY}, "unsafe", "matruk"),
    ],
)
def test_decide_returns_status_and_trust(records, policy, status, trust):
    decision = decide(records, Policy(**policy), NOW, NOW)
    assert (decision.status, decision.trust) == (status, trust)


def test_decide_gives_auditor_count_before_trust_level():
    decision = decide([make_stamp(A, score=92), make_stamp(B, score=95)], Policy(), NOW, NOW)
    assert decision.reason == "safe, score 92, approved by 2 auditors (thiqah)"


auditors = st.sampled_from([A, B, C])
histories = st.lists(
    st.builds(make_stamp, auditors, st.sampled_from(VERDICTS), st.integers(60, 100))
    | st.builds(make_revocation, auditors, st.sampled_from(REASONS))
    | st.builds(make_auditor_record, auditors, st.just(BURNED)),
    max_size=6,
)


@given(histories, st.sampled_from([3 * DAY + 1, -301]))
def test_decide_changes_only_verified_to_stale_outside_time_window(records, clock_offset):
    fresh = decide(records, Policy(), NOW, NOW + 3 * DAY).status
    aged = decide(records, Policy(), NOW, NOW + clock_offset).status
    assert aged == ("stale" if fresh == "verified" else fresh)


@given(
    st.binary(min_size=96, max_size=96),
    st.binary(min_size=98, max_size=98),
    st.binary(min_size=25, max_size=25),
)
def test_record_pack_inverts_unpack(record, name_start, name_end):
    assert Record.unpack(record).pack() == record
    name = name_start + bytes(5) + name_end
    assert NameRecord.unpack(name).pack() == name


@pytest.mark.parametrize("seed", range(3))
def test_decide_agrees_with_contract_except_for_retained_objections(devnet, seed):
    rng, skills = random.Random(seed), [make_skill_hash(n) for n in range(8)]
    verifier, live, active = Verifier(offline=True), Verifier(live=True), [0, 1, 2]
    for round_index in range(4):
        for _ in range(12):
            skill, auditor_index = rng.choice(skills), rng.choice(active)
            _, kind, code, *_ = devnet.registry.functions.entryOf(
                skill, devnet.auditors[auditor_index]
            ).call()
            if rng.random() < 0.75:
                verdict = rng.choices(VERDICTS, [1, 1, 8])[0]
                devnet.stamp_skill(
                    skill,
                    verdict,
                    rng.choice([69, 70, 90, 90]),
                    auditor_index=auditor_index,
                    report=rng.randbytes(32),
                )
            else:
                devnet.revoke_skill(
                    skill,
                    rng.choice(REASONS[code if kind == REVOKED else 0 :]),
                    auditor_index=auditor_index,
                )
        if round_index == 2:
            devnet.burn_auditor(active.pop(rng.randrange(3)))
        devnet.sync_mirror()
        for skill in skills:
            auditor, verdict, score, timestamp, report, *_ = devnet.registry.functions.getStamp(
                skill
            ).call()
            records = verifier.source.fetch_skill_records(skill).records
            decision = decide(records, Policy(), 0, 0)
            result = verifier.verify_hash(skill.hex())
            # Revision 1 drops the objections of a burned auditor, which `decide` retains.
            is_verified = devnet.registry.functions.isVerified(skill).call()
            assert result.verified == (is_verified and not decision.retained_objections)
            contract_view = decision._replace(retained_objections=())
            assert (contract_view.verdict, contract_view.score) == (
                (VERDICTS[verdict], score) if timestamp else (None, None)
            )
            assert (result.verdict, result.score) == (decision.verdict, decision.score)
            for worst in decision.standing_entries[:1]:
                assert (worst.auditor.hex(), worst.time, worst.report) == (
                    auditor[2:].lower(),
                    timestamp,
                    report,
                )
            live_result = live.verify_hash(skill.hex())
            assert live_result._replace(reason="") == result._replace(reason="")
