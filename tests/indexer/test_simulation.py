"""SKILLAUDITOR_TEST_SEEDS=200 runs that many seeds."""

import os
from contextlib import closing

import pytest

from skillauditor_deploy.postgres import Postgres
from support.follower import IndexDatabase, start_devnet
from support.simulation import FINALITY_DEPTH, Simulation

SEEDS = int(os.environ.get("SKILLAUDITOR_TEST_SEEDS", 3))


@pytest.fixture(scope="module")
def simulation_with_clean_index(tmp_path_factory):
    """Shared by every seed. Its Postgres is its own, because seeds restart it."""
    epoch = ("--slots-in-an-epoch", str(FINALITY_DEPTH // 2))
    with (
        start_devnet(tmp_path_factory.mktemp("devnet"), *epoch) as devnet,
        Postgres(tmp_path_factory.mktemp("postgres")) as postgres,
    ):
        index = IndexDatabase(postgres.url)
        index.execute_sql("CREATE DATABASE clean")
        clean = IndexDatabase(f"{postgres.url.rpartition('/')[0]}/clean")
        with closing(index), closing(clean), Simulation(devnet, postgres, index) as simulation:
            yield simulation, clean


@pytest.mark.parametrize("seed", range(SEEDS))
def test_node_tables_equal_clean_index_after_random_faults(simulation_with_clean_index, seed):
    simulation, clean = simulation_with_clean_index
    simulation.run(seed)
    clean.close()  # Postgres has restarted
    clean.clear_tables()
    clean.sync_logs(*simulation.logs)
    assert simulation.index.dump_tables() == clean.dump_tables()
    simulation.assert_matches_contracts()
    for log in simulation.devnet.directory.glob("node-*.log"):
        log_text = log.read_text()
        log.write_text("")
        assert "Traceback" not in log_text, log_text[log_text.index("Traceback") :][:9000]
