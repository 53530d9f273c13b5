"""Runs a node: the followers and their jobs, each in a thread, and the API."""

import asyncio
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

lazy from eth_account.signers.local import LocalAccount

from skillauditor.chain.rpc import get_http_urls
from skillauditor.config import Config
from skillauditor.records import Log
from skillauditor.util.text import is_loopback_url
from skillauditor_indexer.db.schema import check_schema, register_logs
from skillauditor_indexer.follower import Follower
from skillauditor_indexer.jobs.scheduler import JobScheduler
from skillauditor_indexer.server import database
from skillauditor_indexer.server.logs import configure_json_logging
from skillauditor_indexer.server.runner import open_listener, run_server
lazy from skillauditor_indexer.app import create_app

_logger = logging.getLogger(__name__)

# Remote providers meter requests, so they are polled less often.
LOCAL_POLL_MS = 50
REMOTE_POLL_MS = 500
MAX_CONNECTIONS = 2_000


def run_node(
    config: Config, database_url: str, *, follow: bool = True, gateway: LocalAccount | None = None
) -> None:
    """Serve until interrupted. Without `follow`, never write to the database.

    Raise ConfigError if the address cannot be bound, and DatabaseError if the database is unusable.
    """
    configure_json_logging()
    with open_listener(config.node.listen, "node.listen") as listener:
        with database.open_transaction(database.create_database_engine(database_url)) as connection:
            if follow:
                database.migrate_schema(connection)
                register_logs(connection, config.logs)
            check_schema(connection, config.logs)
        with run_followers(config, database_url) if follow else nullcontext():
            # The lazy import runs here, after the followers have sent their first requests.
            app = create_app(config, database_url, gateway)
            _logger.info("serving", extra={"url": f"http://{config.node.listen}"})
            run_server(
                app,
                listener,
                max_connections=MAX_CONNECTIONS,
                shutdown_timeout_seconds=2,
                trust_proxy_headers=False,
            )


@contextmanager
def run_followers(config: Config, database_url: str) -> Iterator[None]:
    """Start a follower thread for each log, and run their jobs until the context exits."""
    engine = database.create_database_engine(database_url)
    jobs = JobScheduler(database.create_database_engine(database_url, pooled=True), config)
    followers = [
        Follower(engine, log, _get_poll_interval_ms(config, log) / 1000, jobs.fetch_reports_now)
        for log in config.logs
    ]
    for follower in followers:
        threading.Thread(target=asyncio.run, args=[follower.run()], daemon=True).start()
    jobs.start(followers)
    try:
        yield
    finally:
        jobs.stop()


def _get_poll_interval_ms(config: Config, log: Log) -> int:
    is_local = all(map(is_loopback_url, get_http_urls(log)))
    return config.node.poll_ms or (LOCAL_POLL_MS if is_local else REMOTE_POLL_MS)
