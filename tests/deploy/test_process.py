"""Supervision of child processes."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from skillauditor_deploy.errors import ProgramError
from skillauditor_deploy.local import process as process_module
from skillauditor_deploy.local.process import ManagedProcess, acquire_file_lock
from support.polling import wait_until


def create_shell_process(script, **options):
    return ManagedProcess("the script", ["sh", "-c", script], **options)


def test_stop_terminates_grandchildren(tmp_path, process_finder):
    with create_shell_process("sleep 60 & sleep 60"):
        wait_until(lambda: process_finder(tmp_path).count("sleep") == 2)
    wait_until(lambda: not process_finder(tmp_path))


def test_stop_kills_process_that_ignores_signal(tmp_path, monkeypatch, process_finder):
    monkeypatch.setattr(process_module, "STOP_TIMEOUT_SECONDS", 0.2)
    with create_shell_process("trap '' TERM; sleep 60"):
        wait_until(lambda: "sleep" in process_finder(tmp_path))
    wait_until(lambda: not process_finder(tmp_path))


def test_process_outlives_thread_that_started_it():
    child = create_shell_process("sleep 0.3")
    with ThreadPoolExecutor() as pool:
        pool.submit(child.start).result()
    with pytest.raises(ProgramError, match="exited with status 0"):
        child.wait_until(lambda: False)
    child.stop()


def test_lock_is_held_until_orphan_exits(tmp_path, process_finder):
    parent_script = """
import time, pathlib
from skillauditor_deploy.local.process import ManagedProcess, acquire_file_lock
slow = "trap 'sleep 0.5; touch saved; exit' TERM; touch running; sleep 60 & wait"
child = ManagedProcess("slow", ["sh", "-c", slow])
lock_file = acquire_file_lock(pathlib.Path("lock"), "it")
child.start(lock_file=lock_file)
time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", parent_script], cwd=tmp_path) as parent:
        wait_until((tmp_path / "running").exists)
        parent.send_signal(signal.SIGKILL)
    with acquire_file_lock(tmp_path / "lock", "it"):
        assert (tmp_path / "saved").exists()
    wait_until(lambda: not process_finder(tmp_path))


def test_run_error_quotes_output_of_current_run(tmp_path):
    log = tmp_path / "log"
    log.write_text("error: from an earlier run\n")
    with pytest.raises(ProgramError, match=r"status 3: disk full \(see .*log\)$"):
        create_shell_process("echo disk full; exit 3", log_path=log).run()


def test_start_leaves_no_watchdog_when_program_is_missing(tmp_path, process_finder):
    with (
        pytest.raises(ProgramError, match="cannot start it"),
        ManagedProcess("it", [tmp_path / "absent"]),
    ):
        pass
    assert process_finder(tmp_path) == []
