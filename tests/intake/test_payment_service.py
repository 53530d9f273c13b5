"""Authentication and payments with a real service, Postgres, Anvil and facilitator."""

import base64
import json
import os
import secrets
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx
import psycopg
import pytest

from skillauditor.skill.identity import Skill
from skillauditor_deploy.anvil import Anvil
from skillauditor_intake.client import submit
from skillauditor_intake.client.payment import Token
from support.agentkit import format_time_from_now, sign_agentkit_header
from support.devnet import Devnet
from support.intake import open_intake_environment
from support.payments import CHAIN_ID, PRICE, PaymentEnvironment, sign_payment_header
from support.polling import wait_until
from support.skills import SKILL_MD, make_zip
from support.world_id import FakeWorldIdServer

AGENT_ROUTE, WORLD_ID_ROUTE = "/v1/agent/submit", "/v1/submit"
QUOTA = 3
ADDRESSES = (f"192.0.2.{n}" for n in range(256))


@pytest.fixture(scope="module")
def stack(tmp_path_factory, postgres):
    """Shared by all tests here. Each test creates its own keys and skills."""
    directory = tmp_path_factory.mktemp("paid")
    with (
        pytest.MonkeyPatch.context() as patch,
        Anvil(CHAIN_ID, block_time=None) as chain,
        Anvil(31338, block_time=None) as ens_chain,
        FakeWorldIdServer(directory) as world_id_server,
    ):
        patch.setenv("SKILLAUDITOR_HOME", str(directory / "state"))
        devnet, payment_environment = (
            Devnet(directory, chain, ens_chain),
            PaymentEnvironment(chain.url),
        )
        devnet.configure(
            world_id=world_id_server.build_config_table(),
            **payment_environment.build_config_tables(),
        )
        with (
            payment_environment.facilitator,
            open_intake_environment(
                devnet, create_database(postgres), daily_quota=QUOTA
            ) as environment,
        ):
            environment.start_worker()
            environment.start_service()
            yield environment, payment_environment, world_id_server


def create_database(postgres):
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE paid_submissions")
    return f"{postgres.url.rpartition('/')[0]}/paid_submissions"


@pytest.fixture
def intake(stack):
    stack[0].http.headers["X-Forwarded-For"] = next(ADDRESSES)  # A separate rate limit per test.
    return stack[0]


@pytest.fixture
def payment_environment(stack):
    stack[1].facilitator.reset()
    return stack[1]


@pytest.fixture
def world_id_server(stack):
    return stack[2]


@pytest.fixture
def agent(payment_environment):
    return payment_environment.register_agent()


@pytest.fixture
def offer(intake):
    response = intake.submit_skill(AGENT_ROUTE, tier="pro")
    assert response.status_code == 402
    return response.headers["PAYMENT-REQUIRED"]


def make_unique_content():
    return f"{SKILL_MD}\nEdition {secrets.token_hex(4)}.\n"


def submit_as_agent(intake, key, payment=None, **fields):
    headers = sign_agentkit_header(intake.url + AGENT_ROUTE, key) | (payment or {})
    fields = {"skillContent": make_unique_content(), "tier": "pro" if payment else "free", **fields}
    return intake.submit_skill(AGENT_ROUTE, headers, **fields)


def create_proof(intake, world_id_server, content):
    identity = Skill.from_files({"SKILL.md": content.encode()}).identity
    request = intake.http.post("/v1/world-id/request", json={"skillHash": identity})
    return world_id_server.create_proof(request.json())


def get_amount_spent(payment_environment, key):
    return 10 * PRICE - payment_environment.get_token_balance(key.address)


def test_world_id_proof_authorizes_one_submission(intake, world_id_server):
    content = make_unique_content()
    proof = create_proof(intake, world_id_server, content)
    assert intake.submit_skill(WORLD_ID_ROUTE, {}, skillContent=content).status_code == 401
    assert (
        intake.submit_skill(WORLD_ID_ROUTE, {}, skillContent=content + " ", proof=proof).status_code
        == 401
    )
    assert proof not in world_id_server.requests
    other = base64.b64encode(make_zip()).decode()
    assert (
        "another skill"
        in intake.submit_skill(WORLD_ID_ROUTE, {}, skillArchive=other, proof=proof).text
    )
    accepted = intake.submit_skill(WORLD_ID_ROUTE, {}, skillContent=content, proof=proof)
    assert intake.wait_for_audit(accepted.json()["auditId"])["status"] == "completed"
    assert (
        intake.submit_skill(WORLD_ID_ROUTE, {}, skillContent=content, proof=proof).status_code
        == 409
    )
    credential = proof["responses"][0]
    credential["nullifier"] = "0x00" + credential["nullifier"][2:].upper()
    assert (
        intake.submit_skill(WORLD_ID_ROUTE, {}, skillContent=content, proof=proof).status_code
        == 409
    )


def test_price_request_does_not_consume_proof(intake, world_id_server, payment_environment, agent):
    content, request_count = make_unique_content(), len(world_id_server.requests)
    fields = {
        "skillContent": content,
        "tier": "pro",
        "proof": create_proof(intake, world_id_server, content),
    }
    response = intake.submit_skill(WORLD_ID_ROUTE, {}, **fields)
    assert (response.status_code, len(world_id_server.requests)) == (402, request_count)
    payment = sign_payment_header(agent, response.headers["PAYMENT-REQUIRED"])
    assert intake.submit_skill(WORLD_ID_ROUTE, payment, **fields).json()["payment"] == "paid"
    assert get_amount_spent(payment_environment, agent) == PRICE


def test_quota_is_shared_by_agents_of_one_human(intake, payment_environment):
    first, second = (
        payment_environment.register_agent(human=41),
        payment_environment.register_agent(human=41),
    )
    with ThreadPoolExecutor(6) as pool:
        responses = pool.map(
            lambda key: submit_as_agent(intake, key).status_code, [first, second] * 3
        )
    assert sorted(responses) == [202] * QUOTA + [429] * (6 - QUOTA)
    assert submit_as_agent(intake, payment_environment.register_agent(human=42)).status_code == 202


def test_rejected_submission_settles_no_payment(
    intake, payment_environment, world_id_server, agent, offer
):
    url, other = intake.url + AGENT_ROUTE, "http://other.example" + AGENT_ROUTE
    payment, used_header, exhausted_agent, paid_content = (
        sign_payment_header(agent, offer),
        sign_agentkit_header(url, agent),
        payment_environment.register_agent(),
        make_unique_content(),
    )
    assert intake.submit_skill(AGENT_ROUTE, used_header).status_code == 202
    assert [submit_as_agent(intake, exhausted_agent).status_code for _ in range(QUOTA)] == [
        202
    ] * QUOTA
    assert submit_as_agent(
        intake,
        payment_environment.register_agent(),
        sign_payment_header(exhausted_agent, offer),
        skillContent=paid_content,
    ).is_success
    payment_environment.facilitator.reset()
    cases = [
        (401, AGENT_ROUTE, {}, {}),
        (
            401,
            AGENT_ROUTE,
            sign_agentkit_header(url, agent, issuedAt=format_time_from_now(-301)),
            {},
        ),
        (401, AGENT_ROUTE, sign_agentkit_header(other, agent), {}),
        (401, AGENT_ROUTE, sign_agentkit_header(other, agent) | {"Host": "other.example"}, {}),
        (401, AGENT_ROUTE, {"Authorization": "Bearer sai_made_up"}, {}),
        (
            403,
            AGENT_ROUTE,
            sign_agentkit_header(url, payment_environment.register_agent(human=0)),
            {},
        ),
        (409, AGENT_ROUTE, used_header, {}),
        (429, AGENT_ROUTE, sign_agentkit_header(url, exhausted_agent), {}),
        (409, AGENT_ROUTE, sign_agentkit_header(url, agent), {"skillContent": paid_content}),
        (400, AGENT_ROUTE, sign_agentkit_header(url, agent), {"skillContent": ""}),
        (401, WORLD_ID_ROUTE, {}, {}),
        (
            401,
            WORLD_ID_ROUTE,
            {},
            {"proof": create_proof(intake, world_id_server, make_unique_content())},
        ),
    ]
    for status, route, headers, fields in cases:
        fields = {"skillContent": make_unique_content(), "tier": "pro", **fields}
        response = intake.submit_skill(route, headers | payment, **fields)
        assert response.status_code == status, response.text
    assert not intake.execute_sql("SELECT id FROM intake.submissions WHERE payment = 'pending'")
    assert (
        payment_environment.facilitator.settlement_count,
        get_amount_spent(payment_environment, agent),
    ) == (0, 0)
    assert submit_as_agent(intake, agent, payment).json()["payment"] == "paid"


def test_concurrent_payment_reuse_buys_one_audit(
    intake, payment_environment, agent, offer, monkeypatch
):
    payment, others = (
        sign_payment_header(agent, offer),
        [payment_environment.register_agent(), payment_environment.register_agent()],
    )
    barrier, handle_post = (
        threading.Barrier(2, timeout=20),
        payment_environment.facilitator.handle_post,
    )

    def handle_post_with_barrier(path, body):
        result = handle_post(path, body)
        if path == "/verify":
            barrier.wait()
        return result

    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(payment_environment.facilitator, "handle_post", handle_post_with_barrier)
        responses = list(pool.map(lambda key: submit_as_agent(intake, key, payment), others))
    assert sorted(response.status_code for response in responses) == [202, 409]
    assert (
        payment_environment.facilitator.settlement_count,
        get_amount_spent(payment_environment, agent),
    ) == (1, PRICE)
    assert submit_as_agent(intake, agent, payment).status_code == 402


@pytest.mark.parametrize("is_settled", [False, True])
def test_paid_submission_survives_service_crash(
    intake, payment_environment, agent, offer, is_settled
):
    def crash(settle):
        payment_environment.facilitator.settle_hook = lambda settle: settle()
        if is_settled:
            settle()
        os.kill(intake.service.pid, signal.SIGKILL)

    payment_environment.facilitator.settle_hook, name = crash, secrets.token_hex(4)
    with pytest.raises(httpx.TransportError):
        submit_as_agent(intake, agent, sign_payment_header(agent, offer), skillName=name)
    intake.service.stop()
    intake.start_service()
    ((audit_id,),) = intake.execute_sql("SELECT id FROM intake.submissions WHERE name = %s", name)
    audit = intake.wait_for_audit(audit_id)
    assert (audit["status"], audit["payment"], audit["approval"]) == (
        "completed",
        "paid",
        "pending",
    )
    assert get_amount_spent(payment_environment, agent) == PRICE
    assert payment_environment.facilitator.settlement_count == (1 if is_settled else 2)


def test_submit_waits_for_late_settlement(intake, payment_environment, agent):
    def fail_once(_):
        payment_environment.facilitator.settle_hook = lambda settle: settle()
        return 503, {}

    payment_environment.facilitator.settle_hook = fail_once
    skill, tokens = (
        Skill.from_files({"SKILL.md": make_unique_content().encode()}),
        [Token(CHAIN_ID, payment_environment.token.address, 6)],
    )
    options = {"pro": True, "max_price": Decimal(1), "tokens": tokens, "timeout": 40}
    result = submit(skill, intake.url, key=agent, api_key=intake.key, **options)
    assert (result.report.skill_hash, result.paid) == (skill.identity, Decimal("0.25"))
    assert (
        payment_environment.facilitator.settlement_count,
        get_amount_spent(payment_environment, agent),
    ) == (2, PRICE)


def test_paid_submission_ends_in_offline_verification(
    intake, payment_environment, agent, skill, tmp_path, cli, monkeypatch
):
    devnet, key, report_path = intake.devnet, tmp_path / "agent.key", tmp_path / "report.json"
    monkeypatch.setenv("SKILLAUDITOR_CONFIG", str(devnet.config_path))
    key.touch(0o600)
    key.write_text(agent.key.hex())
    arguments = [
        "submit",
        skill,
        "--key",
        key,
        "--pro",
        "--token",
        f"{CHAIN_ID}:{payment_environment.token.address}:6",
    ]
    declined = cli(*arguments)
    assert (declined.code, get_amount_spent(payment_environment, agent)) == (2, 0)
    assert "the price is 0.25" in declined.err

    result = cli(*arguments, "--max-price", "0.25", "-o", report_path)
    assert (result.code, get_amount_spent(payment_environment, agent)) == (1, PRICE), (
        result
    )  # static rules never say safe
    assert "advice until" in result.out and "result: review_required" in result.err
    identity = json.loads(report_path.read_bytes())["skillHash"]
    audit_id = result.err.split(f"submitted {identity} as ")[1].split()[0]
    assert cli("sync").code == 0 and cli("verify", "--offline", skill).code == 1

    assert f"{audit_id} pending {identity}" in cli("intake", "pending").out
    review = ["--verdict", "safe", "--score", 90, "--note", "Read in full."]
    proposal = cli("intake", "propose", audit_id, *review).out.strip()
    assert cli("proposal", "sign", proposal, "--yes").code == 0
    with open(proposal, "rb") as file:
        approved = intake.http.post(f"/v1/ledger/approve/{audit_id}", content=file.read())
    assert approved.json()["status"] == "approved"
    assert cli("proposal", "relay", proposal, "--yes").code == 0
    wait_until(lambda: intake.get_audit(audit_id)["approval"] == "stamped")

    assert cli("sync").code == 0
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("it used the network"))
    verified = cli("verify", "--offline", skill)
    assert verified.code == 0 and "verified" in verified.out
    (skill / "scripts/tidy.py").write_text("print('changed')\n")
    assert cli("verify", "--offline", skill).code == 1
    assert agent.key.hex() not in intake.read_logs() + result.out + result.err
