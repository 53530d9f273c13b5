"""Records each skill load that the guard allowed, for use if the skill is later revoked."""

import json
import os
import time
from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

lazy from skillauditor_guard.state.snapshots import create_snapshot, diff_snapshot


class LoadRecord(NamedTuple):
    """One allowed load. The field order is the stored format."""

    timestamp: float
    host: str
    path: str
    project: str


class LoadLog:
    """The load records and snapshots under `home`, grouped by skill identity."""

    def __init__(self, home: str) -> None:
        self._directory = os.path.join(home, "loads")
        self._copies = os.path.join(self._directory, "copies")

    def record_load(self, identity: str, host: str, path: str, project: str) -> None:
        """Append a record, and snapshot the agent's files on the first load in `project`."""
        if not os.path.exists(snapshot_path := self.get_snapshot_path(identity, project)):
            create_snapshot(project, snapshot_path, self._copies)
        line = json.dumps([time.time(), host, path, project]) + "\n"
        # One write in append mode, so that concurrent hooks do not interleave.
        with open(f"{self._directory}/{identity}/loads.jsonl", "ab", buffering=0) as file:
            file.write(line.encode())

    def iter_records(self, identity: str) -> Iterator[LoadRecord]:
        """Yield the records of skill `identity`, oldest first."""
        try:
            with open(f"{self._directory}/{identity}/loads.jsonl", "rb") as file:
                lines = file.readlines()
        except FileNotFoundError:
            return
        for line in lines:
            try:
                yield LoadRecord(*json.loads(line))
            except ValueError, TypeError:  # truncated by a crash
                continue

    def list_identities(self) -> list[str]:
        """Return the identity of every skill that has records."""
        names = os.listdir(self._directory) if os.path.isdir(self._directory) else []
        return sorted(name for name in names if name.startswith("0x"))

    def get_snapshot_path(self, identity: str, project: str) -> str:
        """Return the path of the snapshot taken before the skill's first load in `project`."""
        name = sha256(os.fsencode(project)).hexdigest()[:16]
        return os.path.join(self._directory, identity, f"{name}.json")

    def diff_agent_files(self, identity: str, project: str) -> list[tuple[str, list[str]]]:
        """Return the path and diff of each agent file that changed since the first load."""
        return diff_snapshot(project, self.get_snapshot_path(identity, project), self._copies)
