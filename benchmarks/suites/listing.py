"""Lists, deep pages and searches over a large catalogue."""

import json
import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from statistics import quantiles
from urllib.parse import urlencode

from benchmarks import dataset
from benchmarks.chain import make_skill_hash
from benchmarks.context import BenchmarkContext, log_progress
from benchmarks.dataset import AUDITORS, WORDS
from benchmarks.indexers import write_config
from benchmarks.process import BenchmarkError, Command, build_environment
from benchmarks.table import Row
from skillauditor.decision import TRUST_LEVELS
from skillauditor.records import VERDICTS
from skillauditor_deploy.local import loopback
from skillauditor_deploy.local.process import ManagedProcess
from skillauditor_deploy.postgres import Postgres

ROUNDS = 300
LIMIT_SECONDS = 0.05

Query = dict[str, object]


def run_suite(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the p99 latency of each kind of list and search query."""
    skills = context.scale_size(1_000_000)
    with Postgres(context.create_directory("postgres")) as postgres:
        log_progress(f"loading {skills:,} skills")
        dataset.populate_database(postgres.url, skills)
        with _start_api(context, postgres.url) as connection:
            log_progress("timing lists and searches")
            samples = _measure_queries(connection, _build_query_generators(skills))
    for kind, durations in samples.items():
        p99 = quantiles(durations, n=100)[-1]
        yield Row(f"{kind}, {skills:,} skills, p99", p99, "limit", LIMIT_SECONDS, "s", "<=", 1)


def _build_query_generators(skills: int) -> dict[str, Callable[[], Query]]:
    """Return a function for each kind of query, which generates a new query on each call."""
    rng = random.Random(1)

    def choose_filters() -> Query:
        options = {
            "verdict": VERDICTS,
            "trust": TRUST_LEVELS,
            "auditor": [f"0x{auditor.hex()}" for auditor in AUDITORS],
        }
        keys = rng.sample(list(options), rng.randint(1, 2))
        return {key: rng.choice(options[key]) for key in keys}

    def choose_word() -> str:
        """Choose a word whose frequency rank is log-uniform."""
        return WORDS[int(len(WORDS) ** rng.random()) - 1]

    return {
        "List": dict,
        "List, filtered": choose_filters,
        "Deep page": lambda: rng.choice(
            [{"page": rng.randint(1, skills // 20)}, {"cursor": rng.randrange(100, skills)}]
        ),
        "Search, a common word": lambda: {"q": rng.choice(WORDS[:20])},
        "Search, a rare word": lambda: {"q": rng.choice(WORDS[5_000:])},
        "Search, any word": lambda: {"q": choose_word()},
        "Search, two words": lambda: {"q": f"{choose_word()} {choose_word()}"},
        "Search, a word's start": lambda: {"q": choose_word()[: rng.randint(3, 5)]},
        "Search, a hash's start": lambda: {"q": make_skill_hash(rng.randrange(skills)).hex()[:10]},
        "Search, filtered": lambda: {"q": choose_word(), **choose_filters()},
    }


@contextmanager
def _start_api(context: BenchmarkContext, database_url: str) -> Iterator[HTTPConnection]:
    directory, port = context.create_directory("api"), loopback.find_free_port()
    logs: dict[str, Query] = {
        log.name: {"chain_id": log.chain_id, "address": log.address.hex()} for log in dataset.LOGS
    }
    config = write_config(directory, port, database_url, **logs)
    command: Command = [context.product.get_executable("skillauditor"), "node", "--api-only"]
    with ManagedProcess(
        "the node", [*command, "--config", config], env=build_environment(directory)
    ) as node:
        node.wait_until(lambda: loopback.is_reachable(f"http://{loopback.HOST}:{port}/v1/skills"))
        with closing(HTTPConnection(loopback.HOST, port, timeout=30)) as connection:
            yield connection


def _measure_queries(
    connection: HTTPConnection, kinds: dict[str, Callable[[], Query]]
) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = {kind: [] for kind in kinds}
    matched_kinds = set()
    for _ in range(ROUNDS):
        for kind, query in kinds.items():
            path = f"/v1/skills?{urlencode(query())}"
            start = time.perf_counter()
            connection.request("GET", path)
            response = connection.getresponse()
            body = response.read()
            samples[kind].append(time.perf_counter() - start)
            if response.status != 200:
                raise BenchmarkError(f"{path} gave {response.status}: {body.decode()}")
            if json.loads(body)["skills"]:
                matched_kinds.add(kind)
    if empty := kinds.keys() - matched_kinds:
        raise BenchmarkError(f"'{min(empty)}' never found a skill")
    return samples
