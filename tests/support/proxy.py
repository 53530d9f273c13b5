"""A fault-injecting HTTP proxy on loopback, for JSON-RPC and for a node's routes.

    with Proxy(chain.url) as proxy:
        proxy.add_rule("eth_getLogs", rewrite_result(lambda logs: logs[:-1]))
        proxy.add_rule("/v1/log", respond_with_error(status=503), times=2)

A hook takes a `ProxyRequest` and returns a `ProxyResponse`, or None to close the connection.
"""

import json
import math
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Lock, Thread
from typing import NamedTuple
from urllib.parse import urlsplit

# Delays and streams are bounded, so that a client with no limit fails its test.
MAX_DELAY_SECONDS = 60
MAX_RESPONSE_BYTES = 256 * 2**20


class ProxyResponse(NamedTuple):
    status: int
    body: bytes | Iterable[bytes]
    """Bytes, or chunks to send one at a time with no length."""
    headers: tuple[tuple[str, str], ...] = ()


class ProxyRequest:
    def __init__(self, proxy, path, body):
        self.path, self.body, self.time = path, body, time.monotonic()
        self._proxy = proxy
        call = {}
        with suppress(ValueError):
            call = json.loads(body or "{}")
        self.call = call if isinstance(call, dict) and "jsonrpc" in call else None
        self.name = self.call["method"] if self.call else urlsplit(path).path
        """The JSON-RPC method, or else the route."""
        self.params = self.call.get("params", []) if self.call else []

    def forward(self, params=None):
        """Return the upstream response, to other `params` if given. Drop an RPC URL's path."""
        body = self.body if params is None else json.dumps({**self.call, "params": params})
        with closing(HTTPConnection(self._proxy.upstream, timeout=MAX_DELAY_SECONDS)) as upstream:
            path = "/" if self.call else self.path
            headers = {"Content-Type": "application/json"}
            upstream.request("POST" if body else "GET", path, body or None, headers)
            response = upstream.getresponse()
            return ProxyResponse(response.status, response.read())

    def wait(self, seconds):
        """Sleep, and return False if the proxy closed meanwhile."""
        return not self._proxy.closed.wait(seconds)


class Proxy:
    def __init__(self, upstream, tls_context=None, port=0):
        """With `tls_context` it accepts CONNECT, and is itself the server behind the tunnel."""
        self.tls_context = tls_context
        self.upstream = urlsplit(upstream).netloc
        self.requests = []
        self.closed = Event()
        self._rules, self._errors, self._lock = [], [], Lock()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.proxy = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()
        if self._errors:  # else a broken hook would pass for a dropped connection
            raise self._errors[0]

    def serve_tls(self, context):
        """Accept only TLS connections. Call it before entering the proxy."""
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def add_rule(self, match, hook, times=math.inf):
        """`match` is the start of a method or route ("" for all), or a test of the request.

        The newest rule that matches applies.
        """
        predicate = match if callable(match) else lambda request: request.name.startswith(match)
        with self._lock:
            self._rules.insert(0, [predicate, hook, times])

    def clear(self):
        """Delete the rules and the requests."""
        with self._lock:
            self._rules, self.requests = [], []

    def get_requests(self, name=""):
        return [request for request in self.requests if request.name.startswith(name)]

    def handle_request(self, request):
        try:
            return self._select_hook(request)(request)
        except OSError:  # the upstream server is down, so drop the connection
            return None
        except Exception as error:
            self._errors.append(error)
            return None

    def _select_hook(self, request):
        with self._lock:
            self.requests.append(request)
            for rule in self._rules:
                predicate, hook, times = rule
                if times and predicate(request):
                    rule[2] -= 1
                    return hook
        return ProxyRequest.forward


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        proxy = self.server.proxy
        with suppress(OSError):  # clients are expected to disconnect
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if response := proxy.handle_request(ProxyRequest(proxy, self.path, body)):
                self._send_response(response)

    do_POST = do_GET  # noqa: N815

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with (
            suppress(OSError),
            self.server.proxy.tls_context.wrap_socket(self.connection, server_side=True) as tunnel,
        ):
            _Handler(tunnel, self.client_address, self.server)

    def _send_response(self, response):
        has_length = isinstance(response.body, bytes)
        self.send_response(response.status)
        for header in (("Content-Type", "application/json"), *response.headers):
            self.send_header(*header)
        if has_length:
            self.send_header("Content-Length", str(len(response.body)))
        self.end_headers()
        for chunk in [response.body] if has_length else response.body:
            self.wfile.write(chunk)

    def log_message(self, *_):
        """Log nothing: the proxy records its requests."""


def rewrite_result(change):
    """Return a hook that applies `change` to an RPC result or a route's JSON."""

    def hook(request):
        response = request.forward()
        document = json.loads(response.body)
        if not request.call:
            document = change(document)
        elif "result" in document:
            document["result"] = change(document["result"])
        return ProxyResponse(response.status, json.dumps(document).encode())

    return hook


def respond_with(body, status=200, headers=()):
    return lambda request: ProxyResponse(status, body, headers)


def respond_with_error(message="refused", *, code=-32000, status=200):
    """Return a hook that responds with a JSON-RPC error."""

    def hook(request):
        error = {"code": code, "message": message}
        document = {"jsonrpc": "2.0", "id": (request.call or {}).get("id"), "error": error}
        return ProxyResponse(status, json.dumps(document).encode())

    return hook


def drop_connection():
    """Return a hook that closes the connection without a response."""
    return lambda request: None


def delay_response(seconds):
    return lambda request: request.forward() if request.wait(seconds) else None


def hang_connection():
    """Return a hook that keeps the connection open without a response."""
    return delay_response(MAX_DELAY_SECONDS)


def throttle_response(seconds):
    """Return a hook that sends the upstream response at one byte every `seconds`."""

    def hook(request):
        status, body, _ = request.forward()
        return ProxyResponse(status, (bytes([byte]) for byte in body if request.wait(seconds)))

    return hook


def stream_unbounded_response():
    """Return a hook that sends whitespace as fast as the client reads it."""
    chunk = b" " * 2**16
    return lambda request: ProxyResponse(
        200, (chunk for _ in range(MAX_RESPONSE_BYTES // len(chunk)))
    )
