"""Runs network work from blocking code, even inside the caller's event loop."""

from collections.abc import Callable, Coroutine
from threading import Event, Thread
from typing import Any
lazy import asyncio

from skillauditor.errors import NetworkError

_CLEANUP_SECONDS = 0.05


def run_in_thread[T](function: Callable[[], T], timeout: float | None = None) -> T:
    """Call `function` in a new thread, and return its result or raise its error.

    Raises:
        NetworkError: The timeout passed. The thread is abandoned: DNS cannot be cancelled.
    """
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)

    thread = Thread(target=run, daemon=True)
    thread.start()
    thread.join(timeout)
    if errors and not isinstance(errors[0], TimeoutError):
        raise errors[0]
    if not results:
        raise NetworkError("the network did not respond in time")
    return results[0]


def run_coroutine[T](coroutine: Coroutine[Any, Any, T], timeout: float | None) -> T:
    """Run `coroutine` in a new thread, and return its result. Cancel it after `timeout` seconds.

    It does not wait for a name lookup that `coroutine` abandoned, as `asyncio.run` would.

    Raises:
        NetworkError: The timeout passed.
    """
    finished, results, errors = Event(), list[T](), list[BaseException]()

    async def run() -> None:
        try:
            results.append(await asyncio.wait_for(coroutine, timeout))
        except BaseException as error:
            errors.append(error)
        finally:
            finished.set()

    thread = Thread(target=lambda: asyncio.run(run()), daemon=True)
    thread.start()
    finished.wait(timeout and timeout + _CLEANUP_SECONDS)
    thread.join(_CLEANUP_SECONDS)
    if errors and not isinstance(errors[0], TimeoutError):
        raise errors[0]
    if not results:
        raise NetworkError(f"the network did not respond within {timeout} s")
    return results[0]
