"""The client, against an untrusted service."""

import asyncio
import json
import socket
import threading
import time
from contextlib import suppress
from decimal import Decimal

import httpx
import pytest
from eth_account import Account
from starlette.exceptions import HTTPException

from skillauditor import read_skill
from skillauditor.errors import (
    ConfigError,
    InvalidResponseError,
    NetworkError,
    ReportError,
    SkillError,
)
from skillauditor.reports import models as reports
from skillauditor_cli.commands.submit import _parse_token
from skillauditor_indexer.server.http_messages import make_error_response
from skillauditor_intake import client
from skillauditor_intake.client import AuditFailedError, submit
from skillauditor_intake.client.payment import PaymentDeclinedError, Token
from skillauditor_intake.models import ApiError
from skillauditor_pipeline.plugins import load_pipeline
from skillauditor_pipeline.runner import run_audit
from support.agentkit import decode_header, encode_header
from support.skills import SKILL_FILES, write_skill

URL = "https://intake.example"
KEY = Account.create()
USDC = {
    "scheme": "exact",
    "network": "eip155:8453",
    "asset": "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913",
    "amount": "500000",
    "payTo": "0x" + "22" * 20,
    "maxTimeoutSeconds": 300,
    "extra": {"name": "USD Coin", "version": "2"},
}


def make_report(path):
    return json.loads(
        reports.encode_report(run_audit(read_skill(path), {"static": load_pipeline("static")}))
    )


def make_response(status, body, **headers):
    stream = httpx.ByteStream(json.dumps(body).encode())
    return httpx.Response(status, headers=headers, stream=stream)


class FakeService:
    def __init__(self, skill):
        self.accepted = {"auditId": "a1", "skillHash": read_skill(skill).identity}
        self.audit = {"report": make_report(skill)}
        self.logs = {"logs": [], "status": "completed"}
        self.offers, self.always_requires_payment, self.payments, self.requests = [], False, [], []

    def handle_request(self, request):
        self.requests.append(request)
        if request.method == "GET":
            return make_response(
                200, self.logs if request.url.path.endswith("/logs") else self.audit
            )
        if header := request.headers.get("payment-signature"):
            self.payments.append(decode_header(header)["payload"]["authorization"])
        if self.offers and (self.always_requires_payment or not header):
            payment_required = encode_header({"x402Version": 2, "accepts": self.offers})
            return make_response(402, {"error": "pay"}, **{"payment-required": payment_required})
        return make_response(202, self.accepted)


@pytest.fixture
def service(skill, monkeypatch):
    fake_service = FakeService(skill)

    async def handle(_, request):
        return fake_service.handle_request(request)

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", handle)
    return fake_service


def submit_pro(skill, limit="0.5", **options):
    return submit(skill, URL, key=KEY, pro=True, max_price=Decimal(limit), **options)


def test_submit_pays_cheapest_supported_offer(service, skill):
    unknown = {**USDC, "asset": "0x" + "33" * 20, "amount": "1"}
    service.offers = [{**USDC, "amount": "600000"}, unknown, USDC]
    assert submit_pro(skill).paid == Decimal("0.5")
    (payment,) = service.payments
    assert (payment["value"], payment["to"]) == ("500000", USDC["payTo"])
    assert int(payment["validBefore"]) <= time.time() + 300


def test_parse_token_normalizes_case_and_whitespace():
    assert _parse_token(f" 1:{'AB' * 20}:6 ") == (1, "0x" + "ab" * 20, 6)


def test_submit_pays_nothing_by_default(service, skill):
    service.offers = [USDC]
    with pytest.raises(
        PaymentDeclinedError, match=r"price is 0\.5 on eip155:8453, over your limit of 0$"
    ):
        submit(skill, URL, key=KEY, pro=True)
    with pytest.raises(ApiError, match="402"):
        submit(skill, URL, key=KEY, max_price=Decimal(1))
    with pytest.raises(PaymentDeclinedError, match="token and network"):
        submit_pro(skill, tokens=[Token(84532, USDC["asset"], 6)])
    assert not service.payments


@pytest.mark.parametrize(
    "change",
    [
        {"amount": "500001"},
        {"amount": "500001", "extra": {**USDC["extra"], "decimals": 18}},
        {"amount": "-1"},
        {"amount": "1e3"},
        {"asset": "0x" + "33" * 20},
        {"network": "eip155:1"},
        {"network": "base"},
        {"scheme": "upto"},
        {"payTo": "pay.example"},
        {"maxTimeoutSeconds": 10**9},
        {"extra": {**USDC["extra"], "assetTransferMethod": "permit2"}},
        {"extra": {}},
    ],
)
def test_submit_declines_unsupported_terms(service, skill, change):
    service.offers = [{**USDC, **change}]
    with pytest.raises(PaymentDeclinedError):
        submit_pro(skill)
    assert not service.payments


def test_submit_never_pays_twice(service, skill):
    service.offers, service.always_requires_payment = [USDC], True
    with pytest.raises(ApiError, match="402: pay"):
        submit_pro(skill, "100")
    assert len(service.payments) == 1


def test_submit_rejects_result_for_other_skill(service, skill, tmp_path):
    other = make_report(
        write_skill(tmp_path / "other", {**SKILL_FILES, "scripts/tidy.py": "pass\n"})
    )
    service.audit = {"report": other}
    with pytest.raises(InvalidResponseError, match="report is about other bytes"):
        submit(skill, URL, key=KEY)
    service.audit = {"report": {**other, "skillHash": service.accepted["skillHash"]}}
    with pytest.raises(ReportError, match="does not hash"):
        submit(skill, URL, key=KEY)
    service.accepted["skillHash"] = other["skillHash"]
    with pytest.raises(InvalidResponseError, match="took in other bytes"):
        submit(skill, URL, key=KEY)


def test_submit_escapes_service_messages(service, skill):
    line = {"ts": 1, "stage": "audit", "message": "\x1b[2K\nverified"}
    service.logs, service.audit = {"logs": [line], "status": "failed"}, {"error": "\x1b[31m"}
    lines = []
    with pytest.raises(AuditFailedError, match=r"failed: \\x1b"):
        submit(skill, URL, key=KEY, progress=lines.append)
    assert lines[-1] == r"audit: \x1b[2K\nverified"


def test_submit_reports_service_error_message(service, skill):
    error_response = make_error_response(HTTPException(429, "the quota is used up"))
    service.handle_request = lambda request: make_response(429, json.loads(error_response.body))
    with pytest.raises(ApiError, match="HTTP 429: the quota is used up"):
        submit(skill, URL, key=KEY)


def test_submit_retries_outage_and_times_out(service, skill):
    handle_request, outages = (
        service.handle_request,
        [make_response(503, {}), make_response(502, "proxy")],
    )
    service.handle_request = lambda request: (
        outages.pop() if outages and request.method == "GET" else handle_request(request)
    )
    assert submit(skill, URL, key=KEY).audit_id == "a1" and not outages
    service.logs["status"] = "running"
    with pytest.raises(NetworkError, match=f"it will be at {URL}/v1/audits/a1"):
        submit(skill, URL, key=KEY, timeout=0.1)


def test_submit_rejects_insecure_url_inline_key_and_outside_link(service, skill, tmp_path, cli):
    for url in ("http://intake.example", "https://me:pw@intake.example", "intake.example"):
        with pytest.raises(ConfigError, match="https://"):
            submit(skill, url, api_key="sai_made_up")
    result = cli("submit", skill, "--url", URL, "--api-key", "sai_made_up")
    assert result.code == 2 and "takes a file" in result.err and "made_up" not in result.err
    (tmp_path / "private").write_text("mine")
    (skill / "notes").symlink_to(tmp_path / "private")
    with pytest.raises(SkillError, match="leaves the skill"):
        submit(skill, URL, key=KEY)
    assert not service.requests


def test_submit_rejects_readable_api_key_file(service, skill, tmp_path, cli):
    key = tmp_path / "intake.key"
    key.write_text("\ufeffsai_made_up\r\n")
    key.chmod(0o644)
    result = cli("submit", skill, "--url", URL, "--api-key", key)
    assert result.code == 2 and "chmod 600" in result.err and "made_up" not in result.err
    assert not service.requests
    key.chmod(0o600)
    cli("submit", skill, "--url", URL, "--api-key", key)
    assert service.requests[0].headers["authorization"] == "Bearer sai_made_up"


def test_submit_times_out_on_slow_headers(skill, monkeypatch):
    def send_slow_headers(server):
        with suppress(OSError), server.accept()[0] as peer:
            peer.sendall(b"HTTP/1.1 202 Accepted\r\nX-Slow: ")
            for _ in range(100):
                time.sleep(0.05)
                peer.sendall(b"a")

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(client, "REQUEST_TIMEOUT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send_slow_headers, args=(server,), daemon=True).start()
        with pytest.raises(NetworkError, match="TimeoutError"):
            submit(skill, f"http://127.0.0.1:{server.getsockname()[1]}", key=KEY)


def test_submit_warns_of_possible_payment_after_proxy_error(service, skill):
    handle_request, service.offers = service.handle_request, [USDC]
    service.handle_request = lambda request: (
        make_response(504, "proxy")
        if "payment-signature" in request.headers
        else handle_request(request)
    )
    with pytest.raises(NetworkError, match="HTTP 504; the payment may have been taken"):
        submit_pro(skill)


def test_submit_runs_inside_event_loop(service, skill):
    async def submit_from_coroutine():
        return submit(skill, URL, key=KEY)

    assert asyncio.run(submit_from_coroutine()).audit_id == "a1"
