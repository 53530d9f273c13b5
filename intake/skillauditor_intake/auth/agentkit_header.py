"""The AgentKit header's format and signing, shared by the client and the authenticator."""

import base64
import secrets
from datetime import UTC, datetime
from typing import Literal
from urllib.parse import urlsplit

import msgspec
from eth_account.signers.local import LocalAccount

from skillauditor_intake.auth.siwe import SiweMessage

AGENTKIT_HEADER = "agentkit"


class SignInClaim(SiweMessage, kw_only=True):
    """The header's JSON: the fields of a Sign-In with Ethereum message, and its signature."""

    type: Literal["eip191", "eip1271"]
    signature: str


def sign_header(key: LocalAccount, url: str, chain_id: int = 480) -> str:
    """Return a header value that authenticates one request to `url`."""
    claim = SignInClaim(
        domain=urlsplit(url).hostname or "",
        address=key.address,
        uri=url,
        version="1",
        chain_id=f"eip155:{chain_id}",
        type="eip191",
        nonce=secrets.token_hex(16),
        issued_at=datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        signature="",
        statement="Submit a skill for audit",
    )
    signed = key.sign_message(claim.encode_signable())
    claim.signature = signed.signature.to_0x_hex()
    return base64.b64encode(msgspec.json.encode(claim)).decode()
