"""AgentKit authentication against an AgentBook on Anvil."""

import asyncio

import pytest
from eth_abi import encode
from eth_account import Account
from eth_utils import keccak

from skillauditor_intake.auth.agentkit import AgentKitAuthenticator
from skillauditor_intake.auth.agentkit_header import sign_header
from support.agentkit import (
    decode_header,
    encode_header,
    format_time_from_now,
    sign_agentkit_header,
)
from support.payments import (
    JsonServer,
    assert_api_error,
    load_config_tables,
    open_payment_environment,
)

URL = "https://intake.example/v1/agent/submit"


@pytest.fixture(scope="module")
def payment_environment():
    with open_payment_environment() as environment:
        yield environment


@pytest.fixture(scope="module")
def agent(payment_environment):
    return payment_environment.register_agent(human=7)


@pytest.fixture
def settings(payment_environment, tmp_path):
    return load_config_tables(tmp_path, **payment_environment.build_config_tables()).agentkit


@pytest.fixture
def authenticator(settings):
    return AgentKitAuthenticator(settings)


def authenticate(authenticator, headers):
    return asyncio.run(authenticator.authenticate_request(headers, URL))


def test_authenticate_groups_agents_by_human(authenticator, payment_environment, agent):
    first, second, third = (
        authenticate(authenticator, sign_agentkit_header(URL, key, nonce="12345678"))
        for key in (
            agent,
            payment_environment.register_agent(human=7),
            payment_environment.register_agent(human=8),
        )
    )
    assert first.has_quota
    assert first.submitter == second.submitter != third.submitter
    assert len({first.replay_key, second.replay_key, third.replay_key}) == 3


def test_replay_key_ignores_header_encoding(authenticator, agent):
    headers = sign_agentkit_header(URL, agent, issuedAt=format_time_from_now(-280))
    claim = decode_header(headers["agentkit"])
    reencoded = {**claim, "signature": claim["signature"][2:].upper(), "type": "eip1271", "x": 1}
    assert authenticate(authenticator, {"AgentKit": encode_header(reencoded)}) == authenticate(
        authenticator, headers
    )


def test_authenticate_accepts_client_header(authenticator, agent):
    assert (
        authenticate(authenticator, {"agentkit": sign_header(agent, URL)}).submitter
        == f"human:{7:064x}"
    )


@pytest.mark.parametrize(
    ("change", "expected_error"),
    [
        ({"domain": "other.example"}, "another address"),
        ({"uri": "https://other.example/v1/agent/submit"}, "another address"),
        ({"uri": "https://intake.example:8443/v1/agent/submit"}, "another address"),
        ({"uri": "https://intake.example/login"}, "another address"),
        ({"issuedAt": -305}, "last 5 minutes"),
        ({"issuedAt": 120}, "last 5 minutes"),
        ({"expirationTime": -2}, "expired"),
        ({"notBefore": 120}, "not yet valid"),
        ({"issuedAt": "yesterday"}, "not a signed"),
        ({"issuedAt": "0001-01-01T00:00:00+23:00"}, "not a signed"),
        ({"nonce": "short"}, "not a signed"),
        ({"chainId": "solana:5"}, "not a signed"),
        ({"statement": "one\ntwo"}, "not a signed"),
        ({"statement": "Added later"}, "not signed by"),
        ({"signature": "0x"}, "not signed by"),
    ],
)
def test_authenticate_rejects_wrong_url_time_or_field(authenticator, agent, change, expected_error):
    change = {
        name: format_time_from_now(value) if isinstance(value, int) else value
        for name, value in change.items()
    }
    assert_api_error(
        authenticator.authenticate_request(sign_agentkit_header(URL, agent, **change), URL),
        401,
        expected_error,
    )


@pytest.mark.parametrize(
    "header", ["", "dev", "é", "A" * 9000, encode_header([]), encode_header({})], ids=len
)
def test_authenticate_rejects_malformed_header(authenticator, header):
    assert_api_error(authenticator.authenticate_request({"agentkit": header}, URL), 401, "agentkit")


def test_authenticate_rejects_unregistered_or_impersonated_address(authenticator, agent):
    unregistered_account = Account.create()
    assert_api_error(
        authenticator.authenticate_request(sign_agentkit_header(URL, unregistered_account), URL),
        403,
        "knows no human",
    )
    assert_api_error(
        authenticator.authenticate_request(
            sign_agentkit_header(URL, unregistered_account, address=agent.address), URL
        ),
        401,
        "not signed by",
    )


def test_authenticate_delegates_to_contract_wallet(authenticator, payment_environment):
    keys = Account.create(), Account.create()
    wallet = payment_environment.deploy_contract("Wallet", *(key.address for key in keys)).address
    payment_environment.send_transaction(
        payment_environment.agent_book.functions.register(wallet, 9)
    )
    assert (
        authenticate(authenticator, sign_agentkit_header(URL, *keys, address=wallet)).submitter
        == f"human:{9:064x}"
    )
    for wrong_keys in (keys[:1], keys[::-1]):
        assert_api_error(
            authenticator.authenticate_request(
                sign_agentkit_header(URL, *wrong_keys, address=wallet), URL
            ),
            401,
            "not signed by",
        )


def test_authenticate_ignores_offchain_lookup_of_wallet(authenticator, payment_environment):
    account = Account.create()
    with JsonServer() as gateway:
        gateway.handle_post = lambda *_: (404, {})
        revert_data = keccak(b"OffchainLookup(address,string[],bytes,bytes4,bytes)")[:4] + encode(
            ["address", "string[]", "bytes", "bytes4", "bytes"],
            [account.address, [gateway.url], b"", bytes(4), b""],
        )
        # CODECOPY the bytes that follow this 14-byte program, and REVERT with them.
        size = f"{len(revert_data):04x}"
        code = f"0x61{size}600e5f3961{size}5ffd0000{revert_data.hex()}"
        payment_environment.call_rpc("anvil_setCode", account.address, code)
        headers = sign_agentkit_header(URL, Account.create(), address=account.address)
        assert_api_error(authenticator.authenticate_request(headers, URL), 401, "not signed by")
        assert gateway.last_headers is None


@pytest.mark.parametrize("fault", [{"chain_id": 480}, {"agent_book": b"\x11" * 20}])
def test_authenticate_returns_503_for_unreadable_agentbook(settings, agent, fault):
    authenticator = AgentKitAuthenticator(settings._replace(**fault))
    assert_api_error(
        authenticator.authenticate_request(sign_agentkit_header(URL, agent), URL),
        503,
        "cannot be read",
    )
