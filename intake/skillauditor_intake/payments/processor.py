"""Processes x402 payments through a facilitator."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import msgspec
from eth_utils.address import to_checksum_address
from tenacity import AsyncRetrying, retry_if_result, stop_after_attempt, wait_exponential
from x402.http import FacilitatorConfig, HTTPFacilitatorClient
from x402.http.constants import (
    PAYMENT_REQUIRED_HEADER,
    PAYMENT_SIGNATURE_HEADER,
)
from x402.http.facilitator_client_base import CreateHeadersAuthProvider
from x402.http.utils import (
    decode_payment_signature_header,
    encode_payment_required_header,
)
from x402.mechanisms.evm.default_assets import DEFAULT_ASSETS
from x402.schemas import (
    PaymentPayload,
    PaymentRequired,
    PaymentRequirements,
    ResourceInfo,
)

from skillauditor.config import require_tls
from skillauditor.config.intake import X402Settings
from skillauditor.errors import ConfigError, InvalidResponseError, NetworkError
from skillauditor.util.text import escape_unprintable, to_hex
from skillauditor_intake.chain import connect_chain
from skillauditor_intake.models import ApiError, Payment, Settlement
from skillauditor_intake.payments.authorization import (
    SignedAuthorization,
    StoredAuthorization,
    fetch_settlement,
    is_authorization_used,
)

OFFER_TIMEOUT_SECONDS = 300
# Long enough to settle, and short enough that an unpaid job expires.
VALIDITY_RANGE_SECONDS = range(30, 3600 + 60)
MAX_HEADER_BYTES = 16_384
FACILITATOR_TIMEOUT_SECONDS = 60
SETTLEMENT_POLL_ATTEMPTS = 4  # With delays of 1, 2 and 4 seconds.

_logger = logging.getLogger(__name__)


class X402PaymentProcessor:
    """Verifies and settles EIP-3009 payments, and confirms each on the chain."""

    def __init__(self, settings: X402Settings) -> None:
        urls = {"rpc_url": settings.rpc_url, "facilitator_url": settings.facilitator_url}
        require_tls("x402", settings.allow_http, **urls)
        self._settings = settings
        self._terms = _build_terms(settings)
        self._credentials = _load_credentials(settings.facilitator_key)
        self._ssl_context = httpx.create_ssl_context()

    async def verify_payment(self, headers: Mapping[str, str], url: str) -> Payment:
        """Return the payment in `headers`. Raise a 402 ApiError if invalid, or a 503 if unknown."""
        signed = self._parse_header(headers, url)
        stored = StoredAuthorization(signed, self._terms.model_dump(by_alias=True), 0)
        try:
            async with connect_chain(self._settings.rpc_url, self._settings.chain_id) as chain:
                stored.unused_at = await chain.eth.block_number
                if await is_authorization_used(chain, stored, stored.unused_at):
                    raise self._make_payment_required_error(url, "this payment has been used")
            async with self._open_facilitator() as facilitator:
                verification = await facilitator.verify(stored.to_payment_payload(), self._terms)
        except (NetworkError, InvalidResponseError) as error:
            _logger.warning("a payment cannot be checked", extra={"error": str(error)})
            raise ApiError(503, "the payment cannot be checked now; nothing was taken") from error
        if not verification.is_valid:
            raise self._make_payment_required_error(
                url, f"invalid payment: {escape_unprintable(str(verification.invalid_reason), 80)}"
            )
        authorization = signed.authorization
        payment_id = (
            f"{self._terms.network}:{self._terms.asset}:{authorization.payer}:{authorization.nonce}"
        )
        return Payment(payment_id.lower(), msgspec.json.encode(stored))

    async def settle_payment(self, payment: Payment) -> Settlement:
        """Settle `payment` unless the chain already shows its outcome."""
        stored = msgspec.json.decode(payment.payload, type=StoredAuthorization)
        payload = stored.to_payment_payload()
        if payload.accepted.network != self._terms.network:
            return Settlement("unknown", {}, f"the payment is on {payload.accepted.network}")
        try:
            async with connect_chain(self._settings.rpc_url, self._settings.chain_id) as chain:
                if settlement := await fetch_settlement(
                    chain, stored, self._settings.confirmations
                ):
                    return settlement
                is_submitted, detail = await self._request_settlement(payload)
                # The RPC endpoint may lag behind the facilitator's.
                poll = AsyncRetrying(
                    retry=retry_if_result(lambda result: result is None),
                    stop=stop_after_attempt(SETTLEMENT_POLL_ATTEMPTS if is_submitted else 1),
                    wait=wait_exponential(),
                    retry_error_callback=lambda _: None,
                )
                settlement = await poll(
                    fetch_settlement, chain, stored, self._settings.confirmations
                )
                if settlement:
                    return settlement
        except (NetworkError, InvalidResponseError) as error:
            _logger.warning("a payment cannot be traced", extra={"error": str(error)})
            detail = "the chain cannot be read"
        return Settlement("unknown", {}, detail)

    def _parse_header(self, headers: Mapping[str, str], url: str) -> SignedAuthorization:
        header_name, terms = PAYMENT_SIGNATURE_HEADER.lower(), self._terms
        header = next(
            (value for name, value in headers.items() if name.lower() == header_name), None
        )
        if not header:
            raise self._make_payment_required_error(url, "payment is required")
        try:
            if len(header) > MAX_HEADER_BYTES:
                raise ValueError
            payload = decode_payment_signature_header(header)
            # Only these fields are forwarded, so the payer cannot select another mechanism.
            signed = msgspec.convert(payload.payload, SignedAuthorization)
        except msgspec.ValidationError, ValueError, AttributeError, RecursionError:
            raise self._make_payment_required_error(
                url, "the payment is not an x402 EIP-3009 authorization"
            ) from None  # The cause may quote the signature.
        authorization = signed.authorization
        authorization.payer, authorization.to = (
            to_checksum_address(authorization.payer),
            to_checksum_address(authorization.to),
        )
        if (authorization.to, int(authorization.value)) != (terms.pay_to, int(terms.amount)):
            raise self._make_payment_required_error(
                url, "the payment is for another amount or recipient"
            )
        if int(authorization.valid_before) - int(time.time()) not in VALIDITY_RANGE_SECONDS:
            raise self._make_payment_required_error(
                url, "the payment must expire in 30 seconds to an hour"
            )
        return signed

    def _make_payment_required_error(self, url: str, reason: str) -> ApiError:
        resource = ResourceInfo(url=url, description="A skill audit", mime_type="application/json")
        required = PaymentRequired(error=reason, resource=resource, accepts=[self._terms])
        header = encode_payment_required_header(required)
        return ApiError(402, reason, {PAYMENT_REQUIRED_HEADER: header})

    @asynccontextmanager
    async def _open_facilitator(self) -> AsyncIterator[HTTPFacilitatorClient]:
        try:
            async with (
                httpx.AsyncClient(timeout=None, verify=self._ssl_context) as client,
                asyncio.timeout(FACILITATOR_TIMEOUT_SECONDS),  # httpx's timeout applies per read.
            ):
                url, credentials = self._settings.facilitator_url, self._credentials
                yield HTTPFacilitatorClient(
                    FacilitatorConfig(url, http_client=client, auth_provider=credentials)
                )
        except (httpx.HTTPError, TimeoutError, ValueError) as error:
            # The cause is dropped: its message may quote the credentials.
            kind = type(error).__name__
            raise NetworkError(f"the facilitator returned no valid response ({kind})") from None

    async def _request_settlement(self, payload: PaymentPayload) -> tuple[bool, str]:
        """Return whether the facilitator reports success, and a status message."""
        try:
            async with self._open_facilitator() as facilitator:
                response = await facilitator.settle(payload, payload.accepted)
        except NetworkError as error:
            return False, str(error)
        if response.success:
            return True, "the transfer is not confirmed yet"
        return (
            False,
            f"the facilitator returned {escape_unprintable(str(response.error_reason), 80)}",
        )


def _build_terms(settings: X402Settings) -> PaymentRequirements:
    network = f"eip155:{settings.chain_id}"
    if settings.token and settings.token_name and settings.token_version:
        asset, name, version = to_hex(settings.token), settings.token_name, settings.token_version
    else:
        usdc_assets = [
            entry for entry in DEFAULT_ASSETS.get(network, []) if entry["symbol"] == "USDC"
        ]
        if settings.token or not usdc_assets or "asset_transfer_method" in usdc_assets[0]:
            raise ConfigError("set x402.token, x402.token_name and x402.token_version")
        asset, name, version = (
            usdc_assets[0]["asset"],
            usdc_assets[0]["name"],
            usdc_assets[0]["version"],
        )
    return PaymentRequirements(
        scheme="exact",
        network=network,
        asset=to_checksum_address(asset),
        amount=str(settings.price),
        pay_to=to_checksum_address(settings.pay_to),
        max_timeout_seconds=OFFER_TIMEOUT_SECONDS,
        extra={"name": name, "version": version},
    )


def _load_credentials(path: str | None) -> CreateHeadersAuthProvider | None:
    if not path:
        return None
    header = {"Authorization": f"Bearer {Path(path).read_text('utf-8-sig').strip()}"}
    return CreateHeadersAuthProvider(lambda: {"verify": header, "settle": header})
