"""Kills one of the soak's own servers, starts it again, and requires the nodes to recover."""

import os
import signal
import time
from random import Random

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from benchmarks.soak.clients import TIMEOUT_SECONDS, fetch_json
from benchmarks.soak.counters import SoakCounters
from skillauditor_deploy.errors import ProgramError
from skillauditor_deploy.local.process import ManagedProcess, Service
from skillauditor_deploy.stack import Stack


def kill_random_service(
    stack: Stack,
    api: ManagedProcess,
    url: str,
    agent: ManagedProcess,
    counters: SoakCounters,
    random: Random,
) -> None:
    """Kill and restart one service, and wait until both nodes have caught up."""
    victims: list[tuple[str, ManagedProcess, Service]] = [
        ("node", stack.node, stack.node),
        ("Postgres", stack.postgres.process, stack.postgres),
        ("long-lived verifier", agent, agent),
    ]
    for _, process, _ in victims:
        process.check_running()  # none may have died by itself
    name, process, service = random.choice(victims)
    os.kill(process.pid, signal.SIGKILL)
    counters.increment_counter(f"kills: {name}")
    time.sleep(random.uniform(0, 4))
    # Postgres will not start until the backends of the last one have noticed and gone.
    for attempt in Retrying(
        retry=retry_if_exception_type(ProgramError),
        stop=stop_after_delay(TIMEOUT_SECONDS),
        wait=wait_fixed(1),
        reraise=True,
    ):
        with attempt:
            service.stop()
            service.start()
    # Or the next kill could hide a node that was stuck after this one.
    now = time.time()
    stack.node.wait_until(lambda: _has_reached(stack.node_url, now), TIMEOUT_SECONDS)
    api.wait_until(lambda: _has_reached(url, now), TIMEOUT_SECONDS)


def _has_reached(url: str, timestamp: float) -> bool:
    time.sleep(0.2)
    try:
        return all(
            (log["time"] or 0) >= timestamp for log in fetch_json(f"{url}/v1/status")["logs"]
        )
    except OSError:
        return False
