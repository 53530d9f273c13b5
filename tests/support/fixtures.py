"""Fixtures that run the real programs."""

import os
import secrets
import signal
import subprocess
import sys
from contextlib import closing
from typing import NamedTuple

import psycopg
import pytest
from hypothesis import settings

from skillauditor_cli.main import main
from skillauditor_deploy.kubo import Kubo
from skillauditor_deploy.postgres import Postgres
from support.ape_lock import APE_LOCK
from support.devnet import Devnet
from support.skills import write_skill
from support.snapshots import SharedDeployment

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def isolated_settings(tmp_path, monkeypatch):
    """Isolate each test from the user's settings and mirror."""
    for name in [name for name in os.environ if name.startswith("SKILLAUDITOR_")]:
        if not name.startswith("SKILLAUDITOR_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SKILLAUDITOR_HOME", str(tmp_path / "state"))
    monkeypatch.setenv(
        "SKILLAUDITOR_TRACEBACK", "1"
    )  # A crash must not look like an error message.
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))


@pytest.fixture
def cli(capsys):
    """Return a function that runs a command in this process."""

    def run(*arguments):
        capsys.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as exit_request:
            code = exit_request.code
        return CommandResult(code, *capsys.readouterr())

    return run


@pytest.fixture
def command():
    """Return a function that runs a command in a child process."""

    def run(*arguments, **options):
        command_line = [sys.executable, "-m", "skillauditor_cli", *map(str, arguments)]
        process = subprocess.run(
            command_line, capture_output=True, text=True, timeout=120, **options
        )
        return CommandResult(process.returncode, process.stdout, process.stderr)

    return run


@pytest.fixture
def ape_lock():
    """Keep a concurrent `ape test` from compiling while this test runs Ape."""
    with APE_LOCK:
        yield


@pytest.fixture
def skill(tmp_path):
    return write_skill(tmp_path / "tidy-table")


@pytest.fixture(scope="session")
def shared_deployment():
    with closing(SharedDeployment()) as shared:
        yield shared


@pytest.fixture
def devnet(shared_deployment, tmp_path, monkeypatch):
    """Revert both chains to their state after deployment, and write a new config file."""
    directory = tmp_path / "devnet"
    directory.mkdir()
    shared = shared_deployment
    shared.reset()
    devnet = Devnet(directory, shared.chain, shared.ens_chain, shared.deployment)
    monkeypatch.setenv("SKILLAUDITOR_CONFIG", str(devnet.config_path))
    return devnet


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        # This data never has to survive a power failure.
        (server.directory / "data/postgresql.auto.conf").write_text("fsync = off\n")
        os.kill(server.process.pid, signal.SIGHUP)
        yield server


@pytest.fixture
def database_factory(postgres):
    def create():
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(postgres.url, autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
        return f"{postgres.url.rpartition('/')[0]}/{name}"

    return create


@pytest.fixture
def database_url(database_factory):
    return database_factory()


@pytest.fixture
def node(devnet, database_url):
    with devnet.start_node(database_url) as running:
        yield running


@pytest.fixture(scope="session")
def kubo(tmp_path_factory):
    with Kubo(tmp_path_factory.mktemp("kubo")) as daemon:
        yield daemon
