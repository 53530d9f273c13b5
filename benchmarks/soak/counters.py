"""Counts the soak test's events and violations."""

from collections import Counter
from threading import Lock

from benchmarks.context import log_progress

MAX_LOGGED_VIOLATIONS = 20


class SoakCounters:
    """Thread-safe counters."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self.violation_count = 0
        self._lock = Lock()

    def increment_counter(self, name: str, count: int = 1) -> None:
        """Add `count` to the counter `name`."""
        with self._lock:
            self.counts[name] += count

    def record_violation(self, message: str) -> None:
        """Count a violation, and print `message` if it is among the first."""
        with self._lock:
            self.violation_count += 1
            if self.violation_count <= MAX_LOGGED_VIOLATIONS:
                log_progress(f"VIOLATION: {message}")
