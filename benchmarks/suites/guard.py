"""Each host's installed hook, shell and load log included, against a whole `verify`."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

import tomli_w

from benchmarks.chain import EmitterChain
from benchmarks.context import BenchmarkContext, log_progress
from benchmarks.process import (
    BenchmarkError,
    Command,
    build_environment,
    capture_output,
    run_without_capture,
)
from benchmarks.suites.verifier import write_skill
from benchmarks.table import Row
from benchmarks.timing import measure_interleaved
from skillauditor import read_skill
from skillauditor_guard.hook import HOSTS
from skillauditor_guard.install.self_test import SKILL_DIRECTORIES, build_load_event
from skillauditor_guard.state.load_log import LoadLog

INSTALLED_SKILL_COUNT = 20
ROUNDS = 200
_SETTINGS = {
    "claude": ".claude/settings.json",
    "gemini": ".gemini/settings.json",
    "codex": ".codex/hooks.json",
}


def run_suite(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the duration of each host's hook, relative to `verify`."""
    home, project = context.create_directory("home"), context.create_directory("project")
    config, state, responses = home / "config.toml", home / "state", home / "replies"
    env = build_environment(home, SKILLAUDITOR_CONFIG=str(config), SKILLAUDITOR_HOME=str(state))
    program = context.product.get_executable("skillauditor")
    # Gemini CLI reads Codex's directory too, so each host gets a project of its own.
    for host in HOSTS:
        for n in range(INSTALLED_SKILL_COUNT):
            skill = write_skill(project / host / SKILL_DIRECTORIES[host] / f"skill-{n}")
    identity = read_skill(skill).identity
    with EmitterChain() as chain:
        chain.generate_stamps(1, 600, with_report_digests=False)
        chain.stamp_skills([bytes.fromhex(identity[2:])])
        config.write_text(tomli_w.dumps({"registry": chain.settings}))
        capture_output([program, "sync"], env)
        capture_output([program, "guard", "install", *HOSTS], env, cwd=project)

        log_progress("timing hooks")
        operations: dict[str, Callable[[], object]] = {
            "verify": partial(run_without_capture, [program, "verify", skill], env)
        }
        for host in HOSTS:
            event = home / f"{host}.json"
            event.write_text(json.dumps(build_load_event(host, skill.name, str(project / host))))
            hooks = json.loads((home / _SETTINGS[host]).read_text())["hooks"]
            command = next(iter(hooks.values()))[0]["hooks"][0]["command"]
            operations[host] = partial(_run_hook, ["/bin/sh", "-c", command], env, event, responses)
        durations = measure_interleaved(operations, ROUNDS, warmup_rounds=1)
    loads = len(list(LoadLog(str(state)).iter_records(identity)))
    if responses.stat().st_size or loads != len(HOSTS) * (ROUNDS + 1):
        raise BenchmarkError("the hooks did not check and pass the skill every time")
    for host in HOSTS:
        workload = f"`{host}` hook, {INSTALLED_SKILL_COUNT} skills installed"
        yield Row(
            workload,
            durations[host],
            "`verify`, whole process",
            durations["verify"],
            "s",
            "<=",
            1.2,
        )


def _run_hook(command: Command, env: Mapping[str, str], event: Path, responses: Path) -> None:
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, event, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, responses, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600),
    ]
    if os.waitpid(os.posix_spawn(command[0], tuple(command), env, file_actions=streams), 0)[1]:
        raise BenchmarkError("a hook failed")
