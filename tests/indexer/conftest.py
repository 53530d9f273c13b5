"""Fixtures for a manually stepped follower, on chains that a module's tests share."""

import time
from contextlib import closing

import pytest

from support.follower import IndexDatabase, get_unproxied_logs, start_devnet
from support.forks import Miner
from support.proxy import Proxy


@pytest.fixture(scope="module")
def devnet_with_miners(tmp_path_factory):
    # Blocks are finalized at depth 8.
    with start_devnet(tmp_path_factory.mktemp("devnet"), "--slots-in-an-epoch", "4") as devnet:
        yield devnet, Miner(devnet.chain), Miner(devnet.ens_chain)


@pytest.fixture
def shared_devnet(devnet_with_miners):
    """Reset both chains and the settings to their state at deployment."""
    devnet, *miners = devnet_with_miners
    for miner in miners:
        miner.roll_back_blocks(len(miner.blocks))
        miner.time = max(miner.time, int(time.time()))
    devnet.settings |= {"node": {}, "reports": {"folder": "reports"}}
    devnet.configure(registry={"rpc_urls": [devnet.chain.url]})
    return devnet


@pytest.fixture
def miner(devnet_with_miners, shared_devnet):
    return devnet_with_miners[1]


@pytest.fixture
def ens_miner(devnet_with_miners, shared_devnet):
    return devnet_with_miners[2]


@pytest.fixture
def index(database_url):
    with closing(IndexDatabase(database_url)) as index_database:
        yield index_database


@pytest.fixture
def rpc(shared_devnet):
    with Proxy(shared_devnet.chain.url) as proxy:
        yield proxy


@pytest.fixture
def log(shared_devnet, rpc):
    """Return the registry's log, with `rpc` as its endpoint."""
    return get_unproxied_logs(shared_devnet)[0]._replace(rpc_urls=(rpc.url,))


@pytest.fixture
def assert_matches_clean_index(shared_devnet, index, database_factory):
    """Return a function that compares `index` with a new index and with the chain."""

    def assert_matches_clean_index():
        direct_log = get_unproxied_logs(shared_devnet)[0]
        with closing(IndexDatabase(database_factory())) as clean:
            clean.sync_logs(direct_log)
            assert index.dump_tables() == clean.dump_tables()
        index.assert_event_locations(shared_devnet.chain, direct_log)

    return assert_matches_clean_index
