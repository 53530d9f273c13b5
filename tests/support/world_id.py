"""A fake World App and Developer Portal verify endpoint, written from World's docs.

An HMAC of the public inputs replaces the zero-knowledge proof. The fake accepts repeated
nullifiers, so the intake service must reject them.
"""

import hmac
import secrets
import time

from eth_account import Account
from eth_account.messages import encode_defunct
from eth_utils import keccak

from support.payments import JsonServer

RP_ID = "rp_0123456789abcdef"


def hash_to_field(data):
    return int.from_bytes(keccak(data)) >> 8


class FakeWorldIdServer(JsonServer):
    def __init__(self, directory):
        super().__init__()
        self.key, self._secret = Account.create(), secrets.token_bytes(32)
        self.key_path = directory / "relying-party.key"
        self.key_path.write_text(self.key.key.to_0x_hex())
        self.key_path.chmod(0o600)
        self.requests = []

    def build_config_table(self):
        key = str(self.key_path)
        return {"app_id": "app_test", "rp_id": RP_ID, "signing_key": key, "url": self.url}

    def create_proof(self, request, person="ada", schema=1):
        """Return IDKit's result for `person` accepting `request`."""
        context, action = request["rp_context"], request["action"]
        signed = bytes.fromhex(
            f"01{context['nonce'][2:]}{context['created_at']:016x}{context['expires_at']:016x}"
            f"{hash_to_field(action.encode()):064x}"
        )
        signer = Account.recover_message(encode_defunct(signed), signature=context["signature"])
        assert (signer, context["rp_id"]) == (self.key.address, RP_ID)
        assert context["expires_at"] > time.time()
        response = {
            "identifier": "proof_of_human",
            "signal_hash": hex(hash_to_field(bytes.fromhex(request["signal"][2:]))),
            "nullifier": hex(hash_to_field(f"{person} {action}".encode())),
            "issuer_schema_id": schema,
            "expires_at_min": context["created_at"],
        }
        result = {
            "protocol_version": "4.0",
            "nonce": context["nonce"],
            "action": action,
            "environment": request["environment"],
            "responses": [response],
        }
        response["proof"] = self._compute_proof(result, response)
        return result

    def _compute_proof(self, result, response):
        inputs = [int(response[name], 16) for name in ("signal_hash", "nullifier")]
        inputs += [result[name] for name in ("nonce", "action", "environment")]
        inputs += [response["issuer_schema_id"], response["expires_at_min"]]
        return ["0x" + hmac.digest(self._secret, repr(inputs).encode(), "sha256").hex()] * 5

    def handle_post(self, path, body):
        self.requests.append(body)
        valid_responses = [
            response
            for response in body["responses"]
            if response["proof"] == self._compute_proof(body, response)
        ]
        if path != f"/api/v4/verify/{RP_ID}" or not valid_responses:
            return 400, {"success": False, "code": "all_verifications_failed"}
        return 200, {
            "success": True,
            "action": body["action"],
            "environment": body["environment"],
            "nullifier": f"0x{int(valid_responses[0]['nullifier'], 16):064x}",
        }
