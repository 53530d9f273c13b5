"""The commands, calls and routes that have no peer: their cost must stay near linear."""

import json
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from benchmarks.context import BenchmarkContext, log_progress
from benchmarks.process import build_environment, capture_output
from benchmarks.table import Row
from skillauditor import Verifier, load_config, read_skill
from skillauditor.reports.models import encode_cid
from skillauditor_deploy.local import loopback
from skillauditor_deploy.stack import Stack

FILE_COUNT = 12
SKILL_COUNT = 20

_PROSE = "Open the report, compare each column with last week's, and list what changed.\n"
_SCRIPT = "import csv\n\n\ndef total_{n}(path):\n    return sum(map(len, csv.reader(open(path))))\n"


def run_suite(context: BenchmarkContext) -> Iterator[Row]:
    """Yield each operation's time at ten times the usual size, relative to the usual size."""
    usual, tenfold = (_measure_operations(context, scale) for scale in (1, 10))
    for workload, seconds in tenfold.items():
        yield Row(f"{workload}, tenfold", seconds, "usual size", usual[workload], "s", "<=", 15)


def _write_skill(directory: Path, files: int) -> Path:
    rng = random.Random(directory.name)
    (directory / "scripts").mkdir(parents=True)
    head = f"---\nname: {directory.name}\ndescription: Compares weekly reports.\n---\n"
    (directory / "SKILL.md").write_text(head + _PROSE * 40)
    for n in range(1, files):
        script = "".join(_SCRIPT.format(n=rng.getrandbits(32)) for _ in range(40))
        name, text = (f"scripts/{n}.py", script) if n % 2 else (f"{n}.md", _PROSE * 60)
        (directory / name).write_text(text)
    return directory


def _measure_median(workload: Callable[[], object], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        workload()
        times.append(time.perf_counter() - start)
    return median(times)


def _measure_operations(context: BenchmarkContext, scale: int) -> dict[str, float]:
    log_progress(f"timing the other commands, calls and routes at {scale} times the usual size")
    home, durations = context.create_directory("surface"), {}
    skill = _write_skill(home / "weekly", FILE_COUNT * scale)
    for n in range(SKILL_COUNT * scale):
        _write_skill(home / "tree" / f"skill-{n}", 3)
    identity = read_skill(skill).identity
    name = f"{identity[2:10]}.skills.skillauditor.eth"
    with Stack(home / "stack") as stack:
        state = home / "state"
        env = build_environment(
            home, SKILLAUDITOR_CONFIG=str(stack.config), SKILLAUDITOR_HOME=str(state)
        )

        def measure_command(
            label: str, *arguments: str | Path, rounds: int = 3, code: int = 0
        ) -> str:
            command_line, outputs = [context.product.get_executable("skillauditor"), *arguments], []
            durations[label] = _measure_median(
                lambda: outputs.append(
                    capture_output(command_line, env, cwd=home, expected_exit_codes=[code])
                ),
                rounds,
            )
            return outputs[-1]

        review_options = ("--verdict", "safe", "--score", "90", "--note", "A benchmark.", "--yes")
        measure_command("`hash`", "hash", skill)
        measure_command("`audit`", "audit", skill, "-o", "report.json")
        measure_command("`audit`, a tree", "audit", "tree", "--fresh", "-o", "reports", rounds=1)
        measure_command("`audit`, a tree again", "audit", "tree", rounds=1)
        measure_command("`permissions generate`", "permissions", "generate", skill)
        measure_command("`stamp`", "stamp", "report.json", *review_options, rounds=1)
        reports = sorted((home / "reports").iterdir())
        measure_command(
            "`stamp --direct`, a batch", "stamp", *reports, "--direct", *review_options, rounds=1
        )
        measure_command("`sync`, first", "sync", rounds=1)
        measure_command("`sync`, again", "sync")
        measure_command("`resolve`", "resolve", name)
        measure_command("`verify --live --name`", "verify", skill, "--live", "--name", name)
        checkpoints = measure_command("`mirror export`", "mirror", "export", "mirror.jsonl").split()
        measure_command("`mirror import`", "mirror", "import", "mirror.jsonl", *checkpoints)
        measure_command("`auditor list`", "auditor", "list")

        verifier = Verifier(load_config(stack.config, {})._replace(home=str(state)), offline=True)
        tree = sorted((home / "tree").iterdir())
        durations["`Verifier.load`"] = _measure_median(lambda: verifier.load(skill), 50)
        durations["`Verifier.verify_many`"] = _measure_median(
            lambda: verifier.verify_many(tree), 10
        )
        durations["`Verifier.verify_name`"] = _measure_median(
            lambda: verifier.verify_name(name), 200
        )
        (skill / "extra.md").write_text("Added later.")
        durations["`Verifier.verify`, modified"] = _measure_median(
            lambda: verifier.verify(skill), 20
        )
        measure_command("`verify`, modified", "verify", skill, code=1)
        measure_command("`approve`", "approve", skill, "--yes")

        record = verifier.source.fetch_skill_records(bytes.fromhex(identity[2:])).records[-1]
        routes = {
            "/v1/skills/{hash}": f"/v1/skills/{identity}",
            "/v1/names/{name}": f"/v1/names/{name}",
            "/v1/reports/{cid}": f"/v1/reports/{encode_cid(record.report)}",
            "/skills/{hash}": f"/skills/{identity}",
            **{
                route: route for route in ("/", "/v1/auditors", "/v1/log", "/v1/status", "/metrics")
            },
        }
        for label, route in routes.items():
            durations[f"`GET {label}`"] = _measure_median(_make_request(stack.node_url + route), 20)
        request_body = json.dumps({"skillHash": identity}).encode()
        durations["`POST /v1/verify`"] = _measure_median(
            _make_request(f"{stack.node_url}/v1/verify", request_body), 20
        )

        measure_command("`revoke`", "revoke", identity, "--reason", "malicious", "--yes", rounds=1)
        measure_command("`sync`, one record", "sync", rounds=1)
        measure_command("`respond`", "respond", identity, "--dry-run")
    return durations


def _make_request(url: str, body: bytes | None = None) -> Callable[[], bytes]:
    return lambda: loopback.fetch_url(url, body)
