"""Live text records: the ERC-3668 lookup and its callback."""

import pytest
from ape import reverts
from eth_abi import decode, encode

from contracts.support import (
    GATEWAY_URL,
    NAME,
    OFFCHAIN_LOOKUP,
    OTHER_SKILL,
    SKILL,
    ZERO_ADDRESS,
    call,
    decode_events,
    decode_revert,
    encode_call,
    encode_text_query,
    sign_gateway_response,
)

LIVE_KEYS = ["verdict", "score", "report_cid", "audited_at", "auditor", "audit_id", "base_tx_hash"]
EXTRA_DATA = encode(["bytes32", "string"], [SKILL, "verdict"])
RESPONSE_TYPES = ["string", "uint64", "bytes"]


def test_resolve_looks_up_and_verifies_each_live_key(registrar, alice, gateway):
    registrar.register(SKILL, "pdf", sender=alice)
    for key in LIVE_KEYS:
        request = registrar.resolve.encode_input(*encode_text_query(NAME, key))
        sender, urls, query, callback, context = decode_revert(registrar, request, OFFCHAIN_LOOKUP)
        assert (sender, urls) == (registrar.address.lower(), (GATEWAY_URL,))
        assert query == encode_call("liveText(bytes32,string)", SKILL, key)
        response = sign_gateway_response(registrar, gateway, key, f"the {key}")
        result = call(registrar, callback + encode(["bytes", "bytes"], [response, context]))
        assert decode(["string"], *decode(["bytes"], result)) == (f"the {key}",)


def test_resolve_with_proof_rejects_mismatched_signature(
    registrar, registry, gateway, unauthorized_account
):
    _, expires, signature = decode(
        RESPONSE_TYPES, sign_gateway_response(registrar, gateway, value="unsafe")
    )
    for response in [
        sign_gateway_response(registrar, unauthorized_account),
        sign_gateway_response(registrar, gateway, key="score"),
        sign_gateway_response(registrar, gateway, skill=OTHER_SKILL),
        sign_gateway_response(registrar, gateway, chainId=1),
        sign_gateway_response(registrar, gateway, verifyingContract=registry.address),
        encode(RESPONSE_TYPES, ["safe", expires, signature]),
        encode(RESPONSE_TYPES, ["unsafe", expires + 1, signature]),
    ]:
        with reverts(registrar.InvalidSignature):
            registrar.resolveWithProof(response, EXTRA_DATA)


@pytest.mark.parametrize(
    ("lifetime", "error"),
    [(-1, "AnswerExpired"), (0, None), (600, None), (601, "AnswerLivesTooLong")],
)
def test_resolve_with_proof_limits_lifetime_to_ten_minutes(
    chain, registrar, gateway, lifetime, error
):
    assert registrar.MAX_ANSWER_LIFE() == 600
    chain.mine()
    response = sign_gateway_response(registrar, gateway, lifetime=lifetime)
    if error:
        with reverts(getattr(registrar, error), expires=chain.blocks.head.timestamp + lifetime):
            registrar.resolveWithProof(response, EXTRA_DATA)
    else:
        assert registrar.resolveWithProof(response, EXTRA_DATA) == encode(["string"], ["safe"])


def test_set_gateway_invalidates_responses_of_previous_signer(
    registrar, owner, gateway, unauthorized_account
):
    receipt = registrar.setGateway("new", unauthorized_account, sender=owner)
    assert decode_events(receipt) == [
        ("GatewayChanged", 2, unauthorized_account, receipt.timestamp, "new")
    ]
    with reverts(registrar.InvalidSignature):
        registrar.resolveWithProof(sign_gateway_response(registrar, gateway), EXTRA_DATA)
    result = registrar.resolveWithProof(
        sign_gateway_response(registrar, unauthorized_account), EXTRA_DATA
    )
    assert decode(["string"], result) == ("safe",)


def test_set_gateway_with_zero_signer_disables_live_records(chain, registrar, owner, alice):
    registrar.register(SKILL, "pdf", sender=alice)
    registrar.setGateway("", ZERO_ADDRESS, sender=owner)
    assert decode(["string"], registrar.resolve(*encode_text_query(NAME, "verdict"))) == ("",)
    unsigned = encode(RESPONSE_TYPES, ["safe", chain.pending_timestamp + 60, bytes(65)])
    with reverts(registrar.InvalidSignature):
        registrar.resolveWithProof(unsigned, EXTRA_DATA)


def test_resolve_with_proof_accepts_erc1271_signer(project, registrar, owner, alice, bob):
    registrar.setGateway(GATEWAY_URL, owner.deploy(project.Wallet, alice, bob), sender=owner)
    value, expires, first = decode(RESPONSE_TYPES, sign_gateway_response(registrar, alice))
    second = decode(RESPONSE_TYPES, sign_gateway_response(registrar, bob))[2]
    result = registrar.resolveWithProof(
        encode(RESPONSE_TYPES, [value, expires, first + second]), EXTRA_DATA
    )
    assert decode(["string"], result) == ("safe",)
