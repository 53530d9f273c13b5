"""Keeps `fork` from copying a lock that another thread holds, or SQLite in mid-transaction."""

import os
import time
from _thread import LockType, RLock, allocate_lock, get_ident

FORK_TIMEOUT_SECONDS = 10
"""How long `fork` waits for a `ForkBarrier`. A refresh ends sooner, but a sync may not."""

sqlite_lock = RLock()
"""Held around every read of SQLite, and across `fork`. SQLite's own state is process-wide."""
_barrier_threads: list[int] = []
_forking_threads: set[int] = set()
_preceded_modules: set[str] = set()


class ForkBarrier:
    """Makes `fork` in other threads wait, while this one imports a module or writes the mirror."""

    def __enter__(self) -> None:
        self._thread = get_ident()
        with sqlite_lock:
            _barrier_threads.append(self._thread)

    def __exit__(self, *_: object) -> None:
        _barrier_threads.remove(self._thread)


class ProcessLock:
    """A lock that starts unlocked in each forked child."""

    def __init__(self) -> None:
        self._locks: dict[int, LockType] = {}

    def get_lock(self) -> LockType:
        """Return the current process's lock."""
        return self._locks.setdefault(os.getpid(), allocate_lock())


def import_fork_hook_modules() -> None:
    """Import the libraries that lock themselves before `fork`, and make our hook precede theirs.

    Hooks run in reverse order of registration. If theirs ran first, a refresh would stall on their
    locks while `fork` waited for that refresh.
    """
    for name in ("logging", "concurrent.futures.thread", "filelock"):
        if name not in _preceded_modules:
            __import__(name)
            _register_hooks()
            _preceded_modules.add(name)


def _prepare_fork() -> None:
    thread, deadline = get_ident(), time.monotonic() + FORK_TIMEOUT_SECONDS
    if thread in _forking_threads:  # the hooks are registered several times
        return
    sqlite_lock.acquire()
    _forking_threads.add(thread)
    while set(_barrier_threads) - {thread} and time.monotonic() < deadline:
        sqlite_lock.release()
        try:
            time.sleep(0.005)
        finally:
            sqlite_lock.acquire()


def _finish_fork() -> None:
    if get_ident() in _forking_threads:
        _forking_threads.remove(get_ident())
        sqlite_lock.release()


def _reset_child() -> None:
    _barrier_threads[:] = [thread for thread in _barrier_threads if thread == get_ident()]
    _finish_fork()
    _forking_threads.clear()


def _register_hooks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_prepare_fork, after_in_parent=_finish_fork, after_in_child=_reset_child
        )


_register_hooks()
