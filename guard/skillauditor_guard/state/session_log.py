"""Records which skills with a manifest were loaded in one session of a host."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256

from skillauditor_guard.policy.composition import SkillCapabilities

RETENTION_SECONDS = 30 * 86400


@contextmanager
def open_session_log(home: str, host: str, session_id: str) -> Iterator[list[SkillCapabilities]]:
    """Yield the session's entries, and save those that the caller appends.

    The file stays locked meanwhile, so that concurrent loads see each other.
    """
    directory = os.path.join(home, "sessions")
    path = os.path.join(
        directory, f"{host}-{sha256(ascii(session_id).encode()).hexdigest()[:32]}.jsonl"
    )
    if not os.path.exists(path):
        prepare_session_directory(directory)
    with open(path, "a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        stored = list(_parse_entries(file.readlines()))
        yield (entries := list(stored))
        for entry in dict.fromkeys(entries):
            if entry not in stored:
                # The leading newline terminates any line that a crash truncated.
                file.write(b"\n" + json.dumps(entry).encode())
        os.utime(path)


def _parse_entries(lines: list[bytes]) -> Iterator[SkillCapabilities]:
    for line in lines:
        with suppress(ValueError, TypeError):
            identity, secrets, hosts = json.loads(line)
            yield SkillCapabilities(identity, tuple(secrets), tuple(hosts))


def prepare_session_directory(directory: str) -> None:
    """Create the sessions directory, and delete logs older than `RETENTION_SECONDS`."""
    os.makedirs(directory, 0o700, exist_ok=True)
    for entry in os.scandir(directory):
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > RETENTION_SECONDS:
                os.unlink(entry.path)
