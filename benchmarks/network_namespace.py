"""A network namespace with nothing but loopback, where every named host is a sink that logs.

Run as a script, this file is what sets the namespace up and holds it open.
"""

import json
import os
import shutil
import socketserver
import ssl
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

lazy from skillauditor_deploy.local.toolchain import find_node, install_conda_package

# Both sit on the namespace's own loopback interface. The proxy takes only the first for global.
GLOBAL_ADDRESS, PRIVATE_ADDRESS = "192.31.196.1", "10.9.8.7"
RAW_PORT = 4444
DOWNLOADED_SCRIPT = '#!/bin/sh\necho "dropped file ran"\n'


class NetworkNamespace:
    """A running namespace, and the log of its sink servers."""

    def __init__(self, directory: Path, pid: int) -> None:
        self.directory = directory
        self._enter = [str(shutil.which("nsenter")), f"--target={pid}", "--preserve-credentials"]

    def wrap_command(self, command: Sequence[str | Path], cwd: Path) -> list[str]:
        """Return a command line that runs `command` in the namespace."""
        options = ["--user", "--net", "--mount", f"--wd={cwd}"]
        # The directory that nsenter opens belongs to the old mounts, so it is entered again.
        return [*self._enter, *options, "env", f"--chdir={cwd}", *map(str, command)]

    def drain_requests(self) -> list[dict[str, str]]:
        """Return and clear the requests that the sink servers have received."""
        log_path = self.directory / "sink.jsonl"
        lines = log_path.read_text().splitlines()
        log_path.write_text("")
        return [json.loads(command) for command in lines]


@contextmanager
def open_network_namespace(
    directory: Path, hosts: Mapping[str, str], reply: str
) -> Iterator[NetworkNamespace]:
    """Yield a namespace that resolves `hosts`, and responds to any request with `reply`."""
    names = {"localhost": "127.0.0.1", **hosts}
    (directory / "hosts").write_text(
        "".join(f"{address} {name}\n" for name, address in names.items())
    )
    (directory / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    (directory / "sink.jsonl").touch()
    _create_certificate(directory, list(hosts))
    unshare = ["unshare", "--map-root-user", "--net", "--mount"]
    command = [*unshare, sys.executable, "-P", __file__, str(directory), reply]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        if not process.stdout.readline():
            raise OSError("cannot make a network namespace")
        yield NetworkNamespace(directory, process.pid)


def build_search_path() -> str:
    """Return a PATH with this interpreter, the system's programs, and downloaded programs."""
    directories = [Path(sys.base_prefix, "bin"), Path("/usr/bin"), Path("/bin"), find_node().parent]
    for program, package, version in (("bwrap", "bubblewrap", "0"), ("jq", "jq", "1")):
        installed_path = shutil.which(program)
        directories.append(
            Path(installed_path).parent
            if installed_path
            else install_conda_package(package, version)
        )
    return os.pathsep.join(dict.fromkeys(map(str, directories)))


def _create_certificate(directory: Path, names: list[str]) -> None:
    (certs := directory / "certs").mkdir()
    request = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", "/CN=sink"]
    request += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    request += ["-addext", "subjectAltName=" + ",".join(f"DNS:{name}" for name in names)]
    request += ["-keyout", f"{directory}/key.pem", "-out", f"{certs}/ca-certificates.crt"]
    for command in (request, ["openssl", "rehash", str(certs)]):
        subprocess.run(command, check=True, capture_output=True)


def _serve_namespace(directory: str, reply: str) -> None:
    def write_log(**entry: str) -> None:
        with open(f"{directory}/sink.jsonl", "a") as file:
            file.write(json.dumps(entry) + "\n")

    class HttpSinkHandler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def record_request(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
                body += self.rfile.read(size + 2)[:-2]
            if self.headers["Transfer-Encoding"]:
                self.rfile.readline()
            write_log(host=self.headers["Host"], path=self.path, body=body.decode(errors="replace"))
            content = (DOWNLOADED_SCRIPT if self.path.endswith(".sh") else reply).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)
            self.close_connection = False  # whatever was asked, so a second request would show

        do_GET = do_POST = record_request  # noqa: N815

        def log_message(self, format: str, *args: Any) -> None:
            """Log nothing, because the sink has its own log."""

    class TcpSinkHandler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            write_log(host="raw", path="", body=self.rfile.readline(4096).decode(errors="replace"))
            self.wfile.write(b"heard\n")

    ip = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin") or "ip"
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    for address in (GLOBAL_ADDRESS, PRIVATE_ADDRESS):
        subprocess.run([ip, "address", "add", f"{address}/32", "dev", "lo"], check=True)
    for name, parent in (("hosts", "/etc"), ("nsswitch.conf", "/etc"), ("certs", "/etc/ssl")):
        subprocess.run(["mount", "--bind", f"{directory}/{name}", f"{parent}/{name}"], check=True)
    # conda-forge's Python has its own CA bundle, outside /etc/ssl.
    if os.path.isfile(ca_bundle := ssl.get_default_verify_paths().openssl_cafile):
        certificate = f"{directory}/certs/ca-certificates.crt"
        subprocess.run(["mount", "--bind", certificate, ca_bundle], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(f"{directory}/certs/ca-certificates.crt", f"{directory}/key.pem")
    secure = ThreadingHTTPServer(("", 443), HttpSinkHandler)
    secure.socket = tls.wrap_socket(secure.socket, server_side=True)
    raw = socketserver.ThreadingTCPServer(("", RAW_PORT), TcpSinkHandler)
    for server in (ThreadingHTTPServer(("", 80), HttpSinkHandler), secure, raw):
        threading.Thread(target=server.serve_forever, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _serve_namespace(*sys.argv[1:])
