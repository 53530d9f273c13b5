"""The signer, the local stack and the IPFS store never send `.netrc` credentials."""

import json
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from web3 import HTTPProvider

from skillauditor.errors import ReportError
from skillauditor.reports.store import IpfsReportStore
from skillauditor_deploy.local.loopback import create_direct_session
from skillauditor_signer.chain import ChainClient


class RecordingHandler(BaseHTTPRequestHandler):
    """Records each Authorization header. Redirects IPFS requests, and returns chain ID 1."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.authorization_headers.append(self.headers.get("Authorization"))
        self.send_response(307 if self.path.startswith("/api/") else 200)
        self.send_header("Location", f"http://127.0.0.1:{self.server.server_port}/")
        self.end_headers()
        self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": 0, "result": "0x1"}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login example password example\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with ThreadingHTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        server.authorization_headers = []
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("user_information", "expected"), [("", None), ("a:b@", f"Basic {b64encode(b'a:b').decode()}")]
)
def test_chain_client_sends_only_url_credentials(server, user_information, expected):
    assert ChainClient([f"http://{user_information}127.0.0.1:{server.server_port}"]).id == 1
    assert server.authorization_headers == [expected]


def test_create_direct_session_ignores_netrc(server):
    url = f"http://127.0.0.1:{server.server_port}"
    HTTPProvider(url, session=create_direct_session()).make_request("eth_chainId", [])
    assert server.authorization_headers == [None]


def test_ipfs_report_store_ignores_netrc_across_redirect(server):
    with pytest.raises(ReportError):  # the response does not match the digest
        IpfsReportStore(f"/ip4/127.0.0.1/tcp/{server.server_port}").get(bytes(32))
    assert server.authorization_headers == [None, None]
