"""Opens the listening socket and runs Uvicorn for the node and the intake service."""

import gc
import socket

lazy import uvicorn
lazy from starlette.types import ASGIApp

from skillauditor.errors import ConfigError
from skillauditor.util.text import escape_unprintable
lazy from skillauditor_indexer.server.http_protocol import LimitedHttpProtocol


def run_server(
    app: ASGIApp,
    listener: socket.socket,
    *,
    max_connections: int,
    shutdown_timeout_seconds: int,
    trust_proxy_headers: bool,
) -> None:
    """Serve `app` until interrupted, then drain for at most `shutdown_timeout_seconds`.

    With `trust_proxy_headers`, accept `X-Forwarded-For` from loopback or `FORWARDED_ALLOW_IPS`.
    """
    settings = uvicorn.Config(
        app,
        http=LimitedHttpProtocol,
        log_config=None,
        access_log=False,  # An audit ID in a URL grants read access to the audit.
        limit_concurrency=max_connections,
        proxy_headers=trust_proxy_headers,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=shutdown_timeout_seconds,
    )
    gc.freeze()  # Otherwise each full collection traverses every module while requests wait.
    uvicorn.Server(settings).run([listener])


def open_listener(address: str, setting: str) -> socket.socket:
    """Bind a socket to `address`, or raise ConfigError that names the config key `setting`."""
    host, _, port = address.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 65536):
        raise ConfigError(f"{setting} is '{escape_unprintable(address)}'; expected HOST:PORT")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), int(port)), family=family, backlog=2048)
    except OSError as error:
        raise ConfigError(
            f"cannot listen on {escape_unprintable(address)}: {error.strerror}"
        ) from error
