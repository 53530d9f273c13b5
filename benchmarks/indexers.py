"""Our node, Envio and Ponder, each indexing a built chain into a new database."""

import json
import re
import secrets
import shutil
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import psycopg
import tomli_w

from benchmarks import environments
from benchmarks.chain import EmitterChain
from benchmarks.context import BenchmarkContext
from benchmarks.process import (
    BenchmarkError,
    Command,
    ResourceUsage,
    build_environment,
    capture_output,
)
from skillauditor.util.atomic_write import write_file
from skillauditor_deploy.local import loopback
from skillauditor_deploy.local.process import ManagedProcess
from skillauditor_deploy.postgres import Postgres

BACKFILL_TIMEOUT_SECONDS = 1800
POLL_MS = 50  # our node's default on loopback; the peers' own is 1000


@dataclass
class ChainSource:
    """A chain, and the RPC URL through which an indexer reads it."""

    chain: EmitterChain
    url: str
    max_block_range: int = 10_000
    """The widest range of blocks that Envio asks for; this is its default. Ours is never told."""


class Indexer:
    """One run of one program, from an empty database."""

    name: ClassVar[str]
    tables: ClassVar[tuple[str, str]] = ("history", "state")
    _has_record: ClassVar[str] = "SELECT 1 FROM history WHERE id = %s::text"
    _stop_signal: ClassVar[signal.Signals] = signal.SIGKILL
    _db: psycopg.Connection[Any]
    backfill_usage: ResourceUsage
    """From the start of the process until it held every stamp."""

    def __init__(self, context: BenchmarkContext, database_url: str, source: ChainSource) -> None:
        self.port = loopback.find_free_port()
        self.url = f"http://{loopback.HOST}:{self.port}"
        self._context = context
        self.database_url = database_url
        self._source = source
        self._directory = context.create_directory(self.name)

    @classmethod
    @contextmanager
    def run_until_synced(
        cls, context: BenchmarkContext, postgres: Postgres, source: ChainSource
    ) -> Iterator[Indexer]:
        """Start the indexer, and yield it once it has indexed every stamp."""
        with (
            create_temporary_database(postgres) as url,
            psycopg.connect(url, autocommit=True) as db,
        ):
            self, size = cls(context, url, source), source.chain.record_count
            self._db = db
            command, variables = self._prepare_command()
            env = build_environment(self._directory, **variables)
            start = time.perf_counter()
            with ManagedProcess(
                cls.name, command, env=env, cwd=self._directory, stop_signal=cls._stop_signal
            ) as process:
                process.wait_until(
                    lambda: self.has_record(size - 1) and self._is_ready(), BACKFILL_TIMEOUT_SECONDS
                )
                self.backfill_usage = ResourceUsage(
                    time.perf_counter() - start, _read_peak_megabytes(process.pid)
                )
                for table in cls.tables:
                    row_count = db.execute(f"SELECT count(*) FROM {table}").fetchall()[0][0]
                    if row_count < source.chain.generated_stamp_count:
                        raise BenchmarkError(f"{cls.name} has only {row_count:,} rows in {table}")
                yield self

    def analyze_tables(self) -> None:
        """Update the planner's statistics, so that no timed query waits for autovacuum."""
        self._db.execute(f"ANALYZE {', '.join(self.tables)}")

    def has_record(self, seq: int) -> bool:
        """Return whether record `seq` is committed."""
        with suppress(psycopg.errors.UndefinedTable):
            return self._db.execute(self._has_record, [seq], prepare=False).fetchone() is not None
        return False

    def is_stamp_visible(self, skill: bytes, seq: int) -> bool:
        """Return whether a user can see the first stamp of `skill`, which is record `seq`."""
        return loopback.is_reachable(f"{self.url}/v1/skills/0x{skill.hex()}")

    def fetch_skill(self, skill: bytes) -> Any:
        """Return the API's JSON for `skill`."""
        return json.loads(loopback.fetch_url(f"{self.url}/v1/skills/0x{skill.hex()}"))

    def _prepare_command(self) -> tuple[Command, Mapping[str, str]]:
        """Do the untimed set-up, and return the command and its environment variables."""
        raise NotImplementedError

    def _is_ready(self) -> bool:
        return True

    def _copy_npm_project(self) -> Path:
        """Copy the peer's project into the working directory, and return its `node_modules`."""
        name = self.name.lower()
        shutil.copytree(environments.PEERS_DIRECTORY / name, self._directory, dirs_exist_ok=True)
        modules = self._directory / "node_modules"
        modules.symlink_to(environments.install_npm_peer(name))
        return modules


class SkillAuditorIndexer(Indexer):
    """The `skillauditor node` command."""

    name = "SkillAuditor"
    tables = ("records", "skills")
    _has_record = "SELECT 1 FROM checkpoints WHERE log = 'registry' AND size > %s"

    def _prepare_command(self) -> tuple[Command, Mapping[str, str]]:
        registry = self._source.chain.settings | {"rpc_urls": [self._source.url]}
        config = write_config(self._directory, self.port, self.database_url, registry=registry)
        return [
            self._context.product.get_executable("skillauditor"),
            "node",
            "--config",
            config,
        ], {}

    def _is_ready(self) -> bool:
        return loopback.is_reachable(f"{self.url}/v1/status")


class Envio(Indexer):
    """Envio's indexer, without Hasura."""

    name = "Envio"

    def is_stamp_visible(self, skill: bytes, seq: int) -> bool:
        """Return whether record `seq` is in the table that Hasura would serve."""
        return self.has_record(seq)  # its API is Hasura, which reads these tables

    def _prepare_command(self) -> tuple[Command, Mapping[str, str]]:
        source, database = self._source, psycopg.conninfo.conninfo_to_dict(self.database_url)
        settings = {
            **{f"PG_{key.upper()}": database[key] for key in ("host", "port", "user", "password")},
            "PG_DATABASE": database["dbname"],
            "HASURA": "false",
            "TUI": "false",
            "INDEXER_PORT": self.port,
            "CHAIN_ID": source.chain.chain_id,
            "ADDRESS": source.chain.address,
            "RPC_URL": source.url,
            "POLL_MS": POLL_MS,
            "SPAN": source.max_block_range,
        }
        variables = {f"ENVIO_{key}": str(value) for key, value in settings.items()}
        program = self._copy_npm_project() / "envio" / "bin.mjs"
        envio: Command = [
            environments.install_nodejs() / "node",
            "--import",
            "./loopback.js",
            program,
        ]
        capture_output(
            [*envio, "codegen"],
            build_environment(self._directory, **variables),
            cwd=self._directory,
        )
        return [*envio, "start"], variables


class Ponder(Indexer):
    """Locked to Hono 4: with Hono 5, Ponder 0.18 fails on every HTTP request."""

    name = "Ponder"

    def _prepare_command(self) -> tuple[Command, Mapping[str, str]]:
        program = self._copy_npm_project() / ".bin" / "ponder"
        options = ["--schema", "public", "--hostname", loopback.HOST, "--port", str(self.port)]
        return [environments.install_nodejs() / "node", program, "start", *options], {
            "PONDER_TELEMETRY_DISABLED": "true",
            "PONDER_LOG_LEVEL": "warn",
            "DATABASE_URL": self.database_url,
            "CHAIN_ID": str(self._source.chain.chain_id),
            "ADDRESS": self._source.chain.address,
            "RPC_URL": self._source.url,
            "POLL_MS": "100",  # the least that it allows
        }

    def _is_ready(self) -> bool:
        return loopback.is_reachable(f"{self.url}/ready")


@contextmanager
def create_temporary_database(postgres: Postgres) -> Iterator[str]:
    """Yield the URL of a new database, and drop the database afterwards."""
    name = f"bench_{secrets.token_hex(4)}"
    with psycopg.connect(postgres.url, autocommit=True) as db:
        db.execute(f"CREATE DATABASE {name}")
        yield f"{postgres.url.rpartition('/')[0]}/{name}"
        db.execute(f"DROP DATABASE {name}")


def write_config(directory: Path, port: int, database_url: str, **logs: Mapping[str, Any]) -> Path:
    """Write a config file for a node and its verifiers, and return the path."""
    listen, path = f"{loopback.HOST}:{port}", directory / "skillauditor.toml"
    node = {"url": f"http://{listen}", "listen": listen, "database_url": database_url}
    settings = {**logs, "node": node, "reports": {"folder": "reports"}}
    write_file(path, tomli_w.dumps(settings).encode(), 0o600)
    return path


def _read_peak_megabytes(pid: int) -> float:
    kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
    return int(kilobytes) * 1024 / 1e6
