"""Signed EIP-3009 authorizations, and their settlement state on the chain.

Only the chain proves a transfer: a facilitator's response can be lost, and a payer can use the same
nonce for another transfer.
"""

from typing import Annotated, Any

import msgspec
from eth_typing import ChecksumAddress
from eth_utils.address import to_checksum_address
from eth_utils.crypto import keccak
from web3.types import FilterParams, LogReceipt
from x402.http.constants import (
    PAYMENT_RESPONSE_HEADER,
)
from x402.http.utils import (
    encode_payment_response_header,
)
from x402.schemas import (
    PaymentPayload,
    PaymentRequirements,
    SettleResponse,
)

from skillauditor.errors import InvalidResponseError
from skillauditor.util.text import to_hex
from skillauditor_intake.chain import Chain, make_view_abi
from skillauditor_intake.models import Settlement

LOG_RANGE_BLOCKS = 500

AUTHORIZATION_USED_TOPIC = to_hex(keccak(b"AuthorizationUsed(address,bytes32)"))
AUTHORIZATION_CANCELED_TOPIC = to_hex(keccak(b"AuthorizationCanceled(address,bytes32)"))
TRANSFER_TOPIC = to_hex(keccak(b"Transfer(address,address,uint256)"))

_TOKEN_ABI = [make_view_abi("authorizationState", ["address", "bytes32"], "bool")]

_Address = Annotated[str, msgspec.Meta(pattern=r"^0x[0-9a-fA-F]{40}\Z")]
_Number = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,77}\Z")]


class _Authorization(msgspec.Struct, rename="camel"):
    payer: _Address = msgspec.field(name="from")
    to: _Address
    value: _Number
    valid_after: _Number
    valid_before: _Number
    nonce: Annotated[str, msgspec.Meta(pattern=r"^0x[0-9a-fA-F]{64}\Z")]


class SignedAuthorization(msgspec.Struct):
    """The payload of an x402 `exact` payment."""

    authorization: _Authorization
    signature: Annotated[str, msgspec.Meta(pattern=r"^0x[0-9a-fA-F]+\Z")]


class StoredAuthorization(msgspec.Struct):
    """A pending payment. It includes its terms, because the operator may change the price."""

    signed: SignedAuthorization
    terms: dict[str, Any]
    unused_at: int
    """A block at which the authorization was still unused."""

    @property
    def token(self) -> ChecksumAddress:
        """The token contract's address."""
        return to_checksum_address(self.terms["asset"])

    def to_payment_payload(self) -> PaymentPayload:
        """Return the payload to send to the facilitator."""
        terms = PaymentRequirements.model_validate(self.terms)
        return PaymentPayload(payload=msgspec.to_builtins(self.signed), accepted=terms)


async def fetch_settlement(
    chain: Chain, stored: StoredAuthorization, confirmations: int
) -> Settlement | None:
    """Return the confirmed outcome, or None while the authorization can still be used.

    Raise InvalidResponseError if the endpoint omits the events of a used authorization.
    """
    number = max(await chain.eth.block_number - confirmations + 1, 0)
    if not await is_authorization_used(chain, stored, number):
        block = await chain.eth.get_block(number)
        is_expired = block["timestamp"] >= int(stored.signed.authorization.valid_before)
        return _make_settlement(stored, "", "the payment expired unused") if is_expired else None
    event = await _find_nonce_event(chain, stored, number)
    is_used = to_hex(event["topics"][0]) == AUTHORIZATION_USED_TOPIC
    if is_used and await _has_expected_transfer(chain, stored, event):
        return _make_settlement(stored, to_hex(event["transactionHash"]), None)
    return _make_settlement(stored, "", "the payer cancelled the payment, or spent it elsewhere")


def _encode_address_topic(address: str) -> str:
    return "0x" + address[2:].lower().rjust(64, "0")


async def is_authorization_used(chain: Chain, stored: StoredAuthorization, block: int) -> bool:
    """Return whether the authorization's nonce was used or canceled as of `block`."""
    authorization = stored.signed.authorization
    function = chain.eth.contract(stored.token, abi=_TOKEN_ABI).functions.authorizationState(
        to_checksum_address(authorization.payer), authorization.nonce
    )
    return bool(await function.call(block_identifier=block))


async def _find_nonce_event(chain: Chain, stored: StoredAuthorization, last: int) -> LogReceipt:
    authorization = stored.signed.authorization
    topics: Any = [
        [AUTHORIZATION_USED_TOPIC, AUTHORIZATION_CANCELED_TOPIC],
        _encode_address_topic(authorization.payer),
        authorization.nonce.lower(),
    ]
    for first in range(stored.unused_at, last + 1, LOG_RANGE_BLOCKS):
        end = min(first + LOG_RANGE_BLOCKS - 1, last)
        query = FilterParams(address=stored.token, topics=topics, fromBlock=first, toBlock=end)
        if events := await chain.eth.get_logs(query):
            return events[0]
    raise InvalidResponseError(
        f"no event for the used nonce {authorization.nonce} in blocks {stored.unused_at} to {last}"
    )


async def _has_expected_transfer(
    chain: Chain, stored: StoredAuthorization, nonce_event: LogReceipt
) -> bool:
    """Check only the token's next event, because one transaction may hold several payments."""
    authorization = stored.signed.authorization
    expected = [
        TRANSFER_TOPIC,
        _encode_address_topic(authorization.payer),
        _encode_address_topic(authorization.to),
    ]
    receipt = await chain.eth.get_transaction_receipt(nonce_event["transactionHash"])
    for event in receipt["logs"]:
        if event["address"] == stored.token and event["logIndex"] > nonce_event["logIndex"]:
            topics, value = list(map(to_hex, event["topics"])), int.from_bytes(event["data"])
            return topics == expected and value >= int(authorization.value)
    raise InvalidResponseError(f"no transfer follows the used nonce {authorization.nonce}")


def _make_settlement(
    stored: StoredAuthorization, transaction: str, failure: str | None
) -> Settlement:
    response = SettleResponse(
        success=not failure,
        error_reason=failure,
        payer=stored.signed.authorization.payer,
        transaction=transaction,
        network=stored.terms["network"],
    )
    headers = {PAYMENT_RESPONSE_HEADER: encode_payment_response_header(response)}
    return Settlement("failed" if failure else "paid", headers, failure or transaction)
