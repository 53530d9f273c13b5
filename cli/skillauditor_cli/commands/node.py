"""Follow both contracts into Postgres, and serve the JSON API and the explorer.

With no node.database_url, it runs a private Postgres under SKILLAUDITOR_HOME.
"""

import argparse
import gc
from contextlib import suppress
from pathlib import Path

from skillauditor.config import load_config
from skillauditor.errors import ConfigError
from skillauditor_cli.options import add_config_option
from skillauditor_indexer.node import run_node
lazy from skillauditor_deploy.postgres import Postgres
lazy from skillauditor_signer.keys import load_key, reject_development_key


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    parser.add_argument(
        "--api-only",
        action="store_true",
        help="serve from a database that another node fills; a read-only role or a replica will do",
    )
    add_config_option(parser)


def run(args: argparse.Namespace) -> int:
    """Run the node until interrupted, and return the exit code."""
    with suppress(KeyboardInterrupt):  # Ctrl-C is the normal way to stop.
        _serve_node(args)
    return 0


def _serve_node(args: argparse.Namespace) -> None:
    config = load_config(args.config)
    gc.set_threshold(5_000)  # A higher threshold speeds up backfill, but lengthens request pauses.
    gateway = None
    if config.node.gateway_key and config.names:
        gateway = load_key(config.node.gateway_key)
        reject_development_key(gateway.address, config.names.chain_id)
    if config.node.database_url:
        run_node(config, config.node.database_url, follow=not args.api_only, gateway=gateway)
    elif args.api_only:
        raise ConfigError("--api-only needs node.database_url")
    else:
        with Postgres(Path(config.state_directory, "postgres")) as postgres:
            run_node(config, postgres.url, gateway=gateway)
