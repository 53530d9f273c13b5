"""Limits on the work that a client can cause before it is authenticated."""

import asyncio
import base64
from contextlib import AsyncExitStack, suppress
from unittest.mock import Mock

import pytest
from eth_account import Account
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.testclient import TestClient

from skillauditor.errors import ConfigError
from skillauditor_indexer.server import http_messages
from skillauditor_intake.api import rate_limit, schemas
from skillauditor_intake.api.app import create_app
from skillauditor_intake.auth.agentkit import AgentKitAuthenticator
from skillauditor_intake.auth.agentkit_header import sign_header
from skillauditor_intake.auth.world_id import WorldIdAuthenticator
from skillauditor_intake.db.database import open_database
from skillauditor_intake.models import ApiError
from skillauditor_intake.payments import processor
from support.intake import make_numbered_skill
from support.payments import JsonServer, load_config_tables
from support.skills import make_zip
from support.world_id import FakeWorldIdServer

ARCHIVE = {"skillArchive": base64.b64encode(make_zip()).decode()}
CHAIN = {"rpc_url": "https://rpc.example", "chain_id": 8453}
X402 = CHAIN | {"facilitator_url": "https://pay.example", "pay_to": "0x" + "22" * 20, "price": 1}


@pytest.fixture
def world_id_server(tmp_path):
    with FakeWorldIdServer(tmp_path) as server:
        yield server


@pytest.fixture
def chain():
    with JsonServer() as server:
        server.handle_post = Mock(return_value=(500, {}))
        yield server


@pytest.fixture
def http(tmp_path, database_url, world_id_server, chain):
    config = load_config_tables(
        tmp_path,
        intake={"database_url": database_url, "url": "https://intake.example"},
        world_id=world_id_server.build_config_table() | {"daily_quota": 1},
        agentkit={"rpc_url": chain.url},
    )
    with open_database(config) as engine, TestClient(create_app(config, engine)) as client:
        yield client


def create_proof(http, world_id_server, skill_hash, person="ada"):
    request = http.post("/v1/world-id/request", json={"skillHash": skill_hash})
    return world_id_server.create_proof(request.json(), person)


def make_request(host):
    return Request({"type": "http", "client": (host, 1)})


def test_submit_extracts_no_archive_before_authentication(http, world_id_server, monkeypatch):
    monkeypatch.setattr(schemas, "unpack_archive", unpack := Mock())
    forged = create_proof(http, world_id_server, "0x" + "ab" * 32) | {"nonce": "0x1"}
    for fields in ({}, {"proof": forged}):
        assert http.post("/v1/submit", json=ARCHIVE | fields).status_code == 401
    assert (unpack.call_count, world_id_server.requests) == (0, [forged])


@pytest.mark.parametrize(
    ("route", "headers", "status"),
    [
        ("/v1/submit", {"Authorization": "Bearer made-up"}, 401),
        ("/v1/agent/submit", {}, 401),
        ("/v1/ledger/approve/made-up", {}, 404),
    ],
)
def test_routes_reject_on_headers_without_reading_body(http, monkeypatch, route, headers, status):
    monkeypatch.setattr(Request, "stream", read := Mock())
    assert (http.post(route, json=ARCHIVE, headers=headers).status_code, read.call_count) == (
        status,
        0,
    )


def test_rate_limit_bounds_rpc_calls_per_address(http, chain, monkeypatch):
    monkeypatch.setattr(rate_limit, "MAX_REQUESTS_PER_MINUTE", 2)
    headers = {"agentkit": sign_header(Account.create(), "https://intake.example/v1/agent/submit")}

    def get_statuses(count):
        return [http.post("/v1/agent/submit", headers=headers).status_code for _ in range(count)]

    assert get_statuses(2) == [503, 503]
    assert (calls := chain.handle_post.call_count)
    assert (get_statuses(3), chain.handle_post.call_count) == ([429] * 3, calls)


def test_world_id_quota_is_shared_and_checked_before_proof(http, world_id_server):
    def submit(skill, person):
        proof = create_proof(http, world_id_server, skill.identity, person)
        content = skill.files["SKILL.md"].decode()
        return http.post("/v1/submit", json={"skillContent": content, "proof": proof}).status_code

    assert [submit(make_numbered_skill(1), "ada"), submit(make_numbered_skill(2), "bob")] == [
        202,
        429,
    ]
    assert len(world_id_server.requests) == 1


def test_rate_limit_groups_ipv6_prefix():
    hosts = ["2001:db8::1", "2001:db8::2", "2001:db8:0:1::1", "::ffff:192.0.2.1", "192.0.2.1"]
    rate_limiter = rate_limit.RateLimiter()
    assert [rate_limiter.record_request(make_request(host)).request_count for host in hosts] == [
        1,
        2,
        1,
        1,
        2,
    ]


def test_upload_slots_are_limited_per_address_and_client_type(monkeypatch):
    monkeypatch.setattr(rate_limit, "QUEUE_TIMEOUT_SECONDS", 0)

    async def acquire_slots(hosts):
        rate_limiter, admitted_hosts = rate_limit.RateLimiter(), []
        async with AsyncExitStack() as stack:
            for host in hosts:
                with suppress(ApiError):
                    usage = host and rate_limiter.record_request(make_request(host))
                    await stack.enter_async_context(rate_limiter.acquire_upload_slot(usage))
                    admitted_hosts.append(host)
        return admitted_hosts

    others = [f"192.0.2.{n}" for n in range(2, 20)]
    admitted_hosts = asyncio.run(acquire_slots(["192.0.2.1"] * 9 + others + [None] * 9))
    assert admitted_hosts == ["192.0.2.1"] * 2 + others[:6] + [None] * 4


def test_read_body_times_out_on_slow_upload(monkeypatch):
    monkeypatch.setattr(http_messages, "UPLOAD_TIMEOUT_SECONDS", 0.1)

    async def receive_slowly():
        await asyncio.sleep(0.01)
        return {"type": "http.request", "body": b" ", "more_body": True}

    request = Request({"type": "http", "headers": []}, receive_slowly)
    with pytest.raises(HTTPException, match="408: a body must arrive within"):
        asyncio.run(http_messages.read_body(request, 1000))


@pytest.mark.parametrize(
    ("factory", "table", "key"),
    [
        (WorldIdAuthenticator, "world_id", "url"),
        (AgentKitAuthenticator, "agentkit", "rpc_url"),
        (processor.X402PaymentProcessor, "x402", "rpc_url"),
        (processor.X402PaymentProcessor, "x402", "facilitator_url"),
    ],
)
def test_external_services_require_tls(tmp_path, world_id_server, factory, table, key):
    settings = {"world_id": world_id_server.build_config_table(), "agentkit": CHAIN, "x402": X402}[
        table
    ]

    def create_service(**overrides):
        tables = {table: settings | {key: "http://other.example"} | overrides}
        return factory(getattr(load_config_tables(tmp_path, **tables), table))

    with pytest.raises(ConfigError, match=f"{table}.{key} has no TLS"):
        create_service()
    assert create_service(allow_http=True)
