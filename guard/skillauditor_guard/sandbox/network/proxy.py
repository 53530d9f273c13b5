"""The sandbox's only route to the network: an HTTP proxy that allows declared hosts."""

import select
import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import BufferedReader

from skillauditor.permissions import is_host_allowed
from skillauditor_guard.sandbox.denials import DenialLog
from skillauditor_guard.sandbox.network.addresses import is_global_address
from skillauditor_guard.sandbox.network.http_parser import (
    MAX_HEAD_BYTES,
    ProxyRequestError,
    parse_authority,
    read_request_head,
    rewrite_request,
    split_url,
)
from skillauditor_guard.sandbox.network.local_addresses import get_local_addresses
from skillauditor_guard.sandbox.network.tls_sni import HANDSHAKE_RECORD_TYPE, read_client_hello

MAX_CONNECTIONS = 128
TIMEOUT_SECONDS = 30.0


class Proxy:
    """Forwards connections to the hosts that `rules` allow, with one thread for each."""

    def __init__(
        self, rules: Sequence[str], destinations: Mapping[str, tuple[str, int]], denials: DenialLog
    ) -> None:
        """`destinations` gives the host and port for each local address of the proxy."""
        self._rules, self._destinations, self._denials = rules, destinations, denials
        self._connection_slots = threading.Semaphore(MAX_CONNECTIONS)
        self._connections: set[socket.socket] = set()
        self._closed = False

    def accept_connection(self, listener: int) -> bool:
        """Accept one client, or return False if resources are exhausted, which leaves it queued."""
        if not self._connection_slots.acquire(blocking=False):
            return False
        server = socket.socket(fileno=listener)
        try:
            threading.Thread(target=self._serve, args=(server.accept()[0],), daemon=True).start()
        except OSError, RuntimeError:  # the client disconnected, or no descriptor or thread is left
            self._connection_slots.release()
            return False
        finally:
            server.detach()
        return True

    def close(self) -> None:
        """Shut down every open connection, and reject new ones."""
        self._closed = True
        for connection in self._connections.copy():
            _shut_down(connection, socket.SHUT_RDWR)

    @contextmanager
    def _track_connection(self, connection: socket.socket) -> Iterator[socket.socket]:
        self._connections.add(connection)
        try:
            if self._closed:
                raise ConnectionAbortedError
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield connection
        finally:
            self._connections.discard(connection)
            connection.close()

    def _serve(self, client: socket.socket) -> None:
        try:
            with (
                suppress(OSError, RuntimeError),
                self._track_connection(client),
                client.makefile("rb") as reader,
            ):
                try:
                    self._handle_client(client, reader)
                except ProxyRequestError as error:
                    client.sendall(error.build_response())
                    # Closing with unread input would reset the connection and discard the response.
                    client.shutdown(socket.SHUT_WR)
                    client.settimeout(1)
                    reader.read(16 * MAX_HEAD_BYTES)
        finally:
            self._connection_slots.release()

    def _handle_client(self, client: socket.socket, reader: BufferedReader) -> None:
        head, is_connect = None, False
        if destination := self._destinations.get(client.getsockname()[0]):
            host, port = destination
            authority = (f"[{host}]" if ":" in host else host).encode()
        else:
            client.settimeout(TIMEOUT_SECONDS)
            head = read_request_head(reader)
            client.settimeout(None)
            if is_connect := head.method == b"CONNECT":
                authority, head = head.target, None
            else:
                authority, path = split_url(head.target)
                head = head._replace(target=path)
            host, port = parse_authority(authority)
        with self._track_connection(self._connect(host, port)) as server:
            if is_connect:
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            if head is None and port != 80:
                _relay(self._iter_tunnel_data(reader, host, port), client, server, tunnel=True)
                return
            # Some clients tunnel plain HTTP too, which is rewritten in the same way.
            rewritten_head, body = rewrite_request(
                head or read_request_head(reader), authority.removesuffix(b":80"), reader
            )
            server.sendall(rewritten_head)
            _relay(body, client, server, tunnel=False)

    def _iter_tunnel_data(self, reader: BufferedReader, host: str, port: int) -> Iterator[bytes]:
        """Yield the client's data after checking the TLS server name, as sites share addresses."""
        if (first := reader.peek(1)[:1]) == HANDSHAKE_RECORD_TYPE or (first and port == 443):
            hello, names = read_client_hello(reader)
            if names != [host] and (names != [] or not is_global_address(host)):
                self._denials.record_sni_denial(host, port, names)
                raise ConnectionAbortedError
            yield hello
        yield from iter(reader.read1, b"")

    def _connect(self, host: str, port: int) -> socket.socket:
        # Before the DNS lookup, which can leak data.
        if not is_host_allowed(self._rules, host, port):
            self._denials.record_host_denial(host, port, None)
            raise ProxyRequestError(
                "403 Forbidden", f"the skill's manifest does not allow {host}:{port}"
            )
        try:
            addresses = socket.getaddrinfo(host.encode(), port, type=socket.SOCK_STREAM)
        except OSError as error:
            raise ProxyRequestError("502 Bad Gateway", f"cannot resolve {host}") from error
        local_addresses = get_local_addresses()
        for *_, address in addresses:
            if (
                not is_global_address(text := str(address[0]))
                or text.removeprefix("::ffff:") in local_addresses
            ):
                self._denials.record_host_denial(host, port, text)
                raise ProxyRequestError("403 Forbidden", f"{host} has a local or private address")
        deadline = time.monotonic() + TIMEOUT_SECONDS
        for attempt_index, (family, kind, protocol, _, address) in enumerate(addresses):
            if self._closed or (remaining_seconds := deadline - time.monotonic()) <= 0:
                break
            with suppress(OSError), socket.socket(family, kind, protocol) as attempt:
                # Leave time for the next address.
                attempt.settimeout(remaining_seconds / min(len(addresses) - attempt_index, 3))
                attempt.connect(address)
                return attempt.dup()
        raise ProxyRequestError("502 Bad Gateway", f"cannot connect to {host}:{port}")


def _relay(
    upload: Iterator[bytes], client: socket.socket, server: socket.socket, *, tunnel: bool
) -> None:
    def send_upload() -> None:
        with suppress(OSError):
            try:
                for data in upload:
                    server.sendall(data)
            except OSError:
                server.shutdown(socket.SHUT_WR)
            if tunnel:
                _shut_down(server, socket.SHUT_WR)
            while client.recv(2**16):  # discard everything after the first request
                pass

    sender = threading.Thread(target=send_upload, daemon=True)
    sender.start()
    poller = select.poll()
    poller.register(server, select.POLLIN)
    with suppress(OSError):
        while True:
            # An idle server must not occupy the slot of a client that has disconnected.
            has_client_left = not sender.is_alive()
            if poller.poll(TIMEOUT_SECONDS * 1000):
                if not (data := server.recv(2**16)):
                    break
                client.sendall(data)
            elif has_client_left:
                break
    _shut_down(client, socket.SHUT_WR)
    sender.join(TIMEOUT_SECONDS)
    _shut_down(client, socket.SHUT_RDWR)
    _shut_down(server, socket.SHUT_RDWR)
    sender.join()


def _shut_down(connection: socket.socket, how: int) -> None:
    with suppress(OSError):
        connection.shutdown(how)
