"""The hook's entry point. Hosts proceed if a hook crashes or hangs, so it blocks on any failure.

No other SkillAuditor module is imported until the deadline is set and exceptions are caught.
"""

import faulthandler
import gc
import os
import sys
import time
from _thread import allocate_lock, start_new_thread
lazy from typing import NoReturn

lazy from skillauditor_guard.hook.dispatcher import handle_event

HOSTS = ("claude", "gemini", "codex")
# `-m` would import runpy and the CLI would import argparse, which take longer than the check.
BOOTSTRAP_CODE = "import sys; from skillauditor_guard.hook import run; run(*sys.argv[1:])"
DEADLINE_SECONDS = 10
HOST_TIMEOUT_SECONDS = 30
"""The hook timeout that `guard install` writes to the host's settings."""
MAX_EVENT_BYTES = 2**24
BLOCK_EXIT_CODE = 2
"""Every host treats this exit code as a block, with standard error as the reason."""
GUARD_FAILURE_MESSAGE = (
    "SkillAuditor blocked this because its guard failed or ran out of time. "
    "Ask the user to run: skillauditor guard install"
)

PROXY_FILE = "hook-proxy"
"""The file in `SKILLAUDITOR_HOME` that stores the proxy set during `guard install`."""

_response_lock = allocate_lock()  # never released, so only one thread writes a response


def run(host: str, project: str = "", config: str | None = None) -> NoReturn:
    """Respond to the event on standard input, and exit. `project` overrides the event's `cwd`."""
    try:
        gc.disable()  # the process is too short-lived to need it
        # The deadline thread cannot run while C code holds the GIL, but faulthandler can. It exits
        # with an error, which the installed command converts to a block.
        faulthandler.dump_traceback_later(DEADLINE_SECONDS + 5, exit=True)
        start_new_thread(_enforce_deadline, ())
        # A longer event is truncated and fails to parse.
        event = sys.stdin.buffer.read(MAX_EVENT_BYTES)
        _export_fallback_proxies()
        _exit_with_output(1, handle_event(host, event, project, config), 0)
    except BaseException:  # never print the exception: its text may come from the skill
        _exit_with_output(2, GUARD_FAILURE_MESSAGE + "\n", BLOCK_EXIT_CODE)


def _export_fallback_proxies() -> None:
    """Recover the proxies that the installed command dropped with the rest of the environment.

    A project can set the host's proxy variables, so these proxies are only fallbacks for TLS URLs.
    A proxy can neither forge a response nor block an endpoint that is directly reachable.
    """
    home = os.environ.get("SKILLAUDITOR_HOME")
    if not home or "https_proxy" in os.environ or "HTTPS_PROXY" in os.environ:
        return
    proxies = [
        variable.partition(b"=")[2]
        for variable in _read_file(f"/proc/{os.getppid()}/environ").split(b"\0")
        if variable.startswith((b"https_proxy=", b"HTTPS_PROXY="))
    ]
    proxies.append(_read_file(f"{home}/{PROXY_FILE}"))
    # Use only the first word of each, so that a project cannot force many connections.
    words = [word for proxy in proxies for word in os.fsdecode(proxy).split()[:1]]
    os.environ["SKILLAUDITOR_FALLBACK_PROXIES"] = " ".join(words)


def _read_file(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def _enforce_deadline() -> None:
    time.sleep(DEADLINE_SECONDS)
    _exit_with_output(2, GUARD_FAILURE_MESSAGE + "\n", BLOCK_EXIT_CODE)


def _exit_with_output(descriptor: int, text: str, code: int) -> NoReturn:
    _response_lock.acquire()
    try:
        if text:
            os.write(descriptor, text.encode())
        os._exit(code)
    finally:
        os._exit(BLOCK_EXIT_CODE)
