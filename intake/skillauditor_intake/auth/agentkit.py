"""Authenticates an AgentKit header, whose address AgentBook must link to a human."""

import base64
import logging
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import msgspec
from eth_account.messages import defunct_hash_message
from eth_utils.address import to_checksum_address
from web3.exceptions import BadFunctionCallOutput

from skillauditor.chain.rpc import RpcError
from skillauditor.config import require_tls
from skillauditor.config.intake import AgentKitSettings
from skillauditor.errors import InvalidResponseError, NetworkError
from skillauditor_intake.auth.agentkit_header import AGENTKIT_HEADER, SignInClaim
from skillauditor_intake.auth.siwe import SiweMessage, parse_timestamp
from skillauditor_intake.chain import Chain, connect_chain, make_view_abi
from skillauditor_intake.models import ApiError, AuthResult

MAX_HEADER_BYTES = 8192
MAX_SIGNATURE_AGE = timedelta(minutes=5)
CLOCK_SKEW = timedelta(seconds=30)
ERC1271_MAGIC_VALUE = 0x1626BA7E << 224

_AGENT_BOOK_ABI = [make_view_abi("lookupHuman", ["address"], "uint256")]
_WALLET_ABI = [make_view_abi("isValidSignature", ["bytes32", "bytes"], "uint256")]

_logger = logging.getLogger(__name__)


class AgentKitAuthenticator:
    """Authenticates agents against AgentBook."""

    def __init__(self, settings: AgentKitSettings) -> None:
        require_tls("agentkit", settings.allow_http, rpc_url=settings.rpc_url)
        self._settings = settings

    async def authenticate_request(self, headers: Mapping[str, str], url: str) -> AuthResult:
        """Authenticate the header for `url`, or raise a 401, 403 or 503 ApiError.

        `url` must come from the settings, because the request's Host header is untrusted.
        """
        message, signature = _parse_header(headers)
        if message.domain != urlsplit(url).hostname or message.uri != url:
            raise ApiError(
                401, f"the {AGENTKIT_HEADER} header was signed for another address than {url}"
            )
        now = datetime.now(UTC)
        if not -CLOCK_SKEW <= now - parse_timestamp(message.issued_at) <= MAX_SIGNATURE_AGE:
            raise ApiError(
                401, f"the {AGENTKIT_HEADER} header was not signed in the last 5 minutes"
            )
        if not message.is_valid_at(now):
            raise ApiError(401, f"the {AGENTKIT_HEADER} header has expired, or is not yet valid")
        is_signed_by_key = message.is_signed_by_address(signature)
        settings, agent = self._settings, to_checksum_address(message.address)
        try:
            async with connect_chain(settings.rpc_url, settings.chain_id) as chain:
                if not (
                    is_signed_by_key or await self._is_signed_by_wallet(chain, message, signature)
                ):
                    raise ApiError(
                        401, f"the {AGENTKIT_HEADER} header was not signed by its address"
                    )
                agent_book = chain.eth.contract(
                    to_checksum_address(settings.agent_book), abi=_AGENT_BOOK_ABI
                )
                human_id = await agent_book.functions.lookupHuman(agent).call()
        except (NetworkError, InvalidResponseError) as error:
            _logger.warning("AgentBook cannot be read", extra={"error": str(error)})
            raise ApiError(503, "AgentBook cannot be read; try again") from error
        if not human_id:
            raise ApiError(403, f"AgentBook knows no human behind {message.address}")
        # The replay key includes the address, so one agent cannot consume another's nonce.
        return AuthResult(
            f"human:{human_id:064x}", f"agentkit:{agent[2:].lower()}:{message.nonce}", True
        )

    async def _is_signed_by_wallet(
        self, chain: Chain, message: SiweMessage, signature: bytes
    ) -> bool:
        """Return whether a contract wallet on AgentBook's chain accepts it (ERC-1271)."""
        if message.chain_number != self._settings.chain_id:
            return False
        digest = defunct_hash_message(text=message.render_text())
        wallet = chain.eth.contract(to_checksum_address(message.address), abi=_WALLET_ABI)
        try:
            result: int = await wallet.functions.isValidSignature(digest, signature).call()
        except RpcError, BadFunctionCallOutput:  # The call reverted, or there is no contract.
            return False
        return result == ERC1271_MAGIC_VALUE


def _parse_header(headers: Mapping[str, str]) -> tuple[SiweMessage, bytes]:
    header = next(
        (value for name, value in headers.items() if name.lower() == AGENTKIT_HEADER), None
    )
    if not header:
        raise ApiError(401, f"send a signed `{AGENTKIT_HEADER}` header")
    if len(header) > MAX_HEADER_BYTES:
        raise ApiError(401, f"the {AGENTKIT_HEADER} header is too long")
    try:
        claim = msgspec.json.decode(base64.b64decode(header, validate=True), type=SignInClaim)
        return claim, bytes.fromhex(claim.signature.removeprefix("0x"))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise ApiError(
            401, f"the {AGENTKIT_HEADER} header is not a signed EVM sign-in message"
        ) from error
