"""Serves the registrar's live text records over ERC-3668, with short-lived signatures."""

import time

from eth_abi.abi import decode, encode
from eth_abi.exceptions import DecodingError
from eth_utils.abi import function_signature_to_4byte_selector
from starlette.exceptions import HTTPException
lazy from eth_account.signers.local import LocalAccount

from skillauditor.records import Log
from skillauditor.util.text import to_hex
from skillauditor_indexer.api.errors import NotFoundError
from skillauditor_indexer.api.queries.repository import SkillRepository
from skillauditor_indexer.api.serializers import SkillSerializer, format_address, serialize_event

MAX_CHECKPOINT_AGE_SECONDS = 120
# Measured from the checkpoint block's time. The contract allows ten minutes.
SIGNATURE_TTL_SECONDS = 300

_LIVE_TEXT_SELECTOR = function_signature_to_4byte_selector("liveText(bytes32,string)")
_SIGNED_FIELDS = {"skillHash": "bytes32", "key": "string", "value": "string", "expires": "uint64"}
_RECORD_KEYS = (
    "verdict",
    "score",
    "report_cid",
    "audited_at",
    "auditor",
    "audit_id",
    "base_tx_hash",
)


def get_text_record(serializer: SkillSerializer, key: str) -> str:
    """Return the record `key` of the worst effective entry, or "" if there is no entry."""
    for event in map(serialize_event, serializer.get_standing_entries()[:1]):
        report = event.report_cid or ""
        verdict, score = (
            serializer.onchain_decision.verdict or "",
            str(serializer.onchain_decision.score),
        )
        values = (verdict, score, report, event.time, event.auditor, report, event.tx_hash)
        return values[_RECORD_KEYS.index(key)]
    return ""


async def sign_gateway_response(
    repository: SkillRepository, account: LocalAccount, names_log: Log, call_data: str
) -> str:
    """Return the hex argument of `resolveWithProof`. The request's sender is not signed.

    Raise NotFoundError for an unknown record, and HTTPException for malformed `call_data` or an
    outdated checkpoint.
    """
    try:
        data = bytes.fromhex(call_data.removesuffix(".json").removeprefix("0x"))
        skill, key = decode(["bytes32", "string"], data[4:])
    except (ValueError, OverflowError, DecodingError) as error:
        raise HTTPException(400, "the data is not a call of liveText(bytes32,string)") from error
    if data[:4] != _LIVE_TEXT_SELECTOR or key not in _RECORD_KEYS:
        raise NotFoundError("there is no such live record")
    serializer = await repository.fetch_skill(skill)
    as_of, now = serializer.snapshot.as_of.time, int(time.time())
    if now - as_of > min(MAX_CHECKPOINT_AGE_SECONDS, repository.config.policy.max_age):
        raise HTTPException(503, "the node is behind, and signs nothing")
    value, expires = get_text_record(serializer, key), min(as_of, now) + SIGNATURE_TTL_SECONDS
    signed = account.sign_typed_data(
        {
            "name": "SkillSubnameRegistrar",
            "version": "1",
            "chainId": names_log.chain_id,
            "verifyingContract": format_address(names_log.address),
        },
        {"Answer": [{"name": name, "type": kind} for name, kind in _SIGNED_FIELDS.items()]},
        dict(zip(_SIGNED_FIELDS, (skill, key, value, expires), strict=True)),
    )
    return to_hex(encode(["string", "uint64", "bytes"], [value, expires, signed.signature]))
