"""The real `skillauditor node`, following a built chain into a database of its own."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.chain import EmitterChain
from benchmarks.context import BenchmarkContext
from benchmarks.indexers import BACKFILL_TIMEOUT_SECONDS, write_config
from benchmarks.process import build_environment
from skillauditor_deploy.local import loopback
from skillauditor_deploy.local.process import ManagedProcess
from skillauditor_deploy.postgres import Postgres


class RunningNode(NamedTuple):
    """A running node's URL and config file."""

    url: str
    config: Path
    """Names the chain and the node, for the node and for verifiers alike."""


@contextmanager
def run_synced_node(context: BenchmarkContext, chain: EmitterChain) -> Iterator[RunningNode]:
    """Start a node, and yield it once it has indexed every record of `chain`."""
    directory = context.create_directory("node")
    with Postgres(directory / "postgres") as postgres:
        port = loopback.find_free_port()
        config = write_config(directory, port, postgres.url, registry=chain.settings)
        running_node = RunningNode(f"http://{loopback.HOST}:{port}", config)
        command = [
            context.product.get_executable("skillauditor"),
            "node",
            "--config",
            running_node.config,
        ]
        size = chain.record_count
        with ManagedProcess(
            "the node", list(map(str, command)), env=build_environment(directory)
        ) as node:
            node.wait_until(lambda: _fetch_log_size(running_node) == size, BACKFILL_TIMEOUT_SECONDS)
            yield running_node


def _fetch_log_size(running_node: RunningNode) -> int:
    try:
        return int(json.loads(loopback.fetch_url(f"{running_node.url}/v1/log?limit=1"))["size"])
    except OSError:
        return 0
