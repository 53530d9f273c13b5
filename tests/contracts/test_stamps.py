"""Stamps and revocations that their auditor sends."""

import pytest
from ape import reverts

from contracts.support import (
    COMPROMISED,
    MALICIOUS,
    OTHER_SKILL,
    REPORT,
    REVIEW,
    REVOKED,
    SAFE,
    SKILL,
    STAMPED,
    UNSAFE,
    WITHDRAWN,
    ZERO,
    ZERO_ADDRESS,
    decode_events,
)


def test_stamp_stores_entry_and_emits_event(registry, alice):
    assert tuple(registry.getStamp(SKILL)) == (ZERO_ADDRESS, 0, 0, 0, ZERO, ZERO, ZERO)
    assert not registry.hasStamp(SKILL)
    assert not registry.isVerified(SKILL)
    receipt = registry.stamp(SKILL, SAFE, 100, REPORT, 0, sender=alice)
    time = receipt.timestamp
    assert decode_events(receipt) == [("Stamped", 2, SKILL, alice, SAFE, 100, 1, time, REPORT)]
    assert tuple(registry.entryOf(SKILL, alice)) == (REPORT, STAMPED, SAFE, 100, 1, time)
    assert tuple(registry.getStamp(SKILL)) == (alice, SAFE, 100, time, REPORT, ZERO, ZERO)


@pytest.mark.parametrize(
    ("verdict", "score", "verified"),
    [(SAFE, 70, True), (SAFE, 69, False), (REVIEW, 100, False), (UNSAFE, 100, False)],
)
def test_is_verified_requires_safe_verdict_and_minimum_score(
    registry, alice, verdict, score, verified
):
    registry.stamp(SKILL, verdict, score, REPORT, 0, sender=alice)
    assert registry.MIN_VERIFIED_SCORE() == 70
    assert registry.hasStamp(SKILL)
    assert registry.isVerified(SKILL) == verified


def test_stamp_and_revoke_reject_invalid_arguments(registry, alice):
    with reverts(registry.ScoreOutOfRange, score=101):
        registry.stamp(SKILL, SAFE, 101, REPORT, 0, sender=alice)
    with reverts(registry.ZeroSkillHash):
        registry.stamp(ZERO, SAFE, 90, REPORT, 0, sender=alice)
    with reverts(registry.ZeroSkillHash):
        registry.revoke(ZERO, MALICIOUS, sender=alice)
    # The ABI decoder rejects an unknown enum value, with no error data.
    with reverts():
        registry.stamp(SKILL, 3, 90, REPORT, 0, sender=alice)
    with reverts():
        registry.stampBatch([(SKILL, 3, 90, REPORT, 0)], sender=alice)
    with reverts():
        registry.revoke(SKILL, 3, sender=alice)
    with reverts():
        registry.revokeBatch([(SKILL, 3)], sender=alice)


def test_stamp_rejects_stale_revision(registry, alice):
    registry.revoke(SKILL, MALICIOUS, sender=alice)
    for replaces in (0, 2):
        with reverts(registry.StaleRevision, current=1):
            registry.stamp(SKILL, SAFE, 90, REPORT, replaces, sender=alice)


def test_get_stamp_returns_worst_entry(registry, alice, bob):
    low, high = sorted([alice, bob], key=lambda auditor: auditor.address.lower())
    registry.recordStamp(SKILL, SAFE, 90, REPORT, sender=high)
    registry.recordStamp(SKILL, SAFE, 90, REPORT, sender=low)
    assert registry.getStamp(SKILL).auditor == low
    for auditor, verdict, score in [(high, SAFE, 80), (low, REVIEW, 99), (high, UNSAFE, 100)]:
        registry.recordStamp(SKILL, verdict, score, REPORT, sender=auditor)
        assert tuple(registry.getStamp(SKILL))[:3] == (auditor, verdict, score)
    for auditor, reason in [(low, COMPROMISED), (high, MALICIOUS)]:
        registry.revoke(SKILL, reason, sender=auditor)
        assert tuple(registry.getStamp(SKILL))[:3] == (auditor, UNSAFE, 0)


def test_revoke_as_withdrawn_removes_only_own_stamp(registry, alice, bob):
    registry.stamp(SKILL, SAFE, 90, REPORT, 0, sender=alice)
    registry.stamp(SKILL, UNSAFE, 5, REPORT, 0, sender=bob)
    registry.revoke(SKILL, WITHDRAWN, sender=bob)
    assert registry.isVerified(SKILL)
    registry.revoke(SKILL, WITHDRAWN, sender=alice)
    assert not registry.hasStamp(SKILL)


@pytest.mark.parametrize("reason", [COMPROMISED, MALICIOUS])
def test_block_persists_until_its_auditor_stamps_again(registry, alice, bob, reason):
    receipt = registry.revoke(SKILL, reason, sender=bob)
    time = receipt.timestamp
    assert decode_events(receipt) == [("Revoked", 2, SKILL, bob, reason, 1, time)]
    assert tuple(registry.entryOf(SKILL, bob)) == (ZERO, REVOKED, reason, 0, 1, time)
    registry.stamp(SKILL, SAFE, 100, REPORT, 0, sender=alice)
    assert tuple(registry.getStamp(SKILL)) == (bob, UNSAFE, 0, time, ZERO, ZERO, ZERO)
    with reverts(registry.BlockNotWithdrawable):
        registry.revoke(SKILL, WITHDRAWN, sender=bob)
    registry.stamp(SKILL, SAFE, 90, REPORT, 1, sender=bob)
    assert registry.isVerified(SKILL)


def test_set_paused_stops_stamps_but_not_revocations(registry, owner, alice):
    registry.stamp(SKILL, SAFE, 90, REPORT, 0, sender=alice)
    assert decode_events(registry.setPaused(True, sender=owner)) == [("PauseChanged", True)]
    assert registry.paused()
    assert registry.isVerified(SKILL)
    with reverts(registry.StampsPaused):
        registry.stamp(OTHER_SKILL, SAFE, 90, REPORT, 0, sender=alice)
    registry.revoke(SKILL, COMPROMISED, sender=alice)
    assert not registry.isVerified(SKILL)
    assert decode_events(registry.setPaused(False, sender=owner)) == [("PauseChanged", False)]
    registry.stamp(OTHER_SKILL, SAFE, 90, REPORT, 0, sender=alice)
    assert registry.isVerified(OTHER_SKILL)


def test_batches_apply_in_order(registry, alice):
    stamps = [
        (SKILL, REVIEW, 50, ZERO, 0),
        (SKILL, SAFE, 90, REPORT, 1),
        (OTHER_SKILL, SAFE, 80, ZERO, 0),
    ]
    assert [event[:7] for event in decode_events(registry.stampBatch(stamps, sender=alice))] == [
        ("Stamped", 2, SKILL, alice, REVIEW, 50, 1),
        ("Stamped", 3, SKILL, alice, SAFE, 90, 2),
        ("Stamped", 4, OTHER_SKILL, alice, SAFE, 80, 1),
    ]
    receipt = registry.revokeBatch([(SKILL, WITHDRAWN), (OTHER_SKILL, MALICIOUS)], sender=alice)
    assert decode_events(receipt) == [
        ("Revoked", 5, SKILL, alice, WITHDRAWN, 3, receipt.timestamp),
        ("Revoked", 6, OTHER_SKILL, alice, MALICIOUS, 2, receipt.timestamp),
    ]


def test_batch_reverts_if_any_item_is_invalid(registry, alice):
    before = tuple(registry.logHead())
    with reverts(registry.StaleRevision, current=1):
        registry.stampBatch([(SKILL, SAFE, 90, REPORT, 0)] * 2, sender=alice)
    with reverts(registry.BlockNotWithdrawable):
        registry.revokeBatch([(SKILL, MALICIOUS), (SKILL, WITHDRAWN)], sender=alice)
    assert tuple(registry.logHead()) == before
