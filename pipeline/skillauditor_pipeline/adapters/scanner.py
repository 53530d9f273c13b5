"""Runs an external scanner on a temporary copy of the audited bytes."""

import errno
import logging
import os
import signal
import subprocess
import tempfile
from collections.abc import Container, Sequence
from contextlib import suppress
from pathlib import Path
from shutil import which
from typing import NamedTuple
from urllib.parse import unquote

from skillauditor.errors import ConfigError
from skillauditor.skill.identity import Skill
from skillauditor.util.text import escape_unprintable

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 600
MAX_OUTPUT_BYTES = 64 * 2**20

# Otherwise ONNX Runtime, which guesses file types, sends telemetry, and LiteLLM fetches prices.
OFFLINE_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}


class ScannerError(Exception):
    """A scanner produced no usable output. The message is published in the report."""


class ScannerResult(NamedTuple):
    """A scanner's output, and the paths needed to interpret it."""

    output: bytes
    skill_directory: str
    """The directory of the temporary copy, which no longer exists."""
    files: Container[str]

    def get_relative_path(self, path: str | None) -> str | None:
        """Convert a path or URI from the scanner to a path relative to the skill."""
        relative_path = unquote(path or "").rpartition(self.skill_directory.lstrip("/") + "/")[2]
        relative_path = relative_path.removeprefix("./")
        # Some scanners report paths relative to their working directory, the copy's parent.
        return (
            relative_path if relative_path in self.files else relative_path.removeprefix("skill/")
        ) or None


def find_program(name: str, hint: str = "") -> str:
    """Return the absolute path of `name`. Raises `ConfigError`, ending in `hint`, if missing."""
    path = which(name)
    if path is None:
        raise ConfigError(f"the scanner '{escape_unprintable(name, 100)}' is not on PATH{hint}")
    return os.path.abspath(path)


def run_scanner(command: Sequence[str], skill: Skill) -> ScannerResult:
    """Run `command` on a copy of `skill`. Raises `ScannerError` if it gives no usable output.

    In `command`, `{skill}` is replaced by the copy's directory, and `{output}` by a file that is
    read instead of standard output.
    """
    with tempfile.TemporaryDirectory(prefix="skillauditor-") as temporary_directory:
        directory, output_path, stdout_path = (
            Path(temporary_directory, name) for name in ("skill", "output", "printed")
        )
        _copy_skill(skill, directory)
        arguments = [
            word.replace("{skill}", str(directory)).replace("{output}", str(output_path))
            for word in command
        ]
        # Run outside the copy, so that the scanner loads no settings or modules from the skill.
        exit_code = _run_process(arguments, temporary_directory, stdout_path)
        logger.debug("scanner exited with %d", exit_code)
        result_path = output_path if any("{output}" in word for word in command) else stdout_path
        # Scanners exit with 1 when they have findings, so the output determines success.
        if (
            exit_code < 0
            or not result_path.exists()
            or not 0 < result_path.stat().st_size <= MAX_OUTPUT_BYTES
        ):
            raise ScannerError(f"the scanner exited with {exit_code} and no usable output")
        return ScannerResult(result_path.read_bytes(), str(directory), skill.files)


def _copy_skill(skill: Skill, directory: Path) -> None:
    try:
        for path, content in skill.files.items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            with open(directory / path, "xb") as file:
                file.write(content)
    except OSError as error:
        # The skill causes this error, so it must not be classified as an outage and retried.
        if error.errno == errno.ENAMETOOLONG:
            raise ScannerError("a path in the skill is too long for the scanner's copy") from error
        raise


def _run_process(arguments: list[str], directory: str, stdout_path: Path) -> int:
    with (
        open(stdout_path, "wb") as stdout,
        subprocess.Popen(
            arguments,
            cwd=directory,
            env=os.environ | OFFLINE_ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.DEVNULL,
            process_group=0,
        ) as scanner,
    ):
        try:
            return scanner.wait(TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired as error:
            raise ScannerError(f"the scanner did not finish within {TIMEOUT_SECONDS} s") from error
        finally:
            with suppress(ProcessLookupError):
                os.killpg(scanner.pid, signal.SIGKILL)
