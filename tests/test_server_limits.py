"""The limits that the docs state, on the real node and intake, with peak memory measured."""

import base64
import io
import json
import re
import socket
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import httpx
import psycopg
import pytest

from skillauditor_deploy.anvil import Anvil
from skillauditor_intake.api.app import MAX_CONNECTIONS
from support.devnet import Devnet
from support.intake import open_intake_environment
from support.polling import wait_until
from support.skills import SKILL_MD, make_zip
from support.world_id import FakeWorldIdServer

MIB = 2**20
TIMEOUT_SECONDS = 20
STREAM_PART_COUNT = 2048  # parts of 64 KiB: more than either server may buffer
PART = b"a" * 2**16
CHUNK = b"10000\r\n" + PART + b"\r\n"


class Server(NamedTuple):
    url: str
    pid: int
    route: str
    """A route that reads a request body."""
    headers: dict

    def send_request(self, path, body=None, headers=None):
        return httpx.request(
            "GET" if body is None else "POST",
            self.url + path,
            content=body,
            headers=self.headers if headers is None else headers,
            timeout=TIMEOUT_SECONDS,
            trust_env=False,
            verify=False,  # there is no TLS, and loading certificates is slow
        )

    def connect(self):
        return socket.create_connection(("127.0.0.1", httpx.URL(self.url).port), TIMEOUT_SECONDS)

    def build_request_head(self, *lines):
        header_lines = [f"{name}: {value}" for name, value in self.headers.items()]
        return "\r\n".join(
            [f"POST {self.route} HTTP/1.1", "Host: a.example", *header_lines, *lines]
        ).encode()

    def stream_oversized_request(self, prefix, part):
        """Return the response's status, and whether the server disconnected before the end."""
        with self.connect() as connection:
            is_disconnected = False
            try:
                for data in (prefix, *repeat(part, STREAM_PART_COUNT)):
                    connection.sendall(data)
            except ConnectionError:
                is_disconnected = True
            return int(connection.recv(4096).split()[1]), is_disconnected

    @contextmanager
    def assert_memory_growth(self, mib):
        """Assert that peak memory grows by at most `mib`, and that the server stays healthy."""
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")  # resets the peak
        before = self._read_peak_mib()
        yield
        print(f"grew by {(growth_mib := self._read_peak_mib() - before)} MiB")
        assert growth_mib <= mib
        wait_until(lambda: self.send_request("/healthz").is_success)

    def _read_peak_mib(self):
        return (
            int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) >> 10
        )


@pytest.fixture(scope="module")
def servers(tmp_path_factory, postgres):
    directory = tmp_path_factory.mktemp("limits")
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE server_limits")
    database_url = f"{postgres.url.rpartition('/')[0]}/server_limits"
    with (
        pytest.MonkeyPatch.context() as patch,
        Anvil(31337, block_time=None) as chain,
        Anvil(31338, block_time=None) as ens_chain,
        FakeWorldIdServer(directory) as world_id_server,
    ):
        patch.setenv("SKILLAUDITOR_HOME", str(directory / "state"))
        devnet = Devnet(directory, chain, ens_chain)
        devnet.configure(world_id=world_id_server.build_config_table())
        with (
            devnet.start_node(database_url) as node,
            open_intake_environment(devnet, database_url) as intake,
        ):
            yield {
                "node": Server(node.url, node.process.pid, "/v1/verify", {}),
                "intake": Server(
                    intake.url, intake.start_service().pid, "/v1/submit", intake.auth_headers
                ),
            }


@pytest.fixture(params=["node", "intake"])
def server(servers, request):
    return servers[request.param]


@pytest.fixture
def node(servers):
    return servers["node"]


@pytest.fixture
def intake(servers):
    return servers["intake"]


def get_error_message(response, status):
    assert response.status_code == status, response.text
    return response.json()["error"]


def make_content_body(size):
    return json.dumps({"skillContent": "x" * (size - len('{"skillContent": ""}'))})


def make_archive_body(data):
    return json.dumps({"skillArchive": base64.b64encode(data).decode()})


def make_zero_archive(mib):
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("SKILL.md", "w") as member,
    ):
        member.writelines(repeat(bytes(MIB), mib))
    return buffer.getvalue()


def make_files(count):
    return {"SKILL.md": SKILL_MD} | {str(n): "" for n in range(count - 1)}


@pytest.mark.parametrize(
    ("prefix", "part"),
    [
        (b"GET /", PART),
        (b"GET / HTTP/1.1\r\nX: ", PART),
        (b"GET / HTTP/1.1\r\n", b"X: y\r\n" * 10**4),
    ],
    ids=["url", "header", "headers"],
)
def test_server_rejects_unterminated_head(server, prefix, part):
    with server.assert_memory_growth(20):
        assert server.stream_oversized_request(prefix, part) == (400, True)


@pytest.mark.parametrize(
    ("framing", "part"),
    [("Transfer-Encoding: chunked", CHUNK), (f"Content-Length: {2**40}", PART)],
    ids=["chunked", "stated"],
)
def test_server_rejects_unterminated_body(server, framing, part):
    with server.assert_memory_growth(30):
        status, is_disconnected = server.stream_oversized_request(
            server.build_request_head(framing, "", ""), part
        )
    assert (status, is_disconnected) == (413, True)


def test_server_rejects_unterminated_trailers(server):
    prefix = server.build_request_head("Transfer-Encoding: chunked", "", "0", "X: ")
    with server.assert_memory_growth(20):
        assert server.stream_oversized_request(prefix, PART) == (400, True)


def test_server_enforces_head_size_limit(server):
    assert server.send_request("/healthz", headers={"X": "a" * 60_000}).status_code == 200
    assert server.send_request("/healthz", headers={"X": "a" * 70_000}).status_code == 400


def test_server_enforces_pipelining_limit(server):
    request = b"GET /healthz HTTP/1.1\r\n\r\n"
    with server.assert_memory_growth(20):
        assert server.stream_oversized_request(b"", request * 2000) == (400, True)


def test_server_closes_idle_connections(servers):
    with ExitStack() as stack:
        idle_connections = []
        for server in servers.values():
            for prefix in (b"", b"GET / HTTP/1.1\r\nX: "):
                idle_connections.append(stack.enter_context(server.connect()))
                idle_connections[-1].sendall(prefix)
        for connection in idle_connections:
            with suppress(ConnectionResetError):
                assert connection.recv(1) == b""  # or else it times out


def test_node_enforces_body_size_limit(node):
    with node.assert_memory_growth(20):
        assert node.send_request(node.route, make_content_body(MIB)).status_code == 200
        assert "1 MiB" in get_error_message(
            node.send_request(node.route, make_content_body(MIB + 1)), 413
        )
        assert get_error_message(node.send_request(node.route, b'{"x":' + b"[" * (MIB - 5)), 400)


@pytest.mark.parametrize(
    ("query", "maximum", "excess"),
    [
        ("/v1/skills?limit=", 100, 101),
        ("/v1/skills?page=", 10**9, 10**9 + 1),
        ("/v1/skills?q=", "a" * 200, "a" * 201),
        ("/v1/log?limit=", 10_000, 10_001),
    ],
    ids=["limit", "page", "search", "feed"],
)
def test_node_enforces_query_parameter_limits(node, query, maximum, excess):
    with node.assert_memory_growth(20):
        assert node.send_request(f"{query}{maximum}").status_code == 200
        assert re.search(
            r"<= \d+ - at `\$\.\w+`", get_error_message(node.send_request(f"{query}{excess}"), 400)
        )
        assert get_error_message(node.send_request(query + "9" * 5000), 400)


def test_intake_enforces_body_size_limit(intake):
    with intake.assert_memory_growth(200):
        assert intake.send_request(intake.route, make_content_body(8 * MIB)).status_code == 202
        assert "8,388,608" in get_error_message(
            intake.send_request(intake.route, make_content_body(8 * MIB + 1)), 413
        )


def test_intake_enforces_expanded_archive_size_limit(intake):
    with intake.assert_memory_growth(30):
        for mib in (17, 256):
            assert "16 MiB" in get_error_message(
                intake.send_request(intake.route, make_archive_body(make_zero_archive(mib))), 413
            )
    with intake.assert_memory_growth(200):
        assert (
            intake.send_request(intake.route, make_archive_body(make_zero_archive(16))).status_code
            == 202
        )


def test_intake_rejects_archive_that_understates_its_size(intake):
    bomb = make_zero_archive(128).replace(
        (128 * MIB).to_bytes(4, "little"), MIB.to_bytes(4, "little")
    )
    with intake.assert_memory_growth(30):
        assert "not of the size" in get_error_message(
            intake.send_request(intake.route, make_archive_body(bomb)), 400
        )


def test_intake_enforces_archive_entry_limits(intake):
    directories = make_files(1) | {f"{n}/": "" for n in range(20_000)}
    with intake.assert_memory_growth(40):
        assert (
            intake.send_request(
                intake.route, make_archive_body(make_zip(make_files(5000)))
            ).status_code
            == 202
        )
        for members, cause in [(make_files(5001), "5,000 files"), (directories, "20,000 entries")]:
            assert cause in get_error_message(
                intake.send_request(intake.route, make_archive_body(make_zip(members))), 413
            )


@pytest.mark.parametrize("field", ["proof", "unknown"])
def test_intake_does_not_decode_unauthenticated_json(intake, field):
    body = f'{{"skillContent": "x", "{field}": [{"[]," * (8 * MIB // 3 - 100)}[]]}}'
    with intake.assert_memory_growth(50):
        assert "proof" in get_error_message(intake.send_request(intake.route, body, {}), 401)


def test_intake_bounds_memory_for_concurrent_uploads(intake):
    body = make_content_body(8 * MIB).encode()

    def upload(n):
        return intake.send_request(
            intake.route, body, {"X-Forwarded-For": f"192.0.2.{n}"}
        ).status_code

    with intake.assert_memory_growth(300), ThreadPoolExecutor(64) as pool:
        assert {401} <= set(pool.map(upload, range(64))) <= {401, 503}


def test_intake_bounds_memory_for_concurrent_archives(intake):
    bodies = [make_archive_body(make_zero_archive(16))] * 16
    with intake.assert_memory_growth(400), ThreadPoolExecutor(16) as pool:
        statuses = pool.map(
            lambda body: intake.send_request(intake.route, body).status_code, bodies
        )
        assert {202} <= set(statuses) <= {202, 503}


def test_intake_enforces_connection_limit(intake):
    with intake.assert_memory_growth(60), ExitStack() as stack:
        for _ in range(MAX_CONNECTIONS):
            stack.enter_context(intake.connect()).sendall(b"GET /" + PART[:60_000])
        assert intake.send_request("/healthz").status_code == 503
