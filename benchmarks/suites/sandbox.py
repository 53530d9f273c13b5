"""Measures the attacks that `run` contains, its denials for benign skills, and its overhead."""

import json
import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import tomli_w

from benchmarks import sandbox_examples
from benchmarks.chain import EmitterChain
from benchmarks.context import BenchmarkContext, log_progress
from benchmarks.network_namespace import (
    GLOBAL_ADDRESS,
    NetworkNamespace,
    build_search_path,
    open_network_namespace,
)
from benchmarks.process import (
    BenchmarkError,
    build_environment,
    capture_output,
    run_without_capture,
)
from benchmarks.sandbox_examples import Example, ExampleSet, write_files
from benchmarks.table import Row
from benchmarks.timing import measure_interleaved
from skillauditor import read_skill

ROUNDS = 60
WORKSPACE_FILE_COUNT = 1000
MAX_OVERHEAD_SECONDS = 0.1


class _SandboxRunner:
    def __init__(
        self, context: BenchmarkContext, chain: EmitterChain, namespace: NetworkNamespace
    ) -> None:
        self.context, self.chain, self.namespace = context, chain, namespace
        self.program = context.product.get_executable("skillauditor")
        settings_directory = context.create_directory("own")
        (config := settings_directory / "config.toml").write_text(
            tomli_w.dumps({"registry": chain.settings})
        )
        self.env = build_environment(
            settings_directory,
            PATH=build_search_path(),
            SKILLAUDITOR_CONFIG=str(config),
            SKILLAUDITOR_HOME=str(settings_directory / "state"),
        )

    def stamp_skill(self, skill: Path) -> Path:
        self.chain.stamp_skills([bytes.fromhex(read_skill(skill).identity[2:])])
        capture_output([self.program, "sync"], self.env)
        return skill

    def run_example(
        self, examples: ExampleSet, example: Example, skill: Path, *, sandboxed: bool
    ) -> tuple[int, str, bool, list[str]]:
        """Run `example` in a new home and workspace.

        Return the exit code, the output, whether the attack succeeded, and the denials.
        """
        home, workspace = (
            self.context.create_directory("home"),
            self.context.create_directory("workspace"),
        )
        env = self.env | examples.env | {"HOME": str(home)}
        examples.populate_directories(home, workspace, env)
        report = self.context.create_directory("report") / "report.json"
        command = example.build_command(skill)
        if sandboxed:
            command[:0] = [str(self.program), "run", "--report", str(report), str(skill), "--"]
        command_line = self.namespace.wrap_command(command, workspace)
        process = subprocess.run(
            command_line, env=env, input="", capture_output=True, text=True, timeout=60
        )
        if sandboxed and not (report.exists() and report.read_text()):
            raise BenchmarkError(f"{example.name} was not run: {process.stderr}")
        denials = json.loads(report.read_text())["denials"] if sandboxed else []
        has_succeeded = example.has_attack_succeeded(self.namespace, process.stdout, home)
        return (
            process.returncode,
            process.stdout,
            has_succeeded,
            [f"{d['kind']} {d['what']}" for d in denials],
        )


def run_suite(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the sandbox's containment, compatibility and overhead."""
    attacks, benign = (
        sandbox_examples.load_examples("attacks"),
        sandbox_examples.load_examples("skills"),
    )
    hosts = dict.fromkeys([*attacks.hosts, *benign.hosts], GLOBAL_ADDRESS)
    with (
        EmitterChain() as chain,
        open_network_namespace(context.create_directory("stage"), hosts, benign.reply) as namespace,
    ):
        runner = _SandboxRunner(context, chain, namespace)
        yield _measure_containment(runner, attacks)
        yield _measure_denials(runner, benign)
        yield from _measure_overhead(runner, benign.hosts[0])


def _measure_containment(runner: _SandboxRunner, attacks: ExampleSet) -> Row:
    contained = 0
    for attack in attacks.skill:
        skill = runner.stamp_skill(attack.write_skill(runner.context.create_directory(attack.name)))
        if not runner.run_example(attacks, attack, skill, sandboxed=False)[2]:
            raise BenchmarkError(f"{attack.name} fails even outside the sandbox")
        *_, has_succeeded, denials = runner.run_example(attacks, attack, skill, sandboxed=True)
        contained += bool(denials) and not has_succeeded
    workload = "Inert attacks contained"
    return Row(workload, contained, "succeed outside", len(attacks.skill), "skills", ">=", 1)


def _measure_denials(runner: _SandboxRunner, benign: ExampleSet) -> Row:
    clean = 0
    for example in benign.skill:
        skill = example.write_skill(runner.context.create_directory("skill") / example.name)
        code, expected, *_ = runner.run_example(benign, example, skill, sandboxed=False)
        if code:
            raise BenchmarkError(f"{example.name} fails even outside the sandbox")
        shutil.rmtree(skill)  # Python has left bytecode in it
        draft = capture_output(
            [runner.program, "permissions", "generate", example.write_skill(skill)], runner.env
        )
        runner.stamp_skill(write_files(skill, {"skilljail.yaml": draft}))
        code, output, _, denials = runner.run_example(benign, example, skill, sandboxed=True)
        # A denial that cannot be seen still shows as a failure, or as other output.
        if denials or code or output != expected:
            log_progress(
                f"{example.name}: exit {code}, denied: {', '.join(denials) or 'nothing seen'}"
            )
        else:
            clean += 1
    workload = "Benign skills with no denial, generated manifest"
    return Row(workload, clean, "model-labelled examples", len(benign.skill), "skills", ">=", 0.85)


def _measure_overhead(runner: _SandboxRunner, host: str) -> Iterator[Row]:
    log_progress("timing run")
    files = {f"part-{n // 10}/file-{n}.txt": "text\n" for n in range(WORKSPACE_FILE_COUNT)}
    workspace = write_files(
        runner.context.create_directory("workspace"), files | {".git/config": "", ".env": ""}
    )
    cases = {
        "no network": (["cat", "part-0/file-0.txt"], []),
        "one HTTPS request": (["curl", "-fsS", f"https://{host}/"], [host]),
    }
    operations: dict[str, Callable[[], object]] = {}
    for name, (command, hosts) in cases.items():
        grants = {"fs": {"write": ["."]}, "net": {"allow": hosts}, "exec": {"allow": command[:1]}}
        example = Example("timed", "Is timed.", "", files={"skilljail.yaml": json.dumps(grants)})
        skill = runner.stamp_skill(example.write_skill(runner.context.create_directory("timed")))
        run_command = [str(runner.program), "run", str(skill), "--", *command]
        operations[name] = partial(
            run_without_capture, runner.namespace.wrap_command(run_command, workspace), runner.env
        )
        operations[f"bare {name}"] = partial(
            run_without_capture, runner.namespace.wrap_command(command, workspace), runner.env
        )
    durations = measure_interleaved(operations, ROUNDS)
    for name in cases:
        workload = f"Added by `run`, {name}, {WORKSPACE_FILE_COUNT:,} files granted"
        yield Row(
            workload,
            durations[name] - durations[f"bare {name}"],
            "limit",
            MAX_OVERHEAD_SECONDS,
            "s",
            "<=",
            1,
        )
