"""Ports and HTTP requests on the loopback interface."""

import socket
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

lazy import requests

HOST = "127.0.0.1"

_DIRECT_OPENER = build_opener(ProxyHandler({}))


def find_free_port(preferred: int | None = None) -> int:
    """Return `preferred` if it is free, or else any free port."""
    try:
        with socket.create_server((HOST, preferred or 0)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        if not preferred:
            raise
        return find_free_port()


def create_direct_session() -> requests.Session:
    """Return a session that uses no proxy and sends no `.netrc` credentials."""
    session = requests.Session()
    session.trust_env = False
    return session


def fetch_url(url: str, body: bytes | None = None, timeout: float = 60) -> bytes:
    """GET `url`, or POST the JSON `body` to it, without a proxy. Raise `OSError` on failure."""
    request = Request(url, body, {"Content-Type": "application/json"})
    try:
        with _DIRECT_OPENER.open(request, timeout=timeout) as response:
            return bytes(response.read())
    except HTTPException as error:
        raise ConnectionError(f"malformed HTTP response from {url}") from error


def is_reachable(url: str, body: bytes | None = None) -> bool:
    """Return whether `fetch_url` succeeds within 2 seconds."""
    try:
        fetch_url(url, body, timeout=2)
    except HTTPError as error:
        error.close()
        return False
    except OSError:
        return False
    return True
