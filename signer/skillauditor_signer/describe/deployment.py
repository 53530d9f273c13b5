"""Copies of the descriptors for one deployment, in the public registry's layout."""

from typing import Any

import rlp
from eth_utils.address import to_checksum_address

from skillauditor.records import Log
from skillauditor.util.text import to_hex
from skillauditor_erc7730 import (
    CONTRACTS,
    DESCRIPTOR_KINDS,
    get_descriptor_path,
    get_test_cases_path,
    load_resource,
)

# Field indexes in an EIP-1559 transaction.
_CHAIN_ID_INDEX, _TO_INDEX = 0, 5


def bound_descriptors(registry: Log, registrar: Log) -> dict[str, object]:
    """Return the JSON of each descriptor and each file of test cases, by relative path."""
    files: dict[str, object] = {}
    for contract, log in zip(CONTRACTS, (registry, registrar), strict=True):
        deployment = {"chainId": log.chain_id, "address": to_checksum_address(log.address)}
        for kind in DESCRIPTOR_KINDS:
            path = get_descriptor_path(kind, contract)
            files[path] = descriptor = load_resource(path)
            context = descriptor["context"]["contract" if kind == "calldata" else "eip712"]
            context["deployments"] = [dict(deployment)]

            path = get_test_cases_path(kind, contract)
            files[path] = cases = load_resource(path)
            for case in cases["tests"]:
                _bind_case(case, log)
    return files


def _bind_case(case: dict[str, Any], log: Log) -> None:
    if "rawTx" in case:
        raw = bytes.fromhex(case["rawTx"][2:])
        fields = rlp.decode(raw[1:])
        fields[_CHAIN_ID_INDEX], fields[_TO_INDEX] = log.chain_id, log.address
        case["rawTx"] = to_hex(raw[:1] + rlp.encode(fields))
    else:
        address = to_checksum_address(log.address)
        case["data"]["domain"].update(chainId=log.chain_id, verifyingContract=address)
