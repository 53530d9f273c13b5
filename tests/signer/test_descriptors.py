"""The descriptors agree with the contracts, fit a Ledger, and render as their test cases say."""

import re
from pathlib import Path

import pytest
import rlp
from eth_utils import to_checksum_address

from skillauditor.records import REASONS, VERDICTS, Log
from skillauditor_contracts import load_artifact
from skillauditor_erc7730 import (
    CONTRACTS,
    DESCRIPTOR_KINDS,
    get_descriptor_path,
    get_test_cases_path,
    load_resource,
)
from skillauditor_signer.describe import bound_descriptors, describe_call, describe_message

SOURCES = Path(__file__).parents[2] / "contracts"
LOGS = Log("registry", 8453, b"\xab" * 20), Log("names", 1, b"\xcd" * 20)

each_contract = pytest.mark.parametrize("contract", CONTRACTS)
each_kind = pytest.mark.parametrize("kind", DESCRIPTOR_KINDS)


def read_source(contract):
    return (SOURCES / f"{contract}.sol").read_text()


def format_declaration(inputs):
    members = (
        p["type"].replace("tuple", format_declaration(p.get("components", []))) + " " + p["name"]
        for p in inputs
    )
    return f"({','.join(members)})"


def iterate_arguments(inputs, prefix=""):
    for p in inputs:
        path = prefix + p["name"] + ".[]" * p["type"].count("[]")
        yield from (
            iterate_arguments(p["components"], f"{path}.") if "components" in p else [(path, p)]
        )


def iterate_fields(layout, prefix=""):
    for field in layout["fields"]:
        path = prefix + field["path"]
        yield from iterate_fields(field, f"{path}.") if "fields" in field else [(path, field)]


def list_signable_inputs(kind, contract):
    """Return the inputs of each function or message, by format key, from the contract alone."""
    if kind == "calldata":
        return {
            entry["name"] + format_declaration(entry["inputs"]): entry["inputs"]
            for entry in load_artifact(contract)["abi"]
            if entry["type"] == "function" and entry["stateMutability"] not in ("view", "pure")
        }
    matches = re.findall(r'_TYPE =\s*keccak256\(\s*"(\w+\((.*?)\))"', read_source(contract))
    assert len(matches) == read_source(contract).count("_TYPE =")
    return {
        key: [{"type": t, "name": n} for t, n in map(str.split, members.split(","))]
        for key, members in matches
    }


@each_contract
@each_kind
def test_descriptor_covers_each_argument_once(kind, contract):
    formats = load_resource(get_descriptor_path(kind, contract))["display"]["formats"]
    expected = list_signable_inputs(kind, contract)
    assert formats.keys() == expected.keys()
    for key, layout in formats.items():
        paths = [path for path, _ in iterate_fields(layout)]
        assert sorted(paths) == sorted(dict(iterate_arguments(expected[key]))), key
        assert {path for path, f in iterate_fields(layout) if f["visible"] != "always"} <= {
            "signature"
        }


@each_contract
def test_descriptor_enums_match_contract(contract):
    descriptor = load_resource(get_descriptor_path("calldata", contract))
    for key, inputs in list_signable_inputs("calldata", contract).items():
        fields_by_path = dict(iterate_fields(descriptor["display"]["formats"][key]))
        for path, parameter in iterate_arguments(inputs):
            is_enum = parameter["internalType"].startswith("enum ")
            assert (fields_by_path[path].get("format") == "enum") == is_enum
            if is_enum:
                name = parameter["internalType"].rpartition(".")[2]
                assert fields_by_path[path]["params"] == {
                    "$ref": f"$.metadata.enums.{name.lower()}"
                }
                members = re.search(rf"enum {name} {{ (.*?) }}", read_source(contract))[1].split(
                    ", "
                )
                member_names = [re.sub(r"\B([A-Z])", r"_\1", member).lower() for member in members]
                assert member_names == list({"Verdict": VERDICTS, "Reason": REASONS}[name])
                texts = descriptor["metadata"]["enums"][name.lower()]
                assert texts == {
                    str(code): member_name for code, member_name in enumerate(member_names)
                }


@each_contract
def test_descriptor_domain_matches_contract(contract):
    domain = load_resource(get_descriptor_path("eip712", contract))["context"]["eip712"]["domain"]
    assert f'EIP712("{domain["name"]}", "{domain["version"]}")' in read_source(contract)


@each_contract
@each_kind
def test_descriptor_texts_are_distinct_and_fit_ledger(kind, contract):
    descriptor = load_resource(get_descriptor_path(kind, contract))
    metadata, layouts = descriptor["metadata"], descriptor["display"]["formats"].values()
    groups = [(22, [metadata["owner"]]), (30, [metadata["contractName"]])]
    groups += [(30, [layout["intent"] for layout in layouts])]
    groups += [(20, [field["label"] for _, field in iterate_fields(layout)]) for layout in layouts]
    groups += [(20, list(texts.values())) for texts in metadata.get("enums", {}).values()]
    for limit, texts in groups:
        assert len(set(texts)) == len(texts)
        assert [text for text in texts if not (text.isascii() and 0 < len(text) <= limit)] == []


@each_contract
@each_kind
@pytest.mark.parametrize("bound", [False, True])
def test_descriptor_test_cases_render_as_expected(kind, contract, bound):
    read = bound_descriptors(*LOGS).get if bound else load_resource
    descriptor, cases = (
        read(get_descriptor_path(kind, contract)),
        read(get_test_cases_path(kind, contract)),
    )
    assert cases["descriptor"] == f"../{get_descriptor_path(kind, contract)}"
    log = LOGS[CONTRACTS.index(contract)] if bound else Log("registry", 31337, bytes(20))
    target = {"chainId": log.chain_id, "address": to_checksum_address(log.address)}
    context = descriptor["context"]["contract" if kind == "calldata" else "eip712"]
    assert context["deployments"] == [target]

    for case in cases["tests"]:
        if kind == "calldata":
            assert case["rawTx"].startswith("0x02")
            chain, _, _, _, _, to, _, data, _ = rlp.decode(bytes.fromhex(case["rawTx"][4:]))
            assert (int.from_bytes(chain), to) == (log.chain_id, log.address)
            screen = describe_call(contract, data)
        else:
            domain = case["data"]["domain"]
            assert {"chainId": domain["chainId"], "address": domain["verifyingContract"]} == target
            screen = describe_message(case["data"])
        assert case["expected"] == {
            "intent": screen.intent,
            "owner": descriptor["metadata"]["owner"],
            "fields": [{"label": label, "value": value} for label, value in screen.fields],
        }
    intents = {layout["intent"] for layout in descriptor["display"]["formats"].values()}
    assert {case["expected"]["intent"] for case in cases["tests"]} == intents
    assert len({case["description"] for case in cases["tests"]}) == len(cases["tests"])
