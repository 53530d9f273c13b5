"""Soaks the local stack, on Linux. Exit 0: nothing lost, wrong or growing, 1: a violation.

The seed fixes each actor's choices; how they interleave is left to the scheduler.
"""

import argparse
import shutil
import sys
import time
import tomllib
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random
from tempfile import mkdtemp
from threading import Event, Thread

import tomli_w

from benchmarks.context import log_progress
from benchmarks.soak import clients, final_check
from benchmarks.soak.chains import ChainWorkload
from benchmarks.soak.counters import SoakCounters
from benchmarks.soak.endpoints import FaultyEndpoints
from benchmarks.soak.fault_injection import kill_random_service
from benchmarks.soak.memory import MemoryMonitor
from skillauditor.sources.sync import sync_mirror
from skillauditor_deploy.local import loopback
from skillauditor_deploy.local.process import ManagedProcess
from skillauditor_deploy.stack import Stack

HOME_NAMES = ["steady", "shared", "default", "frequent"]
FAULT_SECONDS = 25
# A zero in any of these counters means that the run did not test that case.
REQUIRED_COUNTERS = (
    "answers: API",
    "answers: the steady verifier",
    "answers that said verified",
    "answers after a failed refresh",
)


def create_api_process(stack: Stack) -> tuple[ManagedProcess, str]:
    """Return an unstarted `node --api-only` process for `stack`, and its URL."""
    listen = f"{loopback.HOST}:{loopback.find_free_port()}"
    settings = tomllib.loads(stack.config.read_text())
    settings["node"]["listen"] = listen
    config = stack.config.with_name("api.toml")
    config.write_text(tomli_w.dumps(settings))
    command = [*clients.COMMAND, "node", "--api-only", "--config", str(config)]
    log, env = stack.directory.log_directory / "api.log", clients.build_environment(stack, "own")
    return ManagedProcess("the API process", command, log_path=log, env=env), f"http://{listen}"


def start_periodic_thread(
    action: Callable[[], None], interval: float, stop_event: Event, counters: SoakCounters
) -> Thread:
    """Start a thread that calls `action` every `interval` seconds until `stop_event` is set."""

    def run_periodically() -> None:
        try:
            while not stop_event.wait(interval):
                action()
        except Exception:
            counters.record_violation(traceback.format_exc())
            stop_event.set()

    thread = Thread(target=run_periodically, daemon=True)
    thread.start()
    return thread


def run_soak_test(stack: Stack, seconds: float, seed: int, counters: SoakCounters) -> None:
    """Run all actors for `seconds`, and then check the final state."""

    def create_rng(actor: str) -> Random:
        return Random(f"{seed} {actor}")

    chains = ChainWorkload(stack, counters, create_rng("chains"))
    api, url = create_api_process(stack)
    urls, lifetime_arguments = [url, stack.node_url], (str(seed), str(seconds + 600))
    endpoints = FaultyEndpoints(stack.chain.url, counters, create_rng("endpoints"))
    direct = clients.AgentOptions(max_age=6)
    faulty = clients.AgentOptions(rpc_urls=tuple(endpoints.urls))
    # Its limit allows for one back-off, after a timeout that the load on the machine caused.
    frequent = faulty._replace(fresh_seconds=10, max_delay=90)
    agents = [
        clients.VerifierProcess(name, stack, home, options, chains.skills_file, *lifetime_arguments)
        for name, home, options in (
            ("the steady verifier", "steady", direct),
            ("the killed verifier", "shared", direct),
            ("the default verifier on faulty endpoints", "default", faulty),
            ("the frequent verifier on faulty endpoints", "frequent", frequent),
        )
    ]
    steady, killed_agent = agents[:2]
    monitors = [MemoryMonitor(api), MemoryMonitor(steady)]

    def collect_samples() -> None:
        for monitor in monitors:
            monitor.record_sample()
        for agent in agents:
            agent.collect_results(chains, counters)

    with api:
        api.wait_until(lambda: loopback.is_reachable(f"{url}/healthz"))
        for home in HOME_NAMES:
            sync_mirror(clients.load_client_config(stack, home))
        with endpoints, ExitStack() as threads:
            for agent in agents:
                threads.enter_context(agent)
            stop_event = Event()
            for action, interval in (
                (partial(clients.call_api, url, chains, counters, create_rng("api")), 0.04),
                (
                    partial(clients.call_api, stack.node_url, chains, counters, create_rng("node")),
                    0.1,
                ),
                (partial(clients.run_command, stack, chains, counters, create_rng("commands")), 3),
                (collect_samples, 1),
                (endpoints.change_fault, FAULT_SECONDS),
            ):
                threads.callback(start_periodic_thread(action, interval, stop_event, counters).join)
            kills = partial(
                kill_random_service, stack, api, url, killed_agent, counters, create_rng("kills")
            )
            killer = start_periodic_thread(kills, 12, stop_event, counters)
            threads.callback(killer.join)
            threads.callback(stop_event.set)
            deadline = time.monotonic() + seconds
            while not stop_event.wait(1) and time.monotonic() < deadline:
                chains.run_random_action()
            stop_event.set()
            while killer.is_alive():  # a recovery is judged by new blocks
                chains.advance_chains()
                killer.join(1)
        for agent in agents:
            agent.collect_results(chains, counters)
        chains.advance_chains()
        for monitor in monitors:
            print(monitor.check_growth(counters))
        final_check.check_consistency(stack, chains, urls, HOME_NAMES, counters)
        stack.check_running()
    for name in REQUIRED_COUNTERS:
        if not counters.counts[name]:
            counters.record_violation(f"there were no {name}")


def main() -> int:
    """Run the soak test, print its counters, and return the exit code."""
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="default: 20")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    args = parser.parse_args()
    if not 0 < args.minutes <= 24 * 60:
        parser.error("--minutes must be above 0, and at most a day")
    directory, counters = Path(mkdtemp(prefix="skillauditor-soak-")), SoakCounters()
    log_progress(f"soaking for {args.minutes:g} minutes in {directory}")
    try:
        with Stack(directory) as stack:
            run_soak_test(stack, args.minutes * 60, args.seed, counters)
    except Exception:
        counters.record_violation(traceback.format_exc())
    for name, count in sorted(counters.counts.items()):
        print(f"{count:>9,} {name}")
    print(f"{counters.violation_count:>9,} violations")
    if counters.violation_count:
        log_progress(f"the logs are kept in {directory}")
        return 1
    shutil.rmtree(directory)
    return 0


if __name__ == "__main__":
    sys.exit(main())
