"""Fixtures for the local stack's tests."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest


@pytest.fixture
def process_finder(monkeypatch):
    """Return a function that lists the live processes of this test, including orphans.

    A marker in PATH, which every child inherits, identifies them. Postgres overwrites its
    environment, so its working directory under `directory` identifies it.
    """
    marker = f"/nonexistent/{uuid.uuid4().hex}"
    monkeypatch.setenv("PATH", os.environ["PATH"] + os.pathsep + marker)

    def find_processes(directory):
        names = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid == os.getpid() or process.status() == psutil.STATUS_ZOMBIE:
                    continue
                is_inside = Path(process.cwd()).is_relative_to(directory)
                if is_inside or marker in process.environ().get("PATH", ""):
                    names.append(process.name())
        return names

    return find_processes
