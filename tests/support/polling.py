"""Waiting for a condition that another process or thread brings about."""

import time


def wait_until(condition, timeout=60):
    """Return the first truthy result of `condition()`; fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition returned {result!r} after {timeout} s"
        time.sleep(0.02)
    return result
