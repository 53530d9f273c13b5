"""The timeouts of a verifier's network access, and the back-off after a failure."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from skillauditor.config import Config
from skillauditor.errors import SkillAuditorError
from skillauditor.mirror.lookup import FRESH_SECONDS as FRESH_SECONDS
from skillauditor.util.fork_safety import ProcessLock
from skillauditor.util.text import escape_unprintable
lazy from skillauditor.util.atomic_write import write_file
lazy from skillauditor.util.threads import run_in_thread

TIMEOUT_SECONDS = 2.0
"""The timeout of a check while no endpoint has accepted a connection."""
RETRY_DELAY_SECONDS = 60


class Failure(NamedTuple):
    """A failed attempt."""

    time: float
    message: str
    scope: str = ""
    """What the failure applies to, for a caller that distinguishes failures."""


class CircuitBreaker:
    """One kind of network operation. A failure is recorded in a file, for other processes too."""

    def __init__(self, config: Config, name: str, retry_seconds: int = RETRY_DELAY_SECONDS) -> None:
        self._retry_seconds = retry_seconds
        self._marker_path = os.path.join(config.state_directory, f"{name}.failed")
        self._lock = ProcessLock()
        self._unwritten_failure = Failure(0, "")

    def run_operation(self, operation: Callable[[float], object]) -> str | None:
        """Call `operation` with a deadline on the monotonic clock, unless it recently failed.

        Returns:
            The message of the failure, or None on success.
        """
        deadline, lock = time.monotonic() + TIMEOUT_SECONDS, self._lock.get_lock()
        if not lock.acquire(timeout=TIMEOUT_SECONDS):
            return "another thread is still trying"
        try:
            if failure := self.get_recent_failure():
                return failure.message
            # The operation stops a little early, to close what it opened within the timeout.
            run_in_thread(lambda: operation(deadline - 0.1), max(deadline - time.monotonic(), 0))
        except SkillAuditorError as error:
            self.record_failure(str(error))
            return str(error)
        finally:
            lock.release()
        return None

    def clear_failure(self) -> None:
        """End the back-off."""
        with suppress(FileNotFoundError):
            os.unlink(self._marker_path)

    def record_failure(self, message: str, scope: str = "") -> None:
        """Start a back-off of `retry_seconds`, in memory if the file cannot be written."""
        try:
            write_file(self._marker_path, f"{scope}\0{message}".encode(errors="replace"))
        except OSError:
            self._unwritten_failure = Failure(time.time(), message, scope)

    def get_recent_failure(self) -> Failure | None:
        """Return the newest failure if it is less than `retry_seconds` old."""
        failure = self._unwritten_failure
        with suppress(OSError), open(self._marker_path, encoding="utf-8", errors="replace") as file:
            scope, _, message = file.read(700).rpartition("\0")
            failure = max(failure, Failure(os.fstat(file.fileno()).st_mtime, message, scope))
        if -1 < time.time() - failure.time < self._retry_seconds:
            return failure._replace(message=escape_unprintable(failure.message, 600))
        return None
