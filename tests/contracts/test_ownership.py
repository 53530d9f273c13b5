"""Ownership and owner-only functions of both contracts."""

import pytest
from ape import reverts

from contracts.support import REPORT, SAFE, SKILL, ZERO_ADDRESS, decode_events


@pytest.fixture(params=["registry", "registrar"])
def contract(request, deployment):
    return deployment[request.param]


def test_transfer_ownership_requires_acceptance(contract, owner, alice, unauthorized_account):
    with reverts(contract.OwnableUnauthorizedAccount, account=unauthorized_account):
        contract.transferOwnership(unauthorized_account, sender=unauthorized_account)
    transfer_receipt = contract.transferOwnership(alice, sender=owner)
    assert decode_events(transfer_receipt) == [("OwnershipTransferStarted", owner, alice)]
    assert (contract.owner(), contract.pendingOwner()) == (owner, alice)
    with reverts(contract.OwnableUnauthorizedAccount, account=unauthorized_account):
        contract.acceptOwnership(sender=unauthorized_account)
    accept_receipt = contract.acceptOwnership(sender=alice)
    assert decode_events(accept_receipt) == [("OwnershipTransferred", owner, alice)]
    assert (contract.owner(), contract.pendingOwner()) == (alice, ZERO_ADDRESS)


def test_renounce_ownership_reverts(contract, owner):
    with reverts(contract.OwnerRequired):
        contract.renounceOwnership(sender=owner)


def test_constructor_rejects_zero_owner(project, registry, owner):
    with reverts(registry.OwnableInvalidOwner):
        owner.deploy(project.SkillRegistry, ZERO_ADDRESS)


def test_owner_functions_reject_other_senders(registry, registrar, alice, bob):
    for method, arguments in [
        (registry.admitAuditor, [bob]),
        (registry.retireAuditor, [bob]),
        (registry.burnAuditor, [bob]),
        (registry.setPaused, [True]),
        (registrar.setPublisher, [bob, True]),
        (registrar.setGateway, ["", bob]),
    ]:
        with reverts(method.contract.OwnableUnauthorizedAccount, account=alice):
            method(*arguments, sender=alice)


def test_owner_cannot_stamp_revoke_or_register(registry, registrar, owner):
    with reverts(registry.NotAuditor, account=owner):
        registry.stamp(SKILL, SAFE, 90, REPORT, 0, sender=owner)
    with reverts(registry.NotAuditor, account=owner):
        registry.revokeStamp(SKILL, sender=owner)
    with reverts(registrar.NotPublisher, account=owner):
        registrar.register(SKILL, "pdf", sender=owner)


def test_eip712_domain_matches_deployment(contract, chain):
    domain = (contract.contract_type.name, "1", chain.chain_id, contract.address)
    assert tuple(contract.eip712Domain())[1:5] == domain
