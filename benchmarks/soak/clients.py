"""The soak test's clients: API callers, long-lived verifiers and short-lived commands."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from random import Random
from typing import Any, NamedTuple
from urllib.error import HTTPError

from benchmarks.soak.chains import ChainWorkload, choose_skill
from benchmarks.soak.counters import SoakCounters
from benchmarks.soak.oracle import MAX_DELAY_SECONDS
from skillauditor import load_config
from skillauditor.config import Config
from skillauditor.mirror.circuit_breaker import FRESH_SECONDS
from skillauditor.mirror.database import get_mirror_path
from skillauditor_deploy.local import loopback
from skillauditor_deploy.local.process import ManagedProcess
from skillauditor_deploy.stack import Stack

COMMAND = (sys.executable, "-P", "-m", "skillauditor_cli")
TIMEOUT_SECONDS = 60


def build_environment(stack: Stack, home: str) -> dict[str, str]:
    """Return the environment of a client whose state directory is named `home`."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SKILLAUDITOR_")}
    state_directory = str(stack.directory.path / home)
    environment["SKILLAUDITOR_TRACEBACK"] = "1"  # which tells a crash from an expected error
    return environment | {
        "SKILLAUDITOR_CONFIG": str(stack.config),
        "SKILLAUDITOR_HOME": state_directory,
    }


def load_client_config(stack: Stack, home: str) -> Config:
    """Return the config of a client whose state directory is named `home`."""
    return load_config(stack.config, {})._replace(home=str(stack.directory.path / home))


def fetch_json(url: str, body: object = None) -> Any:
    """GET `url`, or POST `body` to it, and return the decoded response."""
    return json.loads(
        loopback.fetch_url(url, json.dumps(body).encode() if body else None, TIMEOUT_SECONDS)
    )


def call_api(url: str, chains: ChainWorkload, counters: SoakCounters, random: Random) -> None:
    """Send one random request to the node at `url`, and record the response."""
    skill, roll = choose_skill(chains.skills, random), random.random()
    try:
        if roll < 0.6:
            chains.oracle.record_response(
                "API", fetch_json(f"{url}/v1/verify", {"skillHash": skill})
            )
        elif roll < 0.85:
            chains.oracle.record_response("API", fetch_json(f"{url}/v1/skills/{skill}"))
        elif roll < 0.95:
            page = fetch_json(f"{url}/v1/skills?limit=10{random.choice(('', '&q=notes'))}")
            for row in page["skills"]:
                chains.oracle.record_response("API listing", row | {"asOf": page["asOf"]})
        else:
            route = random.choice(("/", "/metrics", "/v1/auditors", "/v1/log"))
            loopback.fetch_url(url + route, timeout=TIMEOUT_SECONDS)
    except HTTPError as error:
        counters.increment_counter(f"requests: {error.code}")
        if error.code not in (404, 503):  # a skill that a fork undid; no database
            counters.record_violation(f"{error.url} gave {error.code}")
    except TimeoutError:
        counters.record_violation(f"{url} hung")
    except OSError:
        counters.increment_counter("requests: no connection")
    else:
        counters.increment_counter("requests: 200")


class AgentOptions(NamedTuple):
    """How a long-lived verifier differs from the default."""

    max_age: int | None = None
    fresh_seconds: int = FRESH_SECONDS
    max_delay: int = MAX_DELAY_SECONDS
    """Approving a skill for longer than this after its revocation is a violation."""
    rpc_urls: tuple[str, ...] = ()
    """Endpoints to use in place of the chain's own, and of the node."""


class VerifierProcess(ManagedProcess):
    """A long-lived verifier that logs each result."""

    def __init__(
        self, name: str, stack: Stack, home: str, options: AgentOptions, *arguments: str | Path
    ) -> None:
        self._log_path, self._offset = stack.directory.log_directory / f"{home}-verifier.log", 0
        command = [sys.executable, "-P", Path(__file__).with_name("agent.py"), *arguments]
        command.append(json.dumps(options._asdict()))
        env = build_environment(stack, home)
        if options.rpc_urls:
            env |= {"SKILLAUDITOR_RPC_URL": ",".join(options.rpc_urls), "SKILLAUDITOR_NODE_URL": ""}
        super().__init__(name, command, log_path=self._log_path, env=env)

    def collect_results(self, chains: ChainWorkload, counters: SoakCounters) -> None:
        """Pass the newly logged results to the oracle."""
        with self._log_path.open("rb") as file:
            file.seek(self._offset)
            lines = file.read().split(b"\n")[:-1]
        for line in lines:
            self._offset += len(line) + 1
            try:
                result = json.loads(line)
            except ValueError:
                if line.startswith(b"{"):
                    counters.increment_counter("answers that a kill cut short")
                elif line:
                    counters.record_violation(f"{self.name} said {line[:200]!r}")
                continue
            if "error" in result:
                counters.increment_counter(f"verifier errors: {result['error'][:70]}")
            else:
                chains.oracle.record_response(self.name, result)


def run_command(
    stack: Stack, chains: ChainWorkload, counters: SoakCounters, random: Random
) -> None:
    """Run `sync` or `verify` on the shared mirror, and sometimes kill the process."""
    check = ("verify", "--json", "--hash", choose_skill(chains.skills, random))
    checks = ((*check, "--offline"), (*check, "--live"), (*check, "--max-age", "5s"))
    arguments = random.choices((("sync",), ("sync", "--reset"), *checks), (5, 1, 2, 2, 2))[0]
    name, mirror = arguments[0], get_mirror_path(load_client_config(stack, "shared"))
    with subprocess.Popen(
        [*COMMAND, *arguments],
        env=build_environment(stack, "shared"),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            if random.random() < 0.4:
                _kill_during_write(process, mirror, random)
            output, error_output = process.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            process.kill()
    if process.returncode < 0:
        counters.increment_counter(f"kills: {name}")
    elif "Traceback" in error_output:
        counters.record_violation(f"{name} crashed: {error_output[-600:]}")
    elif process.returncode == 2:
        counters.increment_counter(f"{name} could not run: {error_output.strip()[:70]}")
    elif name == "sync":
        counters.increment_counter("syncs")
    else:
        result = json.loads(output)
        chains.oracle.record_response(
            "verify command", result | {"usesPointQueries": "--live" in arguments}
        )
        if result["verified"] != (process.returncode == 0):
            counters.record_violation(f"verify exited {process.returncode} with {output}")


def _kill_during_write(process: subprocess.Popen[str], mirror: str, random: Random) -> None:
    """Kill `process` when it writes to the mirror. A random time would mostly hit imports."""
    deadline = time.monotonic() + random.uniform(0.05, 2)
    while process.poll() is None and time.monotonic() < deadline:
        if os.path.exists(f"{mirror}-journal") or os.path.exists(f"{mirror}.new"):
            time.sleep(random.choice((0, random.uniform(0, 0.03))))
            break
        time.sleep(0.001)
    process.kill()
