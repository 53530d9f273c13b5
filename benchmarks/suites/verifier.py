"""One check, as a process and as a call; how it and a first sync scale with the log."""

import json
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import environments
from benchmarks.chain import EmitterChain
from benchmarks.context import BenchmarkContext, log_progress
from benchmarks.node_process import run_synced_node
from benchmarks.process import (
    Command,
    ResourceUsage,
    build_environment,
    capture_output,
    measure_resource_usage,
    run_without_capture,
)
from benchmarks.table import Row
from benchmarks.timing import measure_interleaved
from skillauditor import read_skill

SKILL_COUNT = 600
FILE_BYTES = 4_900
FILES = (
    *("SKILL.md", "LICENSE.txt", "forms.md", "reference.md"),
    *(f"scripts/step_{n}.py" for n in range(8)),
)
EVENTS_PER_BLOCK = 1_000
SYNC_ROUNDS = 5
PEER_REQUIREMENTS = ("model-signing==1.1.1", "certifi", "pyopenssl")

_KEYS = """
from pathlib import Path
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import ec
key, pem = ec.generate_private_key(ec.SECP256R1()), s.Encoding.PEM
Path("private").write_bytes(key.private_bytes(pem, s.PrivateFormat.PKCS8, s.NoEncryption()))
Path("public").write_bytes(key.public_key().public_bytes(pem, s.PublicFormat.SubjectPublicKeyInfo))
"""


class Client(NamedTuple):
    """A verifier's config file and state directory."""

    config: Path
    home: Path

    @property
    def env(self) -> dict[str, str]:
        """The environment that selects this client."""
        return build_environment(
            self.home, SKILLAUDITOR_CONFIG=str(self.config), SKILLAUDITOR_HOME=str(self.home)
        )


def run_suite(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the time of one check and of a first sync, at several log sizes."""
    directory = context.create_directory("skills")
    skills = [write_skill(directory / f"skill-{n}") for n in range(SKILL_COUNT)]
    peer = _sign_with_peer(context, skills[0])
    large_count = context.scale_size(1_000_000)
    sizes = {"small": 0, "tenth": large_count // 10, "large": large_count}
    clients, costs = _measure_first_syncs(context, sizes, skills)

    log_progress("timing checks")
    python, env = context.product.get_executable("python"), clients["small"].env
    verify: Command = [context.product.get_executable("skillauditor"), "verify", skills[0]]
    processes: dict[str, Callable[[], object]] = {
        "bare": partial(run_without_capture, [python, "-c", "pass"], env),
        "small": partial(run_without_capture, verify, env),
        "large": partial(run_without_capture, verify, clients["large"].env),
    }
    process_seconds = measure_interleaved(processes, 200)
    peer_seconds = measure_interleaved(
        {"ours": processes["small"], "peer": partial(run_without_capture, peer, env)}, 15
    )
    mirrors = json.dumps({name: clients[name] for name in ("small", "large")}, default=str)
    in_process_command: Command = [python, "-B", "-m", "benchmarks.in_process", directory, mirrors]
    call_seconds = json.loads(
        capture_output(in_process_command, env, cwd=environments.PROJECT_ROOT)
    )

    workload, small = "`verify`, whole process", f"{SKILL_COUNT} records"
    yield Row(
        workload,
        process_seconds["small"],
        "`python -c pass`",
        process_seconds["bare"],
        "s",
        "<=",
        4,
    )
    yield Row(
        workload,
        peer_seconds["ours"],
        "`model_signing verify`",
        peer_seconds["peer"],
        "s",
        "<=",
        1 / 8,
    )
    yield Row(
        f"{workload}, {large_count:,} records",
        process_seconds["large"],
        small,
        process_seconds["small"],
        "s",
        "<=",
        1.1,
    )
    workload = "`verify`, in process"
    yield Row(
        workload, call_seconds["small"], "read and hash", call_seconds["bare"], "s", "<=", 1.5
    )
    yield Row(
        f"{workload}, {large_count:,} records",
        call_seconds["large"],
        small,
        call_seconds["small"],
        "s",
        "<=",
        1.1,
    )
    workload = f"First sync, {large_count:,} records"
    tenth, large = (median(usage.seconds for usage in costs[name]) for name in ("tenth", "large"))
    yield Row(workload, large, f"{large_count // 10:,} records", tenth, "s", "<=", 12)
    peak = max(usage.megabytes for usage in costs["large"])
    yield Row(f"{workload}, peak memory", peak, "limit", 150, "MB", "<=", 1)


def write_skill(directory: Path) -> Path:
    """Write a 12-file skill with random content into `directory`, and return that path."""
    (directory / "scripts").mkdir(parents=True)
    rng = random.Random(directory.name)
    for name in FILES:
        frontmatter = f"---\nname: {directory.name}\n---\n" if name == "SKILL.md" else ""
        (directory / name).write_text(frontmatter + rng.randbytes(FILE_BYTES // 2).hex())
    return directory


def _sign_with_peer(context: BenchmarkContext, skill: Path) -> Command:
    """Sign `skill` with a new key, and return the peer's command that verifies it."""
    peer, directory = (
        environments.install_python_peer(*PEER_REQUIREMENTS),
        context.create_directory("peer"),
    )
    program, env = peer.get_executable("model_signing"), build_environment(directory)
    signed: Command = [skill, "--signature", directory / "signature"]
    capture_output([peer.get_executable("python"), "-c", _KEYS], env, cwd=directory)
    capture_output([program, "sign", "key", *signed, "--private_key", directory / "private"], env)
    return [program, "verify", "key", *signed, "--public_key", directory / "public"]


def _measure_first_syncs(
    context: BenchmarkContext, sizes: dict[str, int], skills: list[Path]
) -> tuple[dict[str, Client], dict[str, list[ResourceUsage]]]:
    """Return a synced client, and the resource usage of first syncs, for each log size."""
    hashes = [bytes.fromhex(read_skill(skill).identity[2:]) for skill in skills]
    chains, nodes, clients = {}, {}, {}
    costs: dict[str, list[ResourceUsage]] = {name: [] for name in sizes}
    with ExitStack() as stack:
        for name, size in sizes.items():
            log_progress(f"building and indexing a log of {size + len(hashes):,} stamps")
            chain = chains[name] = stack.enter_context(EmitterChain())
            # Asking for reports is a fixed cost, which would flatter the ratio of two sizes.
            chain.generate_stamps(
                size // EVENTS_PER_BLOCK, EVENTS_PER_BLOCK, with_report_digests=False
            )
            chain.stamp_skills(hashes)
            nodes[name] = stack.enter_context(run_synced_node(context, chain))
        log_progress("timing first syncs")
        for _ in range(SYNC_ROUNDS):
            for name, node in nodes.items():
                chains[name].mine_blocks()  # A recent block keeps `verify` from refreshing.
                client = clients[name] = Client(node.config, context.create_directory("home"))
                costs[name].append(
                    measure_resource_usage(
                        [context.product.get_executable("skillauditor"), "sync"], client.env
                    )
                )
    return clients, costs
