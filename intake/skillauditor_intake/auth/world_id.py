"""Authenticates a World ID 4.0 proof of human that is bound to one skill."""

import re
import secrets
import time
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from eth_account.messages import encode_defunct
from eth_account.signers.local import LocalAccount
from eth_utils.crypto import keccak

from skillauditor.config import require_tls
from skillauditor.config.intake import WorldIdSettings
from skillauditor.errors import NetworkError
from skillauditor.util import http
from skillauditor.util.text import escape_unprintable, parse_hash, to_hex
from skillauditor_intake.models import ApiError, AuthResult
from skillauditor_signer.keys import load_key

PROOF_OF_HUMAN = 1
REQUEST_TTL_SECONDS = 300
MAX_JSON_BYTES = 2**16
# The order of BN254's scalar field. A larger number would alias a smaller one.
FIELD_MODULUS = 0x30644E72E131A029B85045B68181585D2833E84879B9709143E1F593F0000001


class Proof(NamedTuple):
    """A well-formed proof for this service, which World has not verified yet."""

    skill_hash: str
    action: str
    nullifier: int
    raw_json: bytes


class _CredentialResponse(msgspec.Struct):
    signal_hash: str
    nullifier: str
    issuer_schema_id: int


class _IdKitResult(msgspec.Struct):
    protocol_version: Literal["4.0"]
    action: Annotated[str, msgspec.Meta(pattern=r"-[0-9a-f]{64}\Z")]
    # World accepts a proof if any response is valid, so a second could carry an unproven signal.
    responses: Annotated[list[_CredentialResponse], msgspec.Meta(min_length=1, max_length=1)]
    environment: str = "production"
    session_id: None = None


class _VerificationResponse(msgspec.Struct):
    success: bool = False
    code: str = "no reason given"
    action: str = ""
    environment: str = ""
    nullifier: str = ""


def hash_to_field(data: bytes) -> bytes:
    """Hash `data` to a 32-byte field element, as IDKit does."""
    return b"\0" + keccak(data)[:31]


def sign_request(key: LocalAccount, action: str, random: bytes, now: int) -> dict[str, Any]:
    """Sign a proof request as the relying party, following World's "RP Signatures"."""
    nonce, expiry = hash_to_field(random), now + REQUEST_TTL_SECONDS
    message = b"\1" + nonce + now.to_bytes(8) + expiry.to_bytes(8) + hash_to_field(action.encode())
    signature = key.sign_message(encode_defunct(message)).signature.to_0x_hex()
    return {"nonce": to_hex(nonce), "created_at": now, "expires_at": expiry, "signature": signature}


class WorldIdAuthenticator:
    """Creates proof requests and verifies proofs with World's API."""

    def __init__(self, settings: WorldIdSettings) -> None:
        require_tls("world_id", settings.allow_http, url=settings.url)
        self._settings = settings
        self._key = load_key(settings.signing_key)

    def create_proof_request(self, skill_hash: str) -> dict[str, Any]:
        """Return the options of `IDKit.request`, and the `signal` for its preset."""
        skill, settings = parse_hash(skill_hash), self._settings
        action = self._format_action(skill)
        signed = sign_request(self._key, action, secrets.token_bytes(32), int(time.time()))
        return {
            "app_id": settings.app_id,
            "action": action,
            "rp_context": {"rp_id": settings.rp_id, **signed},
            "allow_legacy_proofs": False,
            "environment": settings.environment,
            "signal": to_hex(skill),
        }

    def parse_proof(self, text: bytes) -> Proof:
        """Validate IDKit's result offline, or raise a 401 ApiError."""
        if not text:
            raise ApiError(401, "send the result of a World ID request as `proof`")
        if len(text) > MAX_JSON_BYTES:
            raise ApiError(401, f"a proof may hold at most {MAX_JSON_BYTES:,} bytes")
        try:
            # Re-encoding removes duplicate keys, which World might resolve differently.
            text = msgspec.json.encode(msgspec.json.decode(text))
            result = msgspec.json.decode(text, type=_IdKitResult)
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise ApiError(
                401, f"not a World ID 4.0 proof: {escape_unprintable(str(error))}"
            ) from error
        response, environment = result.responses[0], self._settings.environment
        if (nullifier := _parse_field_element(response.nullifier)) is None:
            raise ApiError(401, "the proof is malformed")
        if result.environment != environment:
            raise ApiError(401, f"the proof is not from World ID's {environment} environment")
        skill = bytes.fromhex(result.action[-64:])
        signal = int.from_bytes(hash_to_field(skill))  # IDKit hashes a hex signal as bytes
        if (
            result.action != self._format_action(skill)
            or _parse_field_element(response.signal_hash) != signal
        ):
            raise ApiError(401, "the proof was made for another skill or action")
        if response.issuer_schema_id != PROOF_OF_HUMAN:
            raise ApiError(401, "the proof is not of the Proof of Human credential")
        return Proof(to_hex(skill), result.action, nullifier, text)

    def make_auth_result(self, proof: Proof, *, has_payment: bool) -> AuthResult:
        """Return the result that applies once `verify_proof` succeeds.

        World ID users are unlinkable across skills, so they share one quota.
        """
        replay_key = f"world-id:{proof.nullifier:064x}"
        return AuthResult(
            "world-id", replay_key, has_quota=not has_payment, quota=self._settings.daily_quota
        )

    async def verify_proof(self, proof: Proof) -> None:
        """Verify `proof` with World, or raise a 401 or 503 ApiError.

        Call this last, because World may reject a nullifier that it has already seen.
        """
        verification = await self._request_verification(proof.raw_json)
        verified_fields = (
            verification.action,
            verification.environment,
            _parse_field_element(verification.nullifier),
        )
        if verified_fields != (proof.action, self._settings.environment, proof.nullifier):
            raise ApiError(401, "World ID confirmed a proof other than the one required")

    def _format_action(self, skill: bytes) -> str:
        # A person has one nullifier per action, so a fixed action would allow one submission.
        return f"{self._settings.action}-{skill.hex()}"

    async def _request_verification(self, result: bytes) -> _VerificationResponse:
        url = f"{self._settings.url}/api/v4/verify/{self._settings.rp_id}"
        try:
            async with http.open_session() as session:
                status, data = await http.send_request(session, url, MAX_JSON_BYTES, result)
            verification = msgspec.json.decode(data, type=_VerificationResponse)
        except (NetworkError, msgspec.DecodeError, ValueError) as error:
            raise ApiError(503, "World ID returned no valid response; try again") from error
        if status == 429 or status >= 500:
            raise ApiError(503, "World ID is unavailable; try again")
        if status != 200 or not verification.success:
            raise ApiError(
                401, f"World ID refused the proof: {escape_unprintable(verification.code, 80)}"
            )
        return verification


def _parse_field_element(text: str) -> int | None:
    if re.fullmatch(r"0[xX][0-9a-fA-F]{1,128}", text) and (number := int(text, 16)) < FIELD_MODULUS:
        return number
    return None
