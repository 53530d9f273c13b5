"""Ports for servers that take long to start."""

import socket

from skillauditor_deploy.local import loopback


def reserve_port():
    """Return a port in TIME_WAIT, which the kernel gives to no other `bind(0)` for a minute.

    A server can still listen on it with SO_REUSEADDR.
    """
    with (
        socket.create_server((loopback.HOST, 0)) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        listener.accept()[0].close()
        return listener.getsockname()[1]
