"""Stamps and revocations that someone other than their signer sends."""

import pytest
from ape import reverts
from eth_keys.constants import SECPK1_N
from web3.exceptions import ContractCustomError

from contracts.support import (
    COMPROMISED,
    MALICIOUS,
    MAX_DEADLINE,
    OTHER_SKILL,
    REPORT,
    REVIEW,
    SAFE,
    SKILL,
    UNSAFE,
    WITHDRAWN,
    ZERO_ADDRESS,
    call,
    compute_selector,
    decode_events,
    sign_revocation,
    sign_stamp,
)


@pytest.fixture(params=["stampBySig", "revokeBySig"])
def method(request):
    return request.param


@pytest.fixture
def relay(registry, method):
    return getattr(registry, method)


@pytest.fixture
def sign_request(method):
    return sign_stamp if method == "stampBySig" else sign_revocation


@pytest.mark.parametrize("verdict", [UNSAFE, REVIEW, SAFE])
def test_stamp_by_sig_records_signer_as_auditor(registry, alice, unauthorized_account, verdict):
    receipt = registry.stampBySig(
        *sign_stamp(registry, alice, verdict), sender=unauthorized_account
    )
    time = receipt.timestamp
    assert decode_events(receipt) == [("Stamped", 2, SKILL, alice, verdict, 90, 1, time, REPORT)]


@pytest.mark.parametrize("reason", [WITHDRAWN, COMPROMISED, MALICIOUS])
def test_revoke_by_sig_records_signer_as_auditor(registry, alice, unauthorized_account, reason):
    receipt = registry.revokeBySig(
        *sign_revocation(registry, alice, reason), sender=unauthorized_account
    )
    assert decode_events(receipt) == [("Revoked", 2, SKILL, alice, reason, 1, receipt.timestamp)]


def test_relay_rejects_replayed_signature(
    registry, relay, sign_request, alice, unauthorized_account
):
    arguments = sign_request(registry, alice)
    relay(*arguments, sender=unauthorized_account)
    with reverts(registry.StaleRevision, current=1):
        relay(*arguments, sender=unauthorized_account)


def test_stamp_by_sig_rejects_stamp_signed_before_revocation(registry, alice, unauthorized_account):
    withheld = sign_stamp(registry, alice)
    registry.revoke(SKILL, MALICIOUS, sender=alice)
    with reverts(registry.StaleRevision, current=1):
        registry.stampBySig(*withheld, sender=unauthorized_account)
    with reverts(registry.InvalidSignature):
        registry.stampBySig(
            (SKILL, SAFE, 90, REPORT, 1), *withheld[1:], sender=unauthorized_account
        )


def test_revoke_by_sig_accepts_block_signed_before_stamp(registry, alice, unauthorized_account):
    stamp, block = sign_stamp(registry, alice), sign_revocation(registry, alice, MALICIOUS)
    withdrawal = sign_revocation(registry, alice, WITHDRAWN)
    registry.stampBySig(*stamp, sender=unauthorized_account)
    with reverts(registry.StaleRevision, current=1):
        registry.revokeBySig(*withdrawal, sender=unauthorized_account)
    registry.revokeBySig(*block, sender=unauthorized_account)
    assert not registry.isVerified(SKILL)

    registry.stamp(SKILL, SAFE, 90, REPORT, 2, sender=alice)
    with reverts(registry.StaleRevision, current=3):
        registry.revokeBySig(*block, sender=unauthorized_account)


def test_revoke_rejects_downgrade_of_block(registry, alice):
    registry.revoke(SKILL, MALICIOUS, sender=alice)
    with reverts(registry.BlockNotWithdrawable):
        registry.revoke(SKILL, COMPROMISED, sender=alice)


def test_relay_rejects_signature_for_other_contract(
    project, registry, method, sign_request, owner, alice
):
    other_registry = owner.deploy(project.SkillRegistry, owner)
    other_registry.admitAuditor(alice, sender=owner)
    with reverts(other_registry.InvalidSignature):
        getattr(other_registry, method)(*sign_request(registry, alice), sender=owner)


def test_relay_rejects_signature_for_other_chain(chain, registry, relay, sign_request, alice):
    original_chain_id, forked_chain_id = chain.chain_id, chain.chain_id + 1
    old = relay.encode_input(*sign_request(registry, alice))
    new = relay.encode_input(*sign_request(registry, alice, chainId=forked_chain_id))

    def assert_accepts_only(valid, invalid):
        assert call(registry, valid) == b""
        with pytest.raises(ContractCustomError, match=compute_selector("InvalidSignature()").hex()):
            call(registry, invalid)

    assert_accepts_only(old, new)
    chain.provider.make_request("anvil_setChainId", [forked_chain_id])
    try:
        assert_accepts_only(new, old)
    finally:
        chain.provider.make_request("anvil_setChainId", [original_chain_id])


def test_stamp_by_sig_authenticates_every_field(registry, alice, bob, unauthorized_account):
    request, auditor, deadline, signature = sign_stamp(registry, alice)
    forgeries = [(request, bob, deadline), (request, auditor, deadline - 1)]
    for index, value in enumerate([OTHER_SKILL, REVIEW, 91, OTHER_SKILL, 1]):
        forgeries.append(((*request[:index], value, *request[index + 1 :]), auditor, deadline))
    for forgery in forgeries:
        with reverts(registry.InvalidSignature):
            registry.stampBySig(*forgery, signature, sender=unauthorized_account)


def test_revoke_by_sig_authenticates_every_field(registry, alice, bob, unauthorized_account):
    genuine = sign_revocation(registry, alice)
    for index, value in enumerate([OTHER_SKILL, WITHDRAWN, bob, 1, MAX_DEADLINE - 1]):
        with reverts(registry.InvalidSignature):
            registry.revokeBySig(
                *genuine[:index], value, *genuine[index + 1 :], sender=unauthorized_account
            )


def test_stamp_by_sig_rejects_malformed_signatures(registry, alice, unauthorized_account):
    request, auditor, deadline, valid_signature = sign_stamp(registry, alice)
    high_s = (
        valid_signature[:32]
        + (SECPK1_N - int.from_bytes(valid_signature[32:64])).to_bytes(32)
        + bytes([55 - valid_signature[64]])
    )
    for signer, signature in [(auditor, b""), (auditor, high_s), (ZERO_ADDRESS, bytes(65))]:
        with reverts(registry.InvalidSignature):
            registry.stampBySig(request, signer, deadline, signature, sender=unauthorized_account)


def test_relay_accepts_signature_until_deadline(
    chain, registry, relay, sign_request, alice, unauthorized_account
):
    deadline = chain.pending_timestamp + 100
    arguments = sign_request(registry, alice, deadline=deadline)
    chain.mine(timestamp=deadline)
    assert call(registry, relay.encode_input(*arguments)) == b""
    chain.mine(timestamp=deadline + 1)
    with reverts(registry.SignatureExpired, deadline=deadline):
        relay(*arguments, sender=unauthorized_account)


def test_relay_rejects_signer_that_is_not_auditor(
    registry, relay, sign_request, alice, unauthorized_account
):
    with reverts(registry.NotAuditor, account=unauthorized_account):
        relay(*sign_request(registry, unauthorized_account), sender=alice)


def test_relay_verifies_erc1271_signature(
    project, registry, relay, sign_request, owner, alice, bob
):
    wallet = owner.deploy(project.Wallet, alice, bob)
    registry.admitAuditor(wallet, sender=owner)
    *arguments, first = sign_request(registry, alice, auditor=wallet)
    second = sign_request(registry, bob, auditor=wallet)[-1]
    for invalid_signature in (
        first + first,
        first,
    ):  # the wallet returns a failure value; the wallet reverts
        with reverts(registry.InvalidSignature):
            relay(*arguments, invalid_signature, sender=owner)
    relay(*arguments, first + second, sender=owner)
    assert registry.getStamp(SKILL).auditor == wallet
