"""Ledger's real Ethereum app, on an emulated Flex whose screen is read and touched.

Speculos listens on every interface, so it gets a network namespace of its own. Run as a script,
this file is what starts it there, and joins its two ports to Unix sockets.
"""

import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from skillauditor_deploy.local import loopback
from skillauditor_deploy.local.process import ManagedProcess
from support.namespaces import NO_NETWORK, enable_loopback, forward_connections, run_in_background
from support.venvs import install_tool

VERSION = "0.27.1"
PORTS = {"apdu": 9999, "api": 5000}

SETTINGS, BACK, NEXT, REJECT = (405, 75), (50, 50), (430, 550), (80, 550)


def install_speculos():
    # Its dependency pygame has no wheel for Python 3.15.
    return install_tool(f"speculos=={VERSION}", python_version="3.12") / "speculos"


@contextmanager
def start_speculos(app, mnemonic):
    emulator = [
        install_speculos(),
        "--display",
        "headless",
        "--model",
        "flex",
        "--seed",
        mnemonic,
        app,
    ]
    with ExitStack() as stack:
        directory = stack.enter_context(TemporaryDirectory())
        importable = ["env", f"PYTHONPATH={Path(__file__).parents[1]}"]
        isolated = [*NO_NETWORK, *importable, sys.executable, "-P", __file__, directory]
        child = stack.enter_context(
            ManagedProcess("Speculos", [*isolated, *emulator], cwd=Path(directory))
        )
        addresses = []
        for name in PORTS:
            listener = stack.enter_context(socket.create_server((loopback.HOST, 0)))
            stack.callback(listener.shutdown, socket.SHUT_RDWR)
            run_in_background(forward_connections, listener, socket.AF_UNIX, f"{directory}/{name}")
            addresses.append(f"{loopback.HOST}:{listener.getsockname()[1]}")
        flex = Flex(*addresses)
        child.wait_until(lambda: loopback.is_reachable(f"{flex.api}/events") and flex.is_home())
        yield flex


class Flex:
    def __init__(self, address, api):
        self.address, self.api = address, f"http://{api}"

    def is_home(self):
        return "Quit app" in self.read_screen()

    def read_screen(self):
        """Return the lines on the screen, once it has stopped changing."""
        return [event["text"].strip() for event in self._read_stable_events()]

    def tap_screen(self, target, hold=0.1):
        """Tap `target`, a point or a line's text, and wait for the screen to change."""
        before = self._read_stable_events()
        if isinstance(target, str):
            line = next(event for event in before if event["text"].strip() == target)
            target = (line["x"] + line["w"] // 2, line["y"] + line["h"] // 2)
        self._press(*target, hold)
        deadline = time.monotonic() + 15
        while self._read_stable_events() == before:
            assert time.monotonic() < deadline, f"nothing follows {self.read_screen()}"

    def toggle_setting(self, setting):
        self.tap_screen(SETTINGS)
        while not (
            matches := [e for e in self._read_stable_events() if e["text"].strip() == setting]
        ):
            self.tap_screen(NEXT)
        self._press(420, matches[0]["y"] + 16, 0.1)
        time.sleep(0.5)  # a switch changes no text that could be waited for
        self.tap_screen(BACK)

    def run_with_prompts(self, action, *, approve=True):
        """Run `action` and respond to the device's prompts. Return its future and the pages."""
        future, pages = run_in_background(action), []
        deadline = time.monotonic() + 60
        while not (future.done() & ("Quit app" in (page := self.read_screen()))):
            assert time.monotonic() < deadline, f"stuck at {page}, after {pages}"
            if step := self._choose_tap(page, approve):
                pages.append(page)
                self.tap_screen(*step)
        return future, pages

    def _choose_tap(self, page, approve):
        if "Hold to sign" in page:
            return ("Hold to sign", 3) if approve else (REJECT,)
        for button in ("Continue anyway", "Yes, reject"):
            if button in page:
                return (button,)
        if "Go to settings" in page:
            return ("Reject transaction",)
        return (NEXT,) if "Reject" in page else None

    def _press(self, x, y, hold):
        touch = {"action": "press-and-release", "x": x, "y": y, "delay": hold}
        loopback.fetch_url(f"{self.api}/finger", json.dumps(touch).encode())

    def _read_stable_events(self):
        previous, deadline = None, time.monotonic() + 15
        while time.monotonic() < deadline:
            current = json.loads(loopback.fetch_url(f"{self.api}/events?currentscreenonly=true"))
            if current.get("events") and current == previous:
                return current["events"]
            previous = current
            time.sleep(0.2)
        raise TimeoutError(f"the screen does not settle: {previous}")


def _run_in_namespace(directory, *command):
    enable_loopback()
    for name, port in PORTS.items():
        listener = socket.create_server(f"{directory}/{name}", family=socket.AF_UNIX)
        run_in_background(forward_connections, listener, socket.AF_INET, (loopback.HOST, port))
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(_run_in_namespace(*sys.argv[1:]))
