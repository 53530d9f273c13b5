"""Accounts and fresh deployments. Ape rolls the chain back after each test."""

import pytest
from ens.utils import dns_encode_name

from contracts.support import GATEWAY_URL, PARENT, REGISTRY_CHAIN
from support.ape_lock import APE_LOCK


@pytest.fixture(scope="session", autouse=True)
def compiled(project):
    # Ape's cache misses a change in an imported file, and any change under the temp directory.
    with APE_LOCK:
        project.load_contracts(use_cache=False)


def make_account_fixture(index):
    @pytest.fixture(scope="session")
    def fixture(accounts):
        return accounts[index]

    return fixture


owner = make_account_fixture(0)
alice = make_account_fixture(1)  # an auditor, and the publisher
bob = make_account_fixture(2)  # an auditor
gateway = make_account_fixture(3)
unauthorized_account = make_account_fixture(4)


@pytest.fixture(scope="session")
def deployment(project, owner, alice, bob, gateway):
    registry = owner.deploy(project.SkillRegistry, owner)
    registry.admitAuditor(alice, sender=owner)
    registry.admitAuditor(bob, sender=owner)
    parent = dns_encode_name(PARENT)
    registrar = owner.deploy(project.SkillSubnameRegistrar, owner, parent, REGISTRY_CHAIN, registry)
    registrar.setPublisher(alice, True, sender=owner)
    registrar.setGateway(GATEWAY_URL, gateway, sender=owner)
    return {"registry": registry, "registrar": registrar}


@pytest.fixture
def registry(deployment):
    return deployment["registry"]


@pytest.fixture
def registrar(deployment):
    return deployment["registrar"]


@pytest.fixture
def web3(chain):
    return chain.provider.web3
