"""The verifier's HTTP client, against a loopback server."""

from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from skillauditor.util import http


class AuthorizationEchoHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.headers.get("Authorization", "").encode())

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("user_information", "expected"), [("", b""), ("a:b@", b"Basic " + b64encode(b"a:b"))]
)
def test_send_request_sends_only_url_credentials(user_information, expected, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login example password example\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with HTTPServer(("127.0.0.1", 0), AuthorizationEchoHandler) as server:
        Thread(target=server.handle_request, daemon=True).start()
        url = f"http://{user_information}127.0.0.1:{server.server_port}"
        response = http.run_in_session(lambda session: http.send_request(session, url, 100))
    assert response.body == expected
