"""The node beside Envio and Ponder: backfill, the delay at the tip, and look-ups."""

import random
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import rpc_proxy
from benchmarks.chain import EmitterChain, make_skill_hash
from benchmarks.context import BenchmarkContext, SuiteSkippedError, log_progress
from benchmarks.indexers import POLL_MS, ChainSource, Envio, Indexer, Ponder, SkillAuditorIndexer
from benchmarks.process import BenchmarkError, Command, ResourceUsage, capture_output
from benchmarks.report_fixtures import insert_reports
from benchmarks.table import Row
from skillauditor_deploy.postgres import Postgres

EVENT_COUNT = 100_000
EVENTS_PER_BLOCK = 100
# Blocks in one of Envio's requests. Its default would take the whole chain in one reply.
DENSE_BLOCK_RANGE = 100
SPARSE_GAP = 1_000
BACKFILL_ROUNDS = 3
LATENCY_SAMPLE_COUNT = 30
LOAD_SECONDS = 3


def run_suite(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the node's results beside Envio's and Ponder's."""
    if not shutil.which("wrk"):
        raise SuiteSkippedError("wrk is not installed")
    with Postgres(context.create_directory("postgres")) as postgres:
        for measure in (measure_backfill, measure_sparse_backfill, measure_api):
            yield from measure(context, postgres)


def measure_backfill(context: BenchmarkContext, postgres: Postgres) -> Iterator[Row]:
    """Yield the speed and peak memory of a backfill of dense blocks."""
    # A tenth of these sizes would time little but start-up.
    large_count = 1_000_000 if context.is_full_size else 200_000
    with EmitterChain() as chain, EmitterChain() as longer:
        log_progress(f"building logs of {EVENT_COUNT:,} and {large_count:,} stamps")
        chain.generate_stamps(EVENT_COUNT // EVENTS_PER_BLOCK, EVENTS_PER_BLOCK)
        longer.generate_stamps(large_count // EVENTS_PER_BLOCK, EVENTS_PER_BLOCK)
        source = ChainSource(chain, chain.url, DENSE_BLOCK_RANGE)
        runs: dict[str, tuple[type[Indexer], ChainSource]] = {
            "ours": (SkillAuditorIndexer, source),
            "long": (SkillAuditorIndexer, ChainSource(longer, longer.url)),
            "Envio": (Envio, source),
        }
        if context.is_full_size:
            runs["Envio, untuned"] = (Envio, ChainSource(chain, chain.url))
        costs = _measure_backfills(context, postgres, runs)
    node, long = costs.pop("ours"), costs.pop("long")
    workload, speed = f"Backfill, {EVENT_COUNT:,} events", EVENT_COUNT / node.seconds
    for peer, cost in costs.items():
        yield Row(workload, speed, peer, EVENT_COUNT / cost.seconds, "events/s", ">=", 3)
    yield Row(f"{workload}, peak memory", node.megabytes, "limit", 200, "MB", "<=", 1)
    workload, baseline_name = f"Backfill, {large_count:,} events", f"{EVENT_COUNT:,} events"
    yield Row(
        workload,
        long.seconds,
        baseline_name,
        node.seconds,
        "s",
        "<=",
        1.1 * large_count / EVENT_COUNT,
    )
    yield Row(
        f"{workload}, peak memory", long.megabytes, baseline_name, node.megabytes, "MB", "<=", 1.25
    )


def measure_sparse_backfill(context: BenchmarkContext, postgres: Postgres) -> Iterator[Row]:
    """Yield the backfill speed on a sparse chain, behind a range limit."""
    blocks = 1_000_000 if context.is_full_size else 500_000
    with EmitterChain(keep_history=False) as chain, rpc_proxy.start_limited_proxy(chain.url) as url:
        log_progress(f"building a chain of {blocks:,} blocks")
        chain.generate_stamps(blocks // SPARSE_GAP, 1, SPARSE_GAP - 1)
        chain.generate_stamps(1, 1)  # Without a record at the tip, our node could stop early.
        source = ChainSource(chain, url, rpc_proxy.MAX_BLOCK_RANGE)
        costs = _measure_backfills(
            context, postgres, {"ours": (SkillAuditorIndexer, source), "envio": (Envio, source)}
        )
    node, envio = (blocks / cost.seconds for cost in costs.values())
    yield Row(f"Sparse chain, {blocks:,} blocks", node, "Envio", envio, "blocks/s", ">=", 2)


def measure_api(context: BenchmarkContext, postgres: Postgres) -> Iterator[Row]:
    """Yield the latency of a new stamp, and the look-up rates."""
    skills = context.scale_size(EVENT_COUNT)
    with EmitterChain() as chain, ExitStack() as stack:
        log_progress(f"indexing {skills:,} stamps three times")
        chain.generate_stamps(skills // EVENTS_PER_BLOCK, EVENTS_PER_BLOCK)
        source = ChainSource(chain, chain.url, DENSE_BLOCK_RANGE)
        ponder = stack.enter_context(Ponder.run_until_synced(context, postgres, source))
        node = stack.enter_context(SkillAuditorIndexer.run_until_synced(context, postgres, source))
        with Envio.run_until_synced(context, postgres, source) as envio:
            log_progress("timing new stamps")
            delays = _measure_delays(chain, [node, envio, ponder])
        log_progress("timing look-ups")
        rates = _measure_request_rates(context, skills, [node, ponder])
        insert_reports(node.database_url, skills)
        if not node.fetch_skill(make_skill_hash(0))["latestAudit"]["findings"]:
            raise BenchmarkError("a look-up did not read its report")
        report_rates = _measure_request_rates(context, skills, [node, ponder])
        _check_revocations(chain, node, skills)
    peers = ", ".join(f"{peer.name} {delays[peer] * 1e3:.0f} ms" for peer in (envio, ponder))
    yield Row(f"Mined to visible ({peers})", delays[node], "limit", 0.15, "s", "<=", 1)
    yield Row(f"Look-ups, {skills:,} skills", rates[node], "Ponder", rates[ponder], "/s", ">=", 2)
    workload = "Look-ups that also read a report"
    yield Row(
        workload, report_rates[node], "Ponder, with none", report_rates[ponder], "/s", ">=", 1
    )


def _measure_backfills(
    context: BenchmarkContext,
    postgres: Postgres,
    runs: Mapping[str, tuple[type[Indexer], ChainSource]],
) -> dict[str, ResourceUsage]:
    """Return each indexer's median time and highest peak memory, over alternating runs."""
    log_progress("timing backfills")
    costs: dict[str, list[ResourceUsage]] = {name: [] for name in runs}
    for _ in range(BACKFILL_ROUNDS):
        for name, (program, source) in runs.items():
            with program.run_until_synced(context, postgres, source) as indexer:
                costs[name].append(indexer.backfill_usage)
    return {
        name: ResourceUsage(
            median(usage.seconds for usage in measurements),
            max(usage.megabytes for usage in measurements),
        )
        for name, measurements in costs.items()
    }


def _measure_delays(chain: EmitterChain, indexers: list[Indexer]) -> dict[Indexer, float]:
    """Return each indexer's median time from sending a stamp until the stamp is visible."""
    samples: dict[Indexer, list[float]] = {indexer: [] for indexer in indexers}
    for _ in range(LATENCY_SAMPLE_COUNT):
        for indexer in indexers:
            skill, seq = random.randbytes(32), chain.record_count
            time.sleep(random.uniform(1, 3) * POLL_MS / 1000)  # at any moment between two polls
            start = time.perf_counter()
            chain.stamp_skills([skill])
            _wait_until(partial(indexer.is_stamp_visible, skill, seq))
            samples[indexer].append(time.perf_counter() - start)
    return {indexer: median(measurements) for indexer, measurements in samples.items()}


def _measure_request_rates(
    context: BenchmarkContext, skills: int, indexers: list[Indexer]
) -> dict[Indexer, float]:
    """Return each indexer's median requests per second, after one warm-up round."""
    hashes = context.create_directory("load") / "hashes"
    hashes.write_text("".join(f"0x{make_skill_hash(n).hex()}\n" for n in range(skills)))
    script = Path(__file__).parents[1] / "lookups.lua"
    wrk: Command = ["wrk", "-t1", "-c32", f"-d{LOAD_SECONDS}s", "--timeout", "30s", "-s", script]
    samples: dict[Indexer, list[float]] = {indexer: [] for indexer in indexers}
    for indexer in indexers:
        indexer.analyze_tables()
    for round_index in range(8 if context.is_full_size else 4):
        for indexer in indexers:
            output = capture_output([*wrk, indexer.url, "--", hashes, str(round_index)])
            if "Non-2xx" in output or "Socket errors" in output:
                raise BenchmarkError(f"{indexer.name} failed under load: {output}")
            samples[indexer].append(float(re.findall(r"Requests/sec:\s*(\S+)", output)[0]))
    return {indexer: median(measurements[1:]) for indexer, measurements in samples.items()}


def _check_revocations(chain: EmitterChain, node: Indexer, skills: int) -> None:
    """Check that the first response after a committed revocation reports it."""
    for skill in map(make_skill_hash, random.sample(range(skills), 20)):
        before, seq = node.fetch_skill(skill)["status"], chain.record_count
        chain.revoke_skill(skill)
        _wait_until(partial(node.has_record, seq))
        if (before, after := node.fetch_skill(skill)["status"]) != ("verified", "revoked"):
            raise BenchmarkError(
                f"a skill was {before} before its revocation, and {after} after it"
            )


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        if time.monotonic() > deadline:
            raise BenchmarkError("a new record did not arrive in 30 s")
        time.sleep(0.003)
