"""Fixtures for tests that put a proxy in front of the registry."""

from contextlib import ExitStack

import pytest

from support.mirrors import HOUR, stamp_random_hash, start_registry_proxy, sync_as_of


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def rpc(devnet, stack):
    return start_registry_proxy(devnet, stack)


@pytest.fixture
def skills(devnet, rpc):
    """Two skill hashes that an old mirror approves. The second has since been revoked."""
    safe, revoked = stamp_random_hash(devnet), stamp_random_hash(devnet)
    sync_as_of(devnet, rpc, HOUR)
    devnet.revoke_skill(revoked, "malicious")
    return safe, revoked
