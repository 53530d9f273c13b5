"""Two RPC endpoints that are slow, limited or failing. One of them always answers."""

import json
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from threading import Thread
from typing import Any, Self

from benchmarks.soak.counters import SoakCounters
from skillauditor_deploy.local import loopback

FAULTS = ("slow", "range limit", "one down", "no logs", "one flaky", "none")
LATENCY_SECONDS = 1.1
MAX_RANGE_BLOCKS = 2  # the soak's chain makes far fewer blocks than a public one


class FaultyEndpoints:
    """Serves the paths `/0` and `/1`, and forwards what the current fault lets through."""

    def __init__(self, upstream_url: str, counters: SoakCounters, random: Random) -> None:
        self._upstream_url, self._counters, self._random = upstream_url, counters, random
        self._pending_faults: list[str] = []
        self._fault = "none"
        endpoints = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                with suppress(OSError, ValueError):  # the client cancelled the request
                    request = self.rfile.read(int(self.headers["Content-Length"]))
                    status, body = endpoints.build_response(self.path, request)
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *_: Any) -> None:
                """Log nothing."""

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        self._server = Server((loopback.HOST, 0), Handler)
        self.urls = [f"http://{loopback.HOST}:{self._server.server_port}/{n}" for n in range(2)]

    def __enter__(self) -> Self:
        self.change_fault()
        Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def change_fault(self) -> None:
        """Switch to the next fault, in a random order that has each of them once."""
        if not self._pending_faults:
            self._pending_faults = self._random.sample(FAULTS, len(FAULTS))
        self._fault = self._pending_faults.pop()
        self._counters.increment_counter(f"endpoint faults: {self._fault}")

    def build_response(self, path: str, request: bytes) -> tuple[int, bytes]:
        """Return the HTTP status and body for a JSON-RPC `request`."""
        fault, call = self._fault, json.loads(request)
        is_failing = fault == "one down" or (fault == "one flaky" and self._random.random() < 0.3)
        if is_failing and path == "/0":
            return 503, b""
        if fault == "slow":
            time.sleep(LATENCY_SECONDS)
        if call["method"] == "eth_getLogs" and fault in ("range limit", "no logs"):
            first, last = (int(call["params"][0][key], 16) for key in ("fromBlock", "toBlock"))
            if fault == "no logs":
                return _build_error("eth_getLogs is disabled")
            if last - first >= MAX_RANGE_BLOCKS:
                return _build_error(f"max block range {MAX_RANGE_BLOCKS}")
            time.sleep(LATENCY_SECONDS / 2)
        return 200, loopback.fetch_url(self._upstream_url, request)


def _build_error(message: str) -> tuple[int, bytes]:
    error = {"code": -32600, "message": message}
    return 400, json.dumps({"jsonrpc": "2.0", "id": 1, "error": error}).encode()
