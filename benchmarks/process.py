"""Runs the programs that are measured."""

import os
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from skillauditor import SkillAuditorError

Command = Sequence[str | Path]

# A child's peak memory starts at its parent's, so a small process must stand in between.
_METER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss}")
sys.exit(os.waitstatus_to_exitcode(status))
"""
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


class BenchmarkError(SkillAuditorError):
    """The measured operation failed, so its duration is meaningless."""


class ResourceUsage(NamedTuple):
    """The wall time and peak memory of one process."""

    seconds: float
    megabytes: float


def build_environment(home: Path, **variables: str) -> dict[str, str]:
    """Return an environment without the caller's settings, proxies or caches."""
    path = os.environ.get("PATH", os.defpath)
    return {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8", **variables}


def capture_output(
    command: Command,
    env: Mapping[str, str] | None = None,
    *,
    cwd: Path | None = None,
    expected_exit_codes: Collection[int] = (0,),
    timeout: float = 900,
) -> str:
    """Run `command`, and return its standard output.

    Raises:
        BenchmarkError: It times out, or its exit code is not in `expected_exit_codes`.
    """
    name = " ".join(Path(word).name for word in command[:2])
    try:
        process = subprocess.run(
            command,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchmarkError(f"`{name}` did not run to its end: {error}") from error
    if process.returncode not in expected_exit_codes:
        message = (process.stderr or process.stdout).strip()[-600:]
        raise BenchmarkError(f"`{name}` exited with {process.returncode}: {message}")
    return process.stdout


def run_without_capture(command: Command, env: Mapping[str, str]) -> None:
    """Run a short command without pipes or a timeout, which would add to its duration."""
    null_streams = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in range(3)]
    pid = os.posix_spawn(command[0], tuple(command), env, file_actions=null_streams)
    if os.waitpid(pid, 0)[1]:
        capture_output(command, env)  # for its message
        raise BenchmarkError(f"`{Path(command[0]).name}` failed once, then succeeded")


def measure_resource_usage(command: Command, env: Mapping[str, str]) -> ResourceUsage:
    """Run `command`, and return its wall time and peak resident memory."""
    *_, seconds, peak = capture_output([sys.executable, "-ISc", _METER, *command], env).split()
    return ResourceUsage(float(seconds), int(peak) * _MAXRSS_BYTES / 1e6)
