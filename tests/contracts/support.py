"""Values, signatures and raw calls that the contract tests share."""

from hashlib import sha256

import pytest
from ape import chain
from ens.utils import dns_encode_name, raw_name_to_hash
from eth_abi import decode, encode
from eth_account import Account
from eth_utils import keccak
from web3.exceptions import ContractLogicError

UNSAFE, REVIEW, SAFE = range(3)
WITHDRAWN, COMPROMISED, MALICIOUS = range(3)
NONE, ACTIVE, RETIRED, BURNED = range(4)
STAMPED, REVOKED = 4, 5
VERDICTS = ["unsafe", "review_required", "safe"]
REASONS = ["withdrawn", "compromised", "malicious"]

ZERO = bytes(32)
ZERO_ADDRESS = "0x" + "00" * 20
SKILL = sha256(b"a skill").digest()
OTHER_SKILL = sha256(b"another skill").digest()
REPORT = sha256(b"a report").digest()
MAX_DEADLINE = 2**64 - 1

PARENT = "skills.skillauditor.eth"
NAME = f"{SKILL.hex()[:8]}.{PARENT}"
GATEWAY_URL = "https://node.invalid/{sender}/{data}"
REGISTRY_CHAIN = 8453

STRUCTS = {
    "Stamp": "bytes32 skillHash,string verdict,uint8 score,bytes32 reportCid,address auditor,"
    "uint32 replaces,uint64 deadline",
    "Revocation": "bytes32 skillHash,string reason,address auditor,uint32 replaces,uint64 deadline",
    "Answer": "bytes32 skillHash,string key,string value,uint64 expires",
}
OFFCHAIN_LOOKUP = "OffchainLookup(address,string[],bytes,bytes4,bytes)"


def sign(key, contract, struct, *values, **domain):
    """Return an EIP-712 signature for `contract`. Keyword arguments override domain fields."""
    fields = [field.split() for field in STRUCTS[struct].split(",")]
    domain = {
        "name": "SkillSubnameRegistrar" if struct == "Answer" else "SkillRegistry",
        "version": "1",
        "chainId": chain.chain_id,
        "verifyingContract": contract.address,
        **domain,
    }
    types = {struct: [{"type": kind, "name": name} for kind, name in fields]}
    message = {name: value for (_, name), value in zip(fields, values, strict=True)}
    return bytes(Account.sign_typed_data(key.private_key, domain, types, message).signature)


def sign_stamp(
    registry, key, verdict=SAFE, replaces=0, deadline=MAX_DEADLINE, auditor=None, **domain
):
    """Return the arguments of `stampBySig`."""
    auditor = (auditor or key).address
    values = SKILL, VERDICTS[verdict], 90, REPORT, auditor, replaces, deadline
    signature = sign(key, registry, "Stamp", *values, **domain)
    return [(SKILL, verdict, 90, REPORT, replaces), auditor, deadline, signature]


def sign_revocation(
    registry, key, reason=COMPROMISED, replaces=0, deadline=MAX_DEADLINE, auditor=None, **domain
):
    """Return the arguments of `revokeBySig`."""
    auditor = (auditor or key).address
    values = SKILL, REASONS[reason], auditor, replaces, deadline
    signature = sign(key, registry, "Revocation", *values, **domain)
    return [SKILL, reason, auditor, replaces, deadline, signature]


def sign_gateway_response(
    registrar, signer, key="verdict", value="safe", lifetime=300, skill=SKILL, **domain
):
    """Return a signed gateway response that expires after `lifetime` seconds."""
    expires = chain.blocks.head.timestamp + lifetime
    signature = sign(signer, registrar, "Answer", skill, key, value, expires, **domain)
    return encode(["string", "uint64", "bytes"], [value, expires, signature])


def decode_events(receipt):
    return [(event.event_name, *event.event_arguments.values()) for event in receipt.events]


def compute_selector(signature):
    return keccak(text=signature)[:4]


def parse_argument_types(signature):
    return signature.partition("(")[2][:-1].split(",")


def encode_call(signature, *arguments):
    return compute_selector(signature) + encode(parse_argument_types(signature), arguments)


def encode_text_query(name, key):
    """Return the arguments of `resolve`."""
    return dns_encode_name(name), encode_call("text(bytes32,string)", raw_name_to_hash(name), key)


def call(contract, data):
    """Send an `eth_call` without an ABI, and follow no ERC-3668 lookup."""
    request = {"to": contract.address, "data": data}
    return bytes(chain.provider.web3.eth.call(request, ccip_read_enabled=False))


def decode_revert(contract, data, signature):
    """Return the arguments of the error `signature`, with which the call must revert."""
    with pytest.raises(ContractLogicError) as raised:
        call(contract, data)
    result = bytes.fromhex(raised.value.data[2:])
    assert result[:4] == compute_selector(signature)
    return decode(parse_argument_types(signature), result[4:])
