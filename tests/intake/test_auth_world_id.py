"""World ID authentication against a fake verification server."""

import asyncio
import json

import pytest
from eth_account import Account

from skillauditor.errors import ConfigError
from skillauditor_intake.auth.world_id import (
    FIELD_MODULUS,
    WorldIdAuthenticator,
    hash_to_field,
    sign_request,
)
from support.payments import assert_api_error, load_config_tables
from support.world_id import FakeWorldIdServer

SKILL, OTHER = "0x" + "ab" * 32, "0x" + "cd" * 32


@pytest.fixture
def world_id_server(tmp_path):
    with FakeWorldIdServer(tmp_path) as server:
        yield server


@pytest.fixture
def authenticator(world_id_server, tmp_path):
    return WorldIdAuthenticator(
        load_config_tables(tmp_path, world_id=world_id_server.build_config_table()).world_id
    )


async def authenticate_async(authenticator, result):
    proof = authenticator.parse_proof(json.dumps(result).encode())
    await authenticator.verify_proof(proof)
    return authenticator.make_auth_result(proof, has_payment=False)


def authenticate(authenticator, result):
    return asyncio.run(authenticate_async(authenticator, result))


def assert_rejected(authenticator, result, expected_error, status=401):
    assert_api_error(authenticate_async(authenticator, result), status, expected_error)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", "00c5d2460186f7233c927e7db2dcc703c0e500b653ca82273b7bfad8045d85a4"),
        (b"test_signal", "00c1636e0a961a3045054c4d61374422c31a95846b8442f0927ad2ff1d6112ed"),
        (b"\1\2\3", "00f1885eda54b7a053318cd41e2093220dab15d65381b1157a3633a83bfd5c92"),
    ],
)
def test_hash_to_field_matches_test_vectors(data, expected):
    assert hash_to_field(data).hex() == expected


def test_sign_request_matches_test_vector():
    key = Account.from_key("ab" * 32)
    assert sign_request(key, "test-action", bytes(range(32)), 1700000000) == {
        "nonce": "0x008ae1aa597fa146ebd3aa2ceddf360668dea5e526567e92b0321816a4e895bd",
        "created_at": 1700000000,
        "expires_at": 1700000300,
        "signature": "0x05594adb6c1495768a38d523d7d6ee6356b2c31231919198794ed022ade7d08f"
        "73753f83bd167067d99c9b969d28e9222315837c66af25867b041273a6d5056f1b",
    }


def test_replay_key_is_unique_per_person_and_skill(authenticator, world_id_server):
    proof = {
        **world_id_server.create_proof(authenticator.create_proof_request(SKILL)),
        "integrity_bundle": {"version": 2},
    }
    replay_key = authenticate(authenticator, proof).replay_key
    assert world_id_server.requests == [proof]
    assert (
        authenticate(
            authenticator, world_id_server.create_proof(authenticator.create_proof_request(SKILL))
        ).replay_key
        == replay_key
    )
    assert (
        authenticate(
            authenticator,
            world_id_server.create_proof(authenticator.create_proof_request(SKILL), "bob"),
        ).replay_key
        != replay_key
    )
    assert (
        authenticate(
            authenticator, world_id_server.create_proof(authenticator.create_proof_request(OTHER))
        ).replay_key
        != replay_key
    )


def test_replay_key_ignores_nullifier_encoding(authenticator, world_id_server):
    proof = world_id_server.create_proof(authenticator.create_proof_request(SKILL))
    replay_key, response = authenticate(authenticator, proof).replay_key, proof["responses"][0]
    number = int(response["nullifier"], 16)
    for response["nullifier"] in (f"0x{number:X}", f"0X{number:064x}", f"0x{number:080x}"):
        assert authenticate(authenticator, proof).replay_key == replay_key
    for response["nullifier"] in (hex(number + FIELD_MODULUS), str(number), f"{number:#x}\n", ""):
        assert_rejected(authenticator, proof, "malformed")


@pytest.mark.parametrize("proof", [None, "", "dev", True, [], {}, {"protocol_version": "3.0"}])
def test_parse_proof_rejects_malformed_proof(authenticator, world_id_server, proof):
    assert_rejected(authenticator, proof, "World ID")
    assert not world_id_server.requests


@pytest.mark.parametrize(
    ("change", "expected_error"),
    [
        ({"signal": OTHER}, "another skill"),
        ({"environment": "staging"}, "production environment"),
    ],
)
def test_parse_proof_rejects_wrong_signal_or_environment(
    authenticator, world_id_server, change, expected_error
):
    assert_rejected(
        authenticator,
        world_id_server.create_proof({**authenticator.create_proof_request(SKILL), **change}),
        expected_error,
    )


def test_parse_proof_rejects_wrong_action_or_credential(authenticator, world_id_server):
    assert_rejected(
        authenticator,
        world_id_server.create_proof(
            {**authenticator.create_proof_request(OTHER), "signal": SKILL}
        ),
        "another skill",
    )
    assert_rejected(
        authenticator,
        world_id_server.create_proof(authenticator.create_proof_request(SKILL), schema=11),
        "Proof of Human",
    )


def test_parse_proof_removes_duplicate_keys(authenticator, world_id_server):
    result = world_id_server.create_proof(authenticator.create_proof_request(SKILL))
    proof = authenticator.parse_proof(
        ('{"responses": "another", ' + json.dumps(result)[1:]).encode()
    )
    assert (proof.skill_hash, proof.raw_json.count(b"responses")) == (SKILL, 1)


def test_verify_proof_rejects_substituted_signal(authenticator, world_id_server):
    valid, other = (
        world_id_server.create_proof(
            {**authenticator.create_proof_request(SKILL), "signal": signal}
        )
        for signal in (SKILL, OTHER)
    )
    forged = {**other["responses"][0], "signal_hash": valid["responses"][0]["signal_hash"]}
    assert_rejected(authenticator, {**other, "responses": [forged]}, "all_verifications_failed")
    assert_rejected(
        authenticator, {**other, "responses": [forged, *other["responses"]]}, "length <= 1"
    )


def test_verify_proof_requires_matching_success_response(authenticator, world_id_server):
    proof = world_id_server.create_proof(authenticator.create_proof_request(SKILL))
    _, success_body = world_id_server.handle_post(
        f"/api/v4/verify/{world_id_server.build_config_table()['rp_id']}", proof
    )
    for response, status in [
        ((200, {**success_body, "environment": "staging"}), 401),
        ((200, {**success_body, "nullifier": "0x1"}), 401),
        ((200, {**success_body, "success": False}), 401),
        ((500, success_body), 503),
        ((200, "yes"), 503),
        (None, 503),
    ]:
        world_id_server.handle_post = lambda *_, response=response: response
        assert_rejected(authenticator, proof, "World ID", status)


def test_config_rejects_incomplete_table(tmp_path):
    config = load_config_tables(tmp_path)
    assert (config.world_id, config.agentkit, config.x402) == (None, None, None)
    with pytest.raises(ConfigError, match=r"world_id\.rp_id is missing"):
        load_config_tables(tmp_path, world_id={"app_id": "app_test"})
