"""Reports the current stage of an audit to a callback."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

logger = logging.getLogger(__name__)
_callback: ContextVar[Callable[[str], None] | None] = ContextVar("progress_callback", default=None)


def reached(stage: str) -> None:
    """Report that `stage` has started. Call this from the thread that runs `assess`."""
    logger.debug("starting stage %r", stage)
    if callback := _callback.get():
        callback(stage)


@contextmanager
def use_progress_callback(callback: Callable[[str], None]) -> Iterator[None]:
    """Send stage names to `callback`, which must not raise: that would fail the pipeline."""
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)
