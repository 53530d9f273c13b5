"""Progress bars and the summary for a mirror sync, shared by `sync` and `init`."""

import time
from contextlib import ExitStack
from typing import Never

from tqdm import tqdm

from skillauditor.config import Config
from skillauditor.records import Log
from skillauditor.sources.sync import sync_mirror
from skillauditor.util.text import format_count, format_duration
from skillauditor_cli.options import print_warning


def sync_with_progress(config: Config, *, reset: bool) -> None:
    """Sync the mirror with progress bars, and print each log's checkpoint."""
    with ExitStack() as stack:
        bars: dict[str, tqdm[Never]] = {}

        def update_progress(log: Log, record_count: int, total: int) -> None:
            if log.name not in bars:
                bar = tqdm(
                    desc=log.name, initial=record_count, total=total, unit=" records", delay=1
                )
                bars[log.name] = stack.enter_context(bar)
            bars[log.name].update(record_count - bars[log.name].n)

        result = sync_mirror(config, reset=reset, progress=update_progress)
    for name, checkpoint in (("registry", result.registry), ("names", result.names)):
        if checkpoint:
            print(
                f"{name}: {format_count(checkpoint.size, 'record')}, proved complete at block "
                f"{checkpoint.block}, {format_duration(time.time() - checkpoint.time)} ago"
            )
    for warning in result.warnings:
        print_warning(warning)
