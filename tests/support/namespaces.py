"""Runs a program without a network, and forwards selected ports to it through Unix sockets."""

import select
import socket
import subprocess
import threading
from concurrent.futures import Future
from contextlib import suppress

NO_NETWORK = ("unshare", "--map-root-user", "--net")


def enable_loopback():
    """Enable the loopback interface, which is down in a new network namespace."""
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def run_in_background(function, *arguments):
    """Call `function` in a daemon thread, so that a blocked call cannot prevent exit."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def forward_connections(listener, family, target):
    while True:
        run_in_background(_relay, listener.accept()[0], family, target)


def _relay(client, family, target):
    with client, socket.socket(family) as server, suppress(OSError):
        server.connect(target)
        while True:
            for source in select.select([client, server], [], [])[0]:
                if not (data := source.recv(65536)):
                    return
                (server if source is client else client).sendall(data)
