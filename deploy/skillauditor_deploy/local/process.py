"""A child process that is terminated when its parent exits, even on SIGKILL."""

import fcntl
import logging
import os
import signal
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Self

from tenacity import RetryError, Retrying, retry_if_result, stop_after_delay, wait_fixed

from skillauditor_deploy.errors import ProgramError

logger = logging.getLogger(__name__)

STOP_TIMEOUT_SECONDS = 20

# The watchdog leads the child's process group, and blocks on a pipe that the kernel closes when the
# parent exits. Unlike a parent-death signal, this works on macOS, survives a change of user, and
# does not fire when the thread that started the child ends.
_WATCHDOG_SCRIPT = f"""
trap '' HUP INT TERM
read pid; read _
kill -s "$1" 0
tenths={STOP_TIMEOUT_SECONDS * 10}
while [ $((tenths -= 1)) -gt 0 ] && kill -0 "$pid"; do sleep 0.1; done
kill -s KILL 0
"""


class Service(ABC):
    """A service that runs during a `with` block, and can be restarted within the block."""

    @abstractmethod
    def start(self) -> None:
        """Start the service."""

    @abstractmethod
    def stop(self) -> None:
        """Stop the service. This is safe at any time, including after a failed `start`."""

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class ManagedProcess(Service):
    """A child process in its own process group.

    Ctrl-C therefore reaches only the parent, which stops its children in order. Output is appended
    to `log_path`, or else to a temporary file that error messages quote.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        log_path: Path | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        stop_signal: signal.Signals = signal.SIGTERM,
    ) -> None:
        self.name = name
        self._command = command
        self._output_path = log_path
        self._env = env
        self._cwd = cwd
        self._stop_signal = stop_signal
        self._cleanup = ExitStack()

    @property
    def pid(self) -> int:
        """The child's process ID."""
        return self._process.pid

    def start(self, *, stdin: bytes = b"", lock_file: IO[bytes] | None = None) -> None:
        """Start the process, or raise `ProgramError`.

        `lock_file`, from `acquire_file_lock`, stays locked until the child exits, even if the
        parent exits first.
        """
        try:
            self._output = self._cleanup.enter_context(
                self._output_path.open("a+b") if self._output_path else TemporaryFile()  # noqa: SIM115
            )
            self._output_start = self._output.seek(0, os.SEEK_END)
            watchdog = self._start_watchdog(lock_file)
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                bufsize=0,
                env=self._env,
                cwd=self._cwd,
                process_group=watchdog.pid,
            )
        except OSError as error:
            self.stop()
            raise ProgramError(f"cannot start {self.name}: {error}") from error
        logger.debug("started %s with pid %d", self.name, self.pid)
        self._cleanup.callback(self._terminate_process)
        assert watchdog.stdin and self._process.stdin
        watchdog.stdin.write(b"%d\n" % self.pid)
        with self._process.stdin as pipe, suppress(BrokenPipeError):
            pipe.write(stdin)

    def stop(self) -> None:
        """Send `stop_signal`, and kill the process group after `STOP_TIMEOUT_SECONDS`."""
        self._cleanup.close()

    def run(self, *, stdin: bytes = b"", timeout: float = 120) -> None:
        """Run the process to completion. Raise `ProgramError` if it fails or times out."""
        try:
            self.start(stdin=stdin)
            if self._process.wait(timeout):
                self.check_running()
        except subprocess.TimeoutExpired as error:
            raise self._build_error(f"did not finish in {timeout:g} s") from error
        finally:
            self.stop()

    def check_running(self) -> None:
        """Raise `ProgramError`, quoting the process's output, if the process has exited."""
        exit_code = self._process.poll()
        if exit_code is not None:
            description = (
                f"was killed by signal {-exit_code}"
                if exit_code < 0
                else f"exited with status {exit_code}"
            )
            raise self._build_error(description, quote_output=exit_code >= 0)

    def wait_until(self, is_ready: Callable[[], bool], timeout: float = 60) -> None:
        """Poll `is_ready`. Raise `ProgramError` if the process exits or `timeout` expires."""

        def check_ready() -> bool:
            result = is_ready()
            self.check_running()
            return result

        if not _poll(check_ready, timeout):
            raise self._build_error(f"was not ready after {timeout:g} s")

    def _start_watchdog(self, lock_file: IO[bytes] | None) -> subprocess.Popen[bytes]:
        watchdog = subprocess.Popen(
            [
                "/bin/sh",
                "-c",
                _WATCHDOG_SCRIPT,
                "watchdog",
                self._stop_signal.name.removeprefix("SIG"),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=self._env,
            pass_fds=[lock_file.fileno()] if lock_file else [],
            process_group=0,
        )
        self._cleanup.enter_context(watchdog)
        # The watchdog is reaped after this, so the group's id cannot have been reused.
        self._cleanup.callback(_kill_group, watchdog.pid)
        return watchdog

    def _terminate_process(self) -> None:
        try:
            self._process.send_signal(self._stop_signal)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_TIMEOUT_SECONDS)
        finally:
            self._process.kill()
            self._process.wait()

    def _build_error(self, description: str, *, quote_output: bool = True) -> ProgramError:
        descriptor = self._output.fileno()
        offset = max(self._output_start, os.fstat(descriptor).st_size - 4096)
        text = os.pread(descriptor, 4096, offset).decode(errors="replace")
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        # Programs often follow the cause with a hint or a shutdown message.
        causes = [line for line in lines if "error" in line.lower() or "FATAL" in line] or lines
        cause = f": {causes[-1][:300]}" if causes and quote_output else ""
        log_hint = f" (see {self._output_path})" if self._output_path else ""
        return ProgramError(f"{self.name} {description}{cause}{log_hint}")


def acquire_file_lock(path: Path, description: str, timeout: float = 5) -> IO[bytes]:
    """Lock `path`, waiting up to `timeout` seconds for an orphaned process to release it.

    It uses `flock` directly, because the watchdog must inherit the lock and hold it after the
    parent's descriptor is closed.

    Raises:
        ProgramError: Another process holds the lock.
    """
    file = path.open("ab")

    def try_lock() -> bool:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    if not _poll(try_lock, timeout):
        file.close()
        raise ProgramError(f"{description} is in use by another process")
    return file


def _poll(predicate: Callable[[], bool], timeout: float) -> bool:
    retrying = Retrying(
        retry=retry_if_result(lambda result: not result),
        stop=stop_after_delay(timeout),
        wait=wait_fixed(0.02),
    )
    try:
        return retrying(predicate)
    except RetryError:
        return False


def _kill_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS: EPERM for a group of zombies
        os.killpg(group, signal.SIGKILL)
