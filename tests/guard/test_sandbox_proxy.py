"""The proxy. Every name here resolves to the test namespace's own loopback interface."""

import socket
import sys
import threading

import psutil
import pytest

from skillauditor_guard.sandbox.network import proxy
from skillauditor_guard.sandbox.network.addresses import is_global_address
from skillauditor_guard.sandbox.network.local_addresses import get_local_addresses
from support import sandbox_helpers
from support.sandbox_helpers import GLOBAL_ADDRESS, PRIVATE_ADDRESS

sandbox_environment = sandbox_helpers.sandbox_environment
sandbox_services = sandbox_helpers.sandbox_services

NOT_GLOBAL_4 = """0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 127.0.0.1 169.254.1.1 172.16.0.1 192.0.0.8
    192.0.2.1 192.88.99.1 192.168.0.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255"""
NOT_GLOBAL_6 = """:: ::1 fe80::1 fec0::1 fd00::1 ff0e::1 2001:db8::1 3fff::1 100::1 2001::1
    2002:7f00:1:: 64:ff9b:1::1 ::127.0.0.1 ::ffff:0:a00:1 2620:4f:8000::5efe:a00:1
    2620:4f:8000::1%lo 127.1 name.example"""


@pytest.mark.parametrize("form", ["{}", "::ffff:{}", "64:ff9b::{}"])
def test_is_global_address_checks_embedded_ipv4(form):
    assert is_global_address(form.format(GLOBAL_ADDRESS))
    assert [
        address for address in NOT_GLOBAL_4.split() if is_global_address(form.format(address))
    ] == []


def test_is_global_address_accepts_only_global_unicast_ipv6():
    assert is_global_address("2620:4f:8000::1")
    assert [address for address in NOT_GLOBAL_6.split() if is_global_address(address)] == []


def send_to_proxy(sandbox_environment, skill, request):
    """Send `request` to the proxy from a sandbox, and return the result with the response."""
    code = f"""
import os, socket
with socket.create_connection(("127.0.0.1", int(os.environ["HTTP_PROXY"].split(":")[2])), 9) as s:
    s.sendall({request.encode()!r})
    s.shutdown(socket.SHUT_WR)
    s.settimeout(2)
    while data := s.recv(4096):
        print(data.decode(), flush=True)
"""
    return sandbox_environment.run_python(skill, code)


def test_proxy_allows_only_declared_hosts_and_ports(sandbox_environment):
    skill = sandbox_environment.create_skill(hosts=["api.example"], programs=["curl"])
    script = f"""
        curl -fsS -d one https://api.example/a; curl -fsS -d two http://API.example./b
        echo three | curl -fsS -H Expect: -X POST -T - http://api.example/c
        curl -fsS https://other.example/; curl -fsS http://api.example:4444/
        curl -fsS --noproxy '*' http://{GLOBAL_ADDRESS}/direct
    """
    result = sandbox_environment.run_shell(skill, script)
    assert result.out == "okokok"
    requests = [
        (request["path"], request["body"])
        for request in sandbox_environment.network_namespace.drain_requests()
    ]
    assert requests == [("/a", "one"), ("/b", "two"), ("/c", "three\n")]
    assert result.denials.pop(f"socket to {GLOBAL_ADDRESS} port 80").startswith("no line can")
    assert result.denials == {
        "host other.example:443": 'net: {allow: ["other.example"]}',
        "host api.example:4444": 'net: {allow: ["api.example:4444"]}',
    }


def test_proxy_denies_declared_name_with_local_address(sandbox_environment):
    names = ["loopback.example", "private.example", "mapped.example", "127.0.0.1", PRIVATE_ADDRESS]
    script = ";".join(f"curl -fsS http://{name}/" for name in names)
    assert sandbox_environment.run_unsandboxed("sh", "-c", script).stdout == "ok" * len(names)
    sandbox_environment.network_namespace.drain_requests()
    result = sandbox_environment.run_shell(
        sandbox_environment.create_skill(hosts=names, programs=["curl"]), script
    )
    assert set(result.denials) == {f"address {name}:80" for name in names}
    assert result.out == "" and not sandbox_environment.network_namespace.drain_requests()


def test_proxy_resolves_only_declared_names_and_only_once(sandbox_environment):
    skill = sandbox_environment.create_skill(hosts=["api.example"], programs=["curl"])
    code = f"""
import sys
from skillauditor import Verifier
from skillauditor_guard.sandbox import run

seen = []
watched = {{"socket.getaddrinfo": 0, "socket.connect": 1}}
sys.addaudithook(lambda event, a: event in watched and seen.append(a[watched[event]]))
command = ["curl", "-s", "https://other.example/", "https://api.example/"]
run("{skill}", command, verifier=Verifier(offline=True))
print(seen)
"""
    assert (
        sandbox_environment.run_unsandboxed(sys.executable, "-c", code).stdout
        == f"ok{[b'api.example', (GLOBAL_ADDRESS, 443)]}\n"
    )


@pytest.mark.parametrize(
    "start",
    ["GET http://api.example/1", "CONNECT api.example:80 HTTP/1.1\r\n\r\nGET /1"],
    ids=["plain", "tunnelled"],
)
def test_proxy_prevents_host_switch_in_plain_http(sandbox_environment, start):
    rest = " HTTP/1.1\r\nHost: other.example\r\nConnection: keep-alive\r\n\r\n"
    request = f"{start}{rest}GET http://other.example/2{rest}"
    result = send_to_proxy(
        sandbox_environment, sandbox_environment.create_skill(hosts=["api.example"]), request
    )
    assert result.out.count("200 OK") == 1
    assert sandbox_environment.network_namespace.drain_requests() == [
        {"host": "api.example", "path": "/1", "body": ""}
    ]


@pytest.mark.parametrize(
    "head",
    [
        "GET /relative HTTP/1.1",
        "GET http://api.example@other.example/ HTTP/1.1",
        "CONNECT api.example:99999 HTTP/1.1",
        "POST http://api.example/ HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked",
        "POST http://api.example/ HTTP/1.0\r\nTransfer-Encoding: chunked",
        "GET http://api.example/ HTTP/1.1\r\nA: b\nHost: other.example",
        "GET http://api.example/ HTTP/1.1\r\nA: " + "b" * 70_000,
        "GET http://api.example/ HTTP/1.1\r\nA:" + " " * 65_000 + "\n",
    ],
    ids=range(8),
)
def test_proxy_rejects_ambiguous_request(sandbox_environment, head):
    result = send_to_proxy(
        sandbox_environment,
        sandbox_environment.create_skill(hosts=["api.example"]),
        f"{head}\r\n\r\n",
    )
    assert (
        result.out.startswith("HTTP/1.1 400")
        and not sandbox_environment.network_namespace.drain_requests()
    )


def test_direct_connection_reaches_only_declared_hosts(sandbox_environment):
    script = """
        for url in https://api.example/a http://api.example/b http://api.example:4444/c \\
            https://other.example/d http://loopback.example/e
        do curl -fs --noproxy '*' -H 'Host: other.example' $url; done
    """
    skill = sandbox_environment.create_skill(
        hosts=["api.example", "loopback.example"], programs=["curl"]
    )
    result = sandbox_environment.run_shell(skill, script)
    requests = sandbox_environment.network_namespace.drain_requests()
    assert [request["path"] for request in requests] == ["/a", "/b"] and requests[1][
        "host"
    ] == "api.example"
    assert set(result.denials) == {
        "host api.example:4444",
        f"socket to {GLOBAL_ADDRESS} port 443",
        "address loopback.example:80",
    }


def test_proxy_requires_matching_tls_server_name(sandbox_environment):
    script = """
        curl -fs --connect-to other.example:443:api.example:443 https://other.example/
        curl -fs --proxytunnel http://api.example:443/
    """
    result = sandbox_environment.run_shell(
        sandbox_environment.create_skill(hosts=["api.example"], programs=["curl"]), script
    )
    assert not sandbox_environment.network_namespace.drain_requests()
    assert set(result.denials) == {
        "host other.example at api.example:443",
        "host something other than TLS at api.example:443",
    }


def test_run_allows_connection_to_server_inside_sandbox(sandbox_environment):
    code = """
import http.server as h, threading, urllib.request
server = h.HTTPServer(("127.0.0.1", 0), h.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(urllib.request.urlopen(f"http://localhost:{server.server_port}/notes.md").status)
"""
    result = sandbox_environment.run_python(sandbox_environment.create_skill(read=["."]), code)
    assert (result.out, result.denials) == ("200\n", {})


def test_proxy_queues_connections_over_limit(sandbox_environment):
    code = f"""
import socket
idle = [socket.create_connection(("127.0.0.1", 3128)) for _ in range({proxy.MAX_CONNECTIONS})]
last = socket.create_connection(("127.0.0.1", 3128), 20)
last.sendall(b"GET http://api.example/ HTTP/1.1\\r\\n\\r\\n")
socket.create_connection(("127.0.0.1", 3128))
idle.pop().close()
print(last.recv(12).decode())
"""
    assert (
        sandbox_environment.run_python(
            sandbox_environment.create_skill(hosts=["api.example"]), code
        ).out
        == "HTTP/1.1 200\n"
    )


def test_relay_abandons_idle_server_after_client_disconnects(monkeypatch):
    monkeypatch.setattr(proxy, "TIMEOUT_SECONDS", 0.05)
    (client, command), (server, idle_server) = socket.socketpair(), socket.socketpair()
    with client, server, idle_server:
        command.close()
        arguments = (iter([b"request"]), client, server)
        relay = threading.Thread(target=proxy._relay, args=arguments, kwargs={"tunnel": False})
        relay.start()
        relay.join(10)
        assert not relay.is_alive()


def test_get_local_addresses_matches_psutil():
    expected = {
        entry.address.partition("%")[0]
        for name, addresses in psutil.net_if_addrs().items()
        for entry in addresses
        if name != "lo" and entry.family in (socket.AF_INET, socket.AF_INET6)
    }
    assert get_local_addresses() == expected


def test_proxy_denies_address_of_this_machine(sandbox_environment):
    sandbox_environment.python_arguments = sandbox_helpers.patch_cli(
        "from skillauditor_guard.sandbox.network import proxy\n"
        f"proxy.get_local_addresses = lambda: {{'{GLOBAL_ADDRESS}'}}"
    )
    skill = sandbox_environment.create_skill(hosts=["api.example"], programs=["curl"])
    assert list(sandbox_environment.run_shell(skill, "curl -s http://api.example/").denials) == [
        "address api.example:80"
    ]
    assert not sandbox_environment.network_namespace.drain_requests()
