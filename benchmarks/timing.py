"""Fair timing on a busy machine. Standard library only: it also runs in the product's venv."""

import random
import time
from collections.abc import Callable, Mapping
from statistics import median


def measure_interleaved(
    operations: Mapping[str, Callable[[], object]], rounds: int, *, warmup_rounds: int = 1
) -> dict[str, float]:
    """Return each operation's median seconds. A shuffled order spreads the load evenly."""
    samples: dict[str, list[float]] = {name: [] for name in operations}
    order, shuffle = list(operations.items()), random.Random(0).shuffle
    for _ in range(warmup_rounds + rounds):
        shuffle(order)
        for name, operation in order:
            start = time.perf_counter()
            operation()
            samples[name].append(time.perf_counter() - start)
    return {name: median(durations[warmup_rounds:]) for name, durations in samples.items()}
