"""AgentKit headers, written from EIP-4361's text and not with the code under test."""

import base64
import json
import secrets
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from eth_account.messages import encode_defunct


def format_time_from_now(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%S.000Z")


def sign_agentkit_header(url, *keys, **changes):
    claim = {
        "domain": urlsplit(url).hostname,
        "address": keys[0].address,
        "uri": url,
        "version": "1",
        "chainId": "eip155:31337",
        "type": "eip191",
        "nonce": secrets.token_hex(16),
        "issuedAt": format_time_from_now(0),
        "resources": [url],
        **changes,
    }
    optional = {"expirationTime": "Expiration Time", "notBefore": "Not Before"}
    lines = [
        f"{claim['domain']} wants you to sign in with your Ethereum account:",
        f"{claim['address']}\n\n",
        f"URI: {claim['uri']}",
        "Version: 1",
        f"Chain ID: {claim['chainId'].partition(':')[2]}",
        f"Nonce: {claim['nonce']}",
        f"Issued At: {claim['issuedAt']}",
        *(f"{label}: {claim[name]}" for name, label in optional.items() if name in claim),
        f"Resources:\n- {url}",
    ]
    message = encode_defunct(text="\n".join(lines))
    signature = "0x" + "".join(key.sign_message(message).signature.hex() for key in keys)
    return {"agentkit": encode_header({"signature": signature, **claim})}


def encode_header(value):
    return base64.b64encode(json.dumps(value).encode()).decode()


def decode_header(header):
    return json.loads(base64.b64decode(header))
