"""Signs a payment within the submitter's limits, which the service cannot raise."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from eth_account.signers.local import LocalAccount
from eth_utils.address import is_hex_address
from x402.http.utils import decode_payment_required_header, encode_payment_signature_header
from x402.mechanisms.evm.default_assets import find_default_asset
from x402.mechanisms.evm.exact import ExactEvmClientScheme
from x402.mechanisms.evm.signers import EthAccountSigner
from x402.schemas import PaymentPayload, PaymentRequired, PaymentRequirements

from skillauditor.errors import InvalidResponseError, SkillAuditorError

MAX_VALIDITY_SECONDS = 3600


class PaymentDeclinedError(SkillAuditorError):
    """The service's price was declined, and no payment was signed."""


class Token(NamedTuple):
    """An ERC-20 token that the submitter is willing to pay in."""

    chain_id: int
    address: str
    decimals: int


class SignedPayment(NamedTuple):
    """A PAYMENT-SIGNATURE header, with the amount and terms that it authorizes."""

    header: str
    amount: Decimal
    terms: PaymentRequirements


def sign_payment(
    key: LocalAccount | None, payment_required: str, limit: Decimal, tokens: Sequence[Token]
) -> SignedPayment:
    """Sign the cheapest acceptable offer in the header `payment_required`.

    Raise PaymentDeclinedError if no offer is in `tokens` and within `limit`, and
    InvalidResponseError if the header is malformed.
    """
    try:
        required = decode_payment_required_header(payment_required)
    except ValueError, AttributeError, RecursionError:
        required = None
    if not isinstance(required, PaymentRequired):
        raise InvalidResponseError("the service asks for payment, but not in x402 version 2")
    offers = [
        (amount, offer) for offer in required.accepts if (amount := _parse_amount(offer, tokens))
    ]
    if not offers:
        raise PaymentDeclinedError(
            "the service offers no plain payment in a token and network that you accept"
        )
    amount, terms = min(offers, key=lambda offer: offer[0])
    if amount > limit:
        raise PaymentDeclinedError(
            f"the price is {amount:f} on {terms.network}, over your limit of {limit:f}"
        )
    if key is None:
        raise PaymentDeclinedError("paying takes a wallet's key")
    signed = ExactEvmClientScheme(EthAccountSigner(key)).create_payment_payload(terms)
    payload = PaymentPayload(payload=signed, accepted=terms, resource=required.resource)
    return SignedPayment(encode_payment_signature_header(payload), amount, terms)


def _parse_amount(terms: PaymentRequirements, tokens: Sequence[Token]) -> Decimal | None:
    """Return the price in whole tokens, using local decimals, or None for unsupported terms."""
    is_supported = (
        terms.scheme == "exact"
        and terms.extra.get("assetTransferMethod", "eip3009") == "eip3009"
        and all(isinstance(terms.extra.get(field), str) for field in ("name", "version"))
        and all(terms.extra[field] for field in ("name", "version"))
        and terms.amount.isascii()
        and terms.amount.isdigit()
        and len(terms.amount) <= 28  # which Decimal holds exactly
        and terms.pay_to.startswith("0x")
        and is_hex_address(terms.pay_to)
        and 0 < terms.max_timeout_seconds <= MAX_VALIDITY_SECONDS
    )
    decimals = _get_token_decimals(terms.network, terms.asset, tokens) if is_supported else None
    return None if decimals is None else Decimal(terms.amount).scaleb(-decimals).normalize()


def _get_token_decimals(network: str, asset: str, tokens: Sequence[Token]) -> int | None:
    if tokens:
        decimals_by_token = {
            (f"eip155:{token.chain_id}", token.address.lower()): token.decimals for token in tokens
        }
        return decimals_by_token.get((network, asset.lower()))
    default_asset = find_default_asset(asset, network) if network.startswith("eip155:") else None
    return (
        default_asset["decimals"] if default_asset and default_asset["symbol"] == "USDC" else None
    )
