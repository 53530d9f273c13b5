"""A scan of 500 real skills, unstamped and then stamped, beside reading and hashing them."""

import json
import random
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.context import BenchmarkContext, SuiteSkippedError, log_progress
from benchmarks.process import BenchmarkError, Command, build_environment, capture_output
from benchmarks.suites.corpus import stamp_skills
from benchmarks.table import Row
from benchmarks.timing import measure_interleaved
from skillauditor import load_config
from skillauditor_deploy.stack import Stack

SKILL_COUNT = 500
ROUNDS = 15

_READ_AND_HASH = """
import hashlib, os, sys
for directory, _, names in os.walk(sys.argv[1]):
    for name in names:
        with open(os.path.join(directory, name), "rb") as file:
            hashlib.sha256(file.read()).digest()
"""


def run_suite(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the scan times for unstamped and stamped skills, relative to hashing."""
    if context.skills_directory is None:
        raise SuiteSkippedError("pass --skills DIR")
    sources = sorted(path.parent for path in context.skills_directory.rglob("SKILL.md"))
    if len(sources) < SKILL_COUNT:
        raise BenchmarkError(
            f"there are fewer than {SKILL_COUNT} skills under {context.skills_directory}"
        )
    home, empty, project = (
        context.create_directory("home"),
        context.create_directory("empty"),
        context.create_directory("project"),
    )
    (project / ".git").mkdir()
    installed = home / ".agents" / "skills"  # five of the hosts look here
    skills = [
        Path(shutil.copytree(source, installed / f"{n}-{source.name}"))
        for n, source in enumerate(random.Random(0).sample(sources, SKILL_COUNT))
    ]
    program, python = (
        context.product.get_executable("skillauditor"),
        context.product.get_executable("python"),
    )
    scan: Command = [program, "scan", "--offline", "--project", project]
    with Stack(context.create_directory("stack")) as stack:
        state = {"SKILLAUDITOR_CONFIG": str(stack.config), "SKILLAUDITOR_HOME": str(home / "state")}
        env = build_environment(home, **state)

        def measure_scan(kind: str, status: str, code: int) -> Row:
            capture_output([program, "sync"], env)
            lines = capture_output([*scan, "--json"], env, expected_exit_codes=(code,)).splitlines()
            matching_paths = {
                result["path"] for result in map(json.loads, lines) if result["status"] == status
            }
            if wrong := set(map(str, skills)) - matching_paths:
                raise BenchmarkError(f"{len(wrong)} skills were not {status}, such as {min(wrong)}")
            log_progress(f"timing scans of {kind} skills")
            operations = {
                "scan": partial(capture_output, scan, env, expected_exit_codes=(code,)),
                "start-up": partial(capture_output, scan, build_environment(empty, **state)),
                "hash": partial(capture_output, [python, "-c", _READ_AND_HASH, installed], env),
                "hash none": partial(capture_output, [python, "-c", _READ_AND_HASH, empty], env),
            }
            durations = measure_interleaved(operations, ROUNDS)
            scan_seconds, hash_seconds = (
                durations["scan"] - durations["start-up"],
                durations["hash"] - durations["hash none"],
            )
            workload = f"Scan of {SKILL_COUNT} {kind} skills, less start-up"
            return Row(workload, scan_seconds, "reading and hashing", hash_seconds, "s", "<=", 2)

        yield measure_scan("unstamped", "unknown", 1)
        log_progress(f"auditing and stamping {SKILL_COUNT} skills")
        stamp_skills(load_config(stack.config, {}), stack.deployment.auditors[0], skills)
        yield measure_scan("stamped", "verified", 0)
