"""Rendering and validation of Sign-In with Ethereum messages."""

import msgspec
import pytest
from eth_account import Account
from hypothesis import example, given
from hypothesis import strategies as st

from skillauditor_intake.auth.siwe import SiweMessage

ACCOUNT = Account.from_key(b"\x01" * 32)
REQUIRED_FIELDS = {
    "domain": "intake.example",
    "address": ACCOUNT.address,
    "uri": "https://intake.example/v1/agent/submit",
    "version": "1",
    "chain_id": "eip155:480",
    "nonce": "abcd1234",
    "issued_at": "2026-01-02T03:04:05.000Z",
}
OPTIONAL_FIELDS = {
    "statement": "Submit a skill",
    "expiration_time": "2026-01-02T04:00:00+00:00",
    "not_before": "2026-01-02T03:00:00Z",
    "request_id": "request-1",
    "resources": ["https://intake.example/a", "urn:example:b"],
}
ALL_FIELDS = REQUIRED_FIELDS | OPTIONAL_FIELDS
HEADER_LINES = [
    "intake.example wants you to sign in with your Ethereum account:",
    ACCOUNT.address,
]
REQUIRED_LINES = [
    "URI: https://intake.example/v1/agent/submit",
    "Version: 1",
    "Chain ID: 480",
    "Nonce: abcd1234",
    "Issued At: 2026-01-02T03:04:05.000Z",
]


def test_render_text_keeps_two_blank_lines_without_statement():
    lines = SiweMessage(**REQUIRED_FIELDS).render_text().split("\n")
    assert lines == [*HEADER_LINES, "", "", *REQUIRED_LINES]


def test_render_text_orders_optional_fields():
    assert SiweMessage(**ALL_FIELDS).render_text().split("\n") == [
        *HEADER_LINES,
        *("", "Submit a skill", ""),
        *REQUIRED_LINES,
        "Expiration Time: 2026-01-02T04:00:00+00:00",
        "Not Before: 2026-01-02T03:00:00Z",
        "Request ID: request-1",
        *("Resources:", "- https://intake.example/a", "- urn:example:b"),
    ]


@pytest.mark.parametrize("name", SiweMessage.__struct_fields__)
@pytest.mark.parametrize("line_break", ["\n", "\r", "\u2028"])
def test_siwe_message_rejects_line_break_in_field(name, line_break):
    value = ALL_FIELDS[name][0] if name == "resources" else ALL_FIELDS[name]
    for text in (value + line_break, value + line_break + value):
        with pytest.raises(ValueError, match=f"^{name} "):
            SiweMessage(**ALL_FIELDS | {name: [text] if name == "resources" else text})


@pytest.mark.parametrize(
    ("fields", "expected_error"),
    [
        ({"address": ACCOUNT.address[:2] + ACCOUNT.address[2:].swapcase()}, "checksum"),
        ({"version": "2"}, "version"),
        ({"chain_id": "eip155:\u0664"}, "chain_id"),
        ({"uri": "intake.example"}, "uri"),
        ({"issued_at": "2026-01-02T03:04:05"}, "issued_at"),
        ({"expiration_time": "2026-13-01T00:00:00Z"}, "out of range"),
    ],
)
def test_siwe_message_rejects_invalid_field(fields, expected_error):
    with pytest.raises(ValueError, match=expected_error):
        SiweMessage(**REQUIRED_FIELDS | fields)


@pytest.mark.parametrize("address", [ACCOUNT.address, ACCOUNT.address.lower()])
def test_is_signed_by_address_accepts_only_signed_text(address):
    message = SiweMessage(**REQUIRED_FIELDS | {"address": address})
    signature = ACCOUNT.sign_message(message.encode_signable()).signature
    assert message.is_signed_by_address(signature)
    assert not msgspec.structs.replace(message, nonce="abcd1235").is_signed_by_address(signature)


@given(st.binary(min_size=64, max_size=64), st.sampled_from([0, 1, 2, 27, 28, 29, 37, 255]))
@example(bytes(64), 27)
@example(b"\xff" * 64, 27)
def test_is_signed_by_address_rejects_arbitrary_signature(r_and_s, recovery_id):
    assert not SiweMessage(**REQUIRED_FIELDS).is_signed_by_address(r_and_s + bytes([recovery_id]))
