"""Admitting, retiring and burning auditors."""

from ape import reverts

from contracts.support import (
    ACTIVE,
    BURNED,
    COMPROMISED,
    MALICIOUS,
    NONE,
    OTHER_SKILL,
    REPORT,
    RETIRED,
    SAFE,
    SKILL,
    WITHDRAWN,
    ZERO_ADDRESS,
    decode_events,
    encode_call,
)


def test_standing_changes_emit_events(registry, owner, unauthorized_account):
    assert registry.standingOf(unauthorized_account) == NONE
    steps = [
        (registry.admitAuditor, ACTIVE, 1),
        (registry.retireAuditor, RETIRED, 1),
        (registry.admitAuditor, ACTIVE, 1),
        (registry.burnAuditor, BURNED, 0),
    ]
    for seq, (change, standing, expected_count) in enumerate(steps, start=2):
        receipt = change(unauthorized_account, sender=owner)
        assert decode_events(receipt) == [
            ("AuditorChanged", seq, unauthorized_account, standing, receipt.timestamp)
        ]
        assert registry.standingOf(unauthorized_account) == standing
        assert registry.auditors().count(unauthorized_account.address) == expected_count


def test_standing_changes_revert_from_wrong_standing(
    registry, owner, alice, bob, unauthorized_account
):
    registry.burnAuditor(bob, sender=owner)
    for change, auditor, standing in [
        (registry.admitAuditor, alice, ACTIVE),
        (registry.admitAuditor, bob, BURNED),
        (registry.retireAuditor, bob, BURNED),
        (registry.burnAuditor, bob, BURNED),
        (registry.retireAuditor, unauthorized_account, NONE),
        (registry.burnAuditor, unauthorized_account, NONE),
    ]:
        with reverts(registry.WrongStanding, auditor=auditor, standing=standing):
            change(auditor, sender=owner)
    with reverts(registry.ZeroAddress):
        registry.admitAuditor(ZERO_ADDRESS, sender=owner)


def test_admit_auditor_counts_retired_but_not_burned_auditors_toward_limit(
    registry, web3, owner, alice, bob, unauthorized_account
):
    assert registry.MAX_AUDITORS() == 64
    for index in range(62):
        data = encode_call("admitAuditor(address)", (1000 + index).to_bytes(20))
        transaction_hash = web3.eth.send_transaction(
            {"from": owner.address, "to": registry.address, "data": data}
        )
        web3.eth.wait_for_transaction_receipt(transaction_hash, poll_latency=0.002)
    registry.retireAuditor(alice, sender=owner)
    with reverts(registry.TooManyAuditors):
        registry.admitAuditor(unauthorized_account, sender=owner)
    registry.admitAuditor(alice, sender=owner)
    before = set(registry.auditors())
    registry.burnAuditor(bob, sender=owner)
    registry.admitAuditor(unauthorized_account, sender=owner)
    assert set(registry.auditors()) == before - {bob.address} | {unauthorized_account.address}


def test_retire_auditor_keeps_stamps_and_allows_only_blocks(registry, owner, alice):
    registry.stamp(SKILL, SAFE, 90, REPORT, 0, sender=alice)
    registry.retireAuditor(alice, sender=owner)
    assert registry.isVerified(SKILL)
    with reverts(registry.NotAuditor, account=alice):
        registry.stamp(SKILL, SAFE, 95, REPORT, 1, sender=alice)
    with reverts(registry.NotAuditor, account=alice):
        registry.revoke(SKILL, WITHDRAWN, sender=alice)
    with reverts(registry.NotAuditor, account=alice):
        registry.revoke(OTHER_SKILL, MALICIOUS, sender=alice)
    registry.revoke(SKILL, COMPROMISED, sender=alice)
    assert not registry.isVerified(SKILL)


def test_burn_auditor_voids_stamps_and_blocks(registry, owner, alice, bob):
    registry.stamp(SKILL, SAFE, 90, REPORT, 0, sender=alice)
    registry.stamp(OTHER_SKILL, SAFE, 90, REPORT, 0, sender=bob)
    registry.revoke(OTHER_SKILL, MALICIOUS, sender=alice)
    registry.burnAuditor(alice, sender=owner)
    assert not registry.hasStamp(SKILL)
    assert registry.isVerified(OTHER_SKILL)
    with reverts(registry.NotAuditor, account=alice):
        registry.stamp(SKILL, SAFE, 90, REPORT, 1, sender=alice)
    with reverts(registry.NotAuditor, account=alice):
        registry.revoke(SKILL, MALICIOUS, sender=alice)
