"""Calls for a Safe's owners to sign, in the format that its Transaction Builder imports."""

import json
import time
from collections.abc import Sequence

from skillauditor.util.text import to_hex
from skillauditor_signer.contract import ContractCall


def encode_safe_batch(safe: str, calls: Sequence[ContractCall]) -> bytes:
    """Return the batch file for `calls`, which must be on one chain and not empty."""
    batch = {
        "version": "1.0",
        "chainId": str(calls[0].contract.chain.id),
        "createdAt": int(time.time() * 1000),
        "meta": {"name": calls[0].build_screen().intent, "createdFromSafeAddress": safe},
        "transactions": [
            {"to": call.contract.address, "value": "0", "data": to_hex(call.data)} for call in calls
        ],
    }
    return json.dumps(batch, indent=2).encode() + b"\n"
