"""The settings and directories that every suite receives."""

import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

from benchmarks import environments
from benchmarks.environments import Venv


class SuiteSkippedError(Exception):
    """A suite lacks an input. The run fails only if that suite was selected by name."""


@dataclass
class BenchmarkContext:
    """The options and the temporary root directory of one benchmark run."""

    root: Path
    is_full_size: bool
    skills_directory: Path | None

    @cached_property
    def product(self) -> Venv:
        """The working tree, installed as a user would have it."""
        log_progress("installing the product")
        return environments.install_product(self.root / "product")

    def scale_size(self, full: int) -> int:
        """Return `full` with `--large`, and a tenth of it otherwise."""
        return full if self.is_full_size else full // 10

    def create_directory(self, name: str) -> Path:
        """Create an empty directory that is deleted when the run ends."""
        return Path(mkdtemp(prefix=f"{name}-", dir=self.root))


def log_progress(progress: str) -> None:
    """Print `progress` on standard error."""
    print(progress, file=sys.stderr, flush=True)
