"""Flat memory: the last quarter's median resident size is at most 5% above the second's.

The first quarter is left out as warm-up.
"""

from pathlib import Path
from resource import getpagesize
from statistics import median

from benchmarks.soak.counters import SoakCounters
from skillauditor_deploy.local.process import ManagedProcess

MAX_GROWTH_RATIO = 1.05


class MemoryMonitor:
    """Samples one process's resident memory."""

    def __init__(self, process: ManagedProcess) -> None:
        self._process = process
        self._mib: list[float] = []

    def record_sample(self) -> None:
        """Record the current resident size."""
        self._process.check_running()
        pages = int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1])
        self._mib.append(pages * getpagesize() / 2**20)

    def check_growth(self, counters: SoakCounters) -> str:
        """Record a violation if memory grew too much, and return a summary."""
        name, size = self._process.name, len(self._mib)
        if size < 4:
            counters.record_violation(f"the run was too short to judge the memory of {name}")
            return f"{name}: not measured"
        quarters = [median(self._mib[size * i // 4 : size * (i + 1) // 4]) for i in range(4)]
        if quarters[3] > quarters[1] * MAX_GROWTH_RATIO:
            counters.record_violation(
                f"{name} grew from {quarters[1]:.1f} to {quarters[3]:.1f} MiB"
            )
        return f"{name}, MiB by quarter: {', '.join(f'{mib:.1f}' for mib in quarters)}"
