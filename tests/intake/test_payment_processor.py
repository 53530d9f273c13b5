"""Verification and settlement of x402 payments on Anvil."""

import asyncio
import time

import pytest
from x402.http.utils import decode_payment_required_header, decode_payment_response_header

from skillauditor.errors import ConfigError
from skillauditor_intake.payments import authorization
from skillauditor_intake.payments import processor as module
from skillauditor_intake.payments.processor import X402PaymentProcessor
from support.agentkit import decode_header, encode_header
from support.payments import (
    PRICE,
    assert_api_error,
    load_config_tables,
    open_payment_environment,
    sign_payment_header,
)

URL = "https://intake.example/v1/agent/submit"
HEADER = "PAYMENT-SIGNATURE"


@pytest.fixture(scope="module")
def payment_environment():
    with open_payment_environment() as environment:
        yield environment


@pytest.fixture
def settings(payment_environment, tmp_path):
    payment_environment.facilitator.reset()
    return load_config_tables(tmp_path, **payment_environment.build_config_tables()).x402


@pytest.fixture
def payment_processor(settings):
    return X402PaymentProcessor(settings)


@pytest.fixture
def payer(payment_environment):
    return payment_environment.register_agent(funds=2 * PRICE)


def get_offer(payment_processor):
    return assert_api_error(payment_processor.verify_payment({}, URL), 402, "required").headers[
        "PAYMENT-REQUIRED"
    ]


def verify_payment(payment_processor, headers):
    return asyncio.run(payment_processor.verify_payment(headers, URL))


def settle(payment_processor, payment):
    return asyncio.run(payment_processor.settle_payment(payment))


def test_settle_payment_transfers_exactly_once(payment_processor, payment_environment, payer):
    headers, before = (
        sign_payment_header(payer, get_offer(payment_processor)),
        payment_environment.get_token_balance(payment_environment.pay_to),
    )
    payment = verify_payment(payment_processor, headers)
    assert payment_environment.get_token_balance(payer.address) == 2 * PRICE
    first, second = settle(payment_processor, payment), settle(payment_processor, payment)
    assert first.outcome == "paid" and second == first
    assert (
        payment_environment.get_token_balance(payment_environment.pay_to) - before,
        payment_environment.facilitator.settlement_count,
    ) == (PRICE, 1)
    response = decode_payment_response_header(first.headers["PAYMENT-RESPONSE"])
    assert (
        payment_environment.web3.eth.get_transaction(response.transaction)["to"]
        == payment_environment.token.address
    )
    assert_api_error(payment_processor.verify_payment(headers, URL), 402, "has been used")


def test_payment_id_ignores_header_encoding(payment_processor, payer):
    headers = sign_payment_header(payer, get_offer(payment_processor))
    payload = decode_header(headers[HEADER])
    fields = payload["payload"]["authorization"]
    fields.update({"from": fields["from"].lower(), "nonce": "0x" + fields["nonce"][2:].upper()})
    payload["payload"]["permit2Authorization"] = {}
    assert (
        verify_payment(payment_processor, {HEADER.lower(): encode_header(payload)}).id
        == verify_payment(payment_processor, headers).id
    )


@pytest.mark.parametrize(
    ("change", "expected_error"),
    [
        ({"amount": str(PRICE - 1)}, "another amount"),
        ({"pay_to": "0x" + "22" * 20}, "recipient"),
        ({"max_timeout_seconds": -1}, "must expire"),
        ({"max_timeout_seconds": 10**6}, "must expire"),
        ({"asset": "0x" + "22" * 20}, "signature"),
        ({"network": "eip155:84532"}, "signature"),
    ],
)
def test_verify_payment_rejects_wrong_terms(payment_processor, payer, change, expected_error):
    assert_api_error(
        payment_processor.verify_payment(
            sign_payment_header(payer, get_offer(payment_processor), **change), URL
        ),
        402,
        expected_error,
    )


@pytest.mark.parametrize(
    "header", ["paid", "é", "A" * 20_000, encode_header([]), encode_header({})], ids=len
)
def test_verify_payment_rejects_malformed_header(payment_processor, header):
    assert (
        "PAYMENT-REQUIRED"
        in assert_api_error(
            payment_processor.verify_payment({HEADER: header}, URL), 402, "not an"
        ).headers
    )


def test_verify_payment_rejects_insufficient_balance(payment_processor, payment_environment):
    headers = sign_payment_header(
        payment_environment.register_agent(funds=PRICE - 1), get_offer(payment_processor)
    )
    assert_api_error(payment_processor.verify_payment(headers, URL), 402, "invalid payment")


def test_verify_payment_times_out_on_slow_facilitator(
    payment_processor, payment_environment, payer, monkeypatch, caplog
):
    monkeypatch.setattr(module, "FACILITATOR_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(payment_environment.facilitator, "handle_post", lambda *_: time.sleep(2))
    headers = sign_payment_header(payer, get_offer(payment_processor))
    assert_api_error(payment_processor.verify_payment(headers, URL), 503, "nothing was taken")
    assert "TimeoutError" in caplog.records[-1].error


def test_settle_payment_recovers_lost_response_from_chain(
    payment_processor, payment_environment, payer
):
    payment_environment.facilitator.settle_hook = lambda settle: settle() and None
    assert (
        settle(
            payment_processor,
            verify_payment(
                payment_processor, sign_payment_header(payer, get_offer(payment_processor))
            ),
        ).outcome
        == "paid"
    )


def test_settle_payment_ignores_unconfirmed_facilitator_success(
    payment_processor, payment_environment, payer, monkeypatch
):
    monkeypatch.setattr(module, "SETTLEMENT_POLL_ATTEMPTS", 1)
    payment = verify_payment(
        payment_processor, sign_payment_header(payer, get_offer(payment_processor))
    )
    for success in (True, False):
        response = {"success": success, "transaction": "0x" + "33" * 32, "network": "eip155:31337"}
        payment_environment.facilitator.settle_hook = lambda _, response=response: (200, response)
        assert settle(payment_processor, payment).outcome == "unknown"
    payment_environment.facilitator.reset()
    assert settle(payment_processor, payment).outcome == "paid"


def test_settle_payment_uses_stored_price(
    payment_processor, settings, payment_environment, payer, monkeypatch
):
    monkeypatch.setattr(authorization, "LOG_RANGE_BLOCKS", 2)
    payment = verify_payment(
        payment_processor, sign_payment_header(payer, get_offer(payment_processor))
    )
    payment_environment.call_rpc("anvil_mine", 5, 0)
    assert settle(X402PaymentProcessor(settings._replace(price=1)), payment).outcome == "paid"
    assert payment_environment.get_token_balance(payer.address) == PRICE


def test_settle_payment_waits_for_confirmations(settings, payment_environment, payer, monkeypatch):
    monkeypatch.setattr(module, "SETTLEMENT_POLL_ATTEMPTS", 1)
    strict_processor = X402PaymentProcessor(settings._replace(confirmations=3))
    payment = verify_payment(
        strict_processor, sign_payment_header(payer, get_offer(strict_processor))
    )
    assert settle(strict_processor, payment).outcome == "unknown"
    payment_environment.call_rpc("anvil_mine", 2, 0)
    assert settle(strict_processor, payment).outcome == "paid"


@pytest.mark.parametrize("change", [{"pay_to": "0x" + "22" * 20}, {"amount": "1"}])
def test_settle_payment_fails_for_reused_nonce(
    payment_processor, payment_environment, payer, monkeypatch, change
):
    monkeypatch.setattr("x402.mechanisms.evm.exact.client.create_nonce", lambda: "0x" + "44" * 32)
    payment = verify_payment(
        payment_processor, sign_payment_header(payer, get_offer(payment_processor))
    )
    competing = decode_header(
        sign_payment_header(payer, get_offer(payment_processor), **change)[HEADER]
    )
    body = {
        "x402Version": 2,
        "paymentPayload": competing,
        "paymentRequirements": competing["accepted"],
    }
    assert payment_environment.facilitator.handle_post("/settle", body)[1]["success"]
    assert settle(payment_processor, payment).outcome == "failed"


def test_settle_payment_fails_for_canceled_authorization(
    payment_processor, payment_environment, payer
):
    headers = sign_payment_header(payer, get_offer(payment_processor))
    payment = verify_payment(payment_processor, headers)
    nonce = decode_header(headers[HEADER])["payload"]["authorization"]["nonce"]
    payment_environment.call_rpc("anvil_impersonateAccount", payer.address)
    payment_environment.send_transaction(
        payment_environment.token.functions.cancel(nonce), payer.address
    )
    assert settle(payment_processor, payment).outcome == "failed"


def test_verify_payment_sends_facilitator_key_without_logging_it(
    settings, payment_environment, payer, tmp_path, monkeypatch, caplog
):
    (tmp_path / "token").write_text("not-a-real-token\n")
    payment_processor = X402PaymentProcessor(
        settings._replace(facilitator_key=str(tmp_path / "token"))
    )
    monkeypatch.setattr(
        payment_environment.facilitator, "handle_post", lambda *_: (401, "not-a-real-token?")
    )
    assert_api_error(
        payment_processor.verify_payment(
            sign_payment_header(payer, get_offer(payment_processor)), URL
        ),
        503,
        "nothing was taken",
    )
    assert (
        payment_environment.facilitator.last_headers["Authorization"] == "Bearer not-a-real-token"
    )
    assert "not-a-real-token" not in str([vars(record) for record in caplog.records])


def test_payment_token_defaults_to_usdc(settings):
    default_settings = settings._replace(token=None, token_name=None, token_version=None)
    terms = decode_payment_required_header(
        get_offer(X402PaymentProcessor(default_settings._replace(chain_id=8453)))
    )
    assert terms.accepts[0].extra == {"name": "USD Coin", "version": "2"}
    with pytest.raises(ConfigError, match=r"x402\.token"):
        X402PaymentProcessor(default_settings)


def test_settle_payment_fails_only_after_onchain_expiry(
    payment_processor, payment_environment, payer
):
    payment = verify_payment(
        payment_processor, sign_payment_header(payer, get_offer(payment_processor))
    )
    payment_environment.facilitator.settle_hook = lambda _: None
    assert settle(payment_processor, payment).outcome == "unknown"
    snapshot = payment_environment.call_rpc("evm_snapshot")
    payment_environment.call_rpc("evm_mine", int(time.time()) + 301)
    try:
        assert settle(payment_processor, payment).outcome == "failed"
    finally:
        payment_environment.call_rpc("evm_revert", snapshot)
