"""The light encoder and decoders agree with the contracts' ABIs and with eth-abi."""

from hashlib import sha256

import eth_abi
import pytest
from eth_utils import abi_to_signature, keccak
from hypothesis import given, settings
from hypothesis import strategies as st

from skillauditor import records
from skillauditor.chain import contract
from skillauditor.chain.events import EVENT_LAYOUTS, RawLog, decode_events
from skillauditor.errors import InvalidResponseError
from skillauditor.records import NO_SKILL, REVOKED, STAMPED, Log, NameRecord, Record
from skillauditor_contracts import load_artifact

ABI = load_artifact("SkillRegistry")["abi"] + load_artifact("SkillSubnameRegistrar")["abi"]
EVENTS = {item["name"]: item for item in ABI if item["type"] == "event"}
HASHES, ADDRESSES = st.binary(min_size=32, max_size=32), st.binary(min_size=20, max_size=20)
VALUES = {f"uint{bits}": st.integers(0, 2**bits - 1) for bits in (8, 32, 40, 64)} | {
    "bytes32": HASHES,
    "address": ADDRESSES,
    "bool": st.booleans(),
    "string": st.text(max_size=16),
}
RECORDS = st.builds(
    Record,
    HASHES,
    HASHES,
    st.sampled_from([STAMPED, REVOKED]),
    *(st.integers(0, maximum) for maximum in (2, 100, 2**32 - 1, 2**40 - 1)),
    ADDRESSES,
)


def build_record(event_name, values):
    """Return the record that the contract hashes for an event's `values`, without `seq`."""
    match event_name, values:
        case "Stamped", [skill, auditor, verdict, score, revision, time, report]:
            return Record(skill, report, STAMPED, verdict, score, revision, time, auditor)
        case "Revoked", [skill, auditor, reason, revision, time]:
            return Record(skill, bytes(32), REVOKED, reason, 0, revision, time, auditor)
        case "AuditorChanged", [auditor, standing, time]:
            return Record(NO_SKILL, bytes(32), standing, 0, 0, 0, time, auditor)
        case "NameRegistered", [skill, publisher, digits, time, name]:
            return NameRecord(skill, name.encode(), records.NAMED, digits, time, publisher)
        case "PublisherChanged", [publisher, is_admitted, time]:
            kind = records.PUBLISHER_ADMITTED if is_admitted else records.PUBLISHER_REMOVED
            return NameRecord(NO_SKILL, b"", kind, 0, time, publisher)
        case "GatewayChanged", [signer, time, url]:
            digest = sha256(url.encode()).digest()
            return NameRecord(NO_SKILL, digest, records.GATEWAY_SET, 0, time, signer)


def encode_event(event, values):
    topics, data_types, data_values = [keccak(text=abi_to_signature(event))], [], []
    for parameter, value in zip(event["inputs"], values, strict=True):
        if parameter["indexed"]:
            topics.append(eth_abi.encode([parameter["type"]], [value]))
        else:
            data_types.append(parameter["type"])
            data_values.append(value)
    data = f"0x{eth_abi.encode(data_types, data_values).hex()}"
    return RawLog(tuple(f"0x{topic.hex()}" for topic in topics), data, "0x7", "0x", "0x0")


def test_event_layouts_match_abis():
    expected = {}
    for name, event in EVENTS.items():
        parameters = ", ".join(
            f"{item['type']}{' indexed' * item['indexed']} {item['name']}"
            for item in event["inputs"]
        )
        if parameters.startswith("uint64 seq,"):
            expected[f"0x{keccak(text=abi_to_signature(event)).hex()}"] = f"{name}({parameters})"
    assert {layout.topic: layout.declaration for layout in EVENT_LAYOUTS} == expected


@pytest.mark.parametrize("name", [layout.declaration.split("(")[0] for layout in EVENT_LAYOUTS])
@settings(max_examples=30)
@given(st.data())
def test_decode_events_inverts_eth_abi(name, data):
    values = [data.draw(VALUES[parameter["type"]]) for parameter in EVENTS[name]["inputs"]]
    record = build_record(name, values[1:])
    log = Log("registry" if isinstance(record, Record) else "names", 1, bytes(20))
    (event,) = decode_events(log, [encode_event(EVENTS[name], values)])
    assert (event.seq, event.block, event.record) == (values[0], 7, record.pack())


def test_selectors_match_abis():
    for signature, selector in contract.SELECTORS.items():
        assert keccak(text=signature)[:4].hex() == selector
    output_types = {
        abi_to_signature(item): ",".join(output["type"] for output in item["outputs"])
        for item in ABI
        if item["type"] == "function"
    }
    assert set(output_types.items()) >= {
        ("auditors()", "address[]"),
        ("entryOf(bytes32,address)", "bytes32,uint8,uint8,uint8,uint32,uint40"),
        ("labelOf(bytes32)", "string"),
        ("parent()", "bytes"),
    }


@given(RECORDS, st.lists(ADDRESSES, max_size=64), st.binary(), st.binary())
def test_contract_codec_matches_eth_abi(record, auditors, content, other_content):
    skill, auditor = record.skill, record.auditor
    calldata = contract.encode_call("entryOf(bytes32,address)", skill, auditor)
    assert calldata[4:] == eth_abi.encode(["bytes32", "address"], [skill, auditor])
    calldata = contract.encode_call("resolve(bytes,bytes)", content, other_content)
    assert eth_abi.decode(["bytes", "bytes"], calldata[4:]) == (content, other_content)
    entry = eth_abi.encode(["bytes32", *["uint8"] * 3, "uint32", "uint40"], record[1:7])
    assert contract.decode_entry(entry, skill, auditor) == record
    assert contract.decode_auditors(eth_abi.encode(["address[]"], [auditors])) == auditors
    assert contract.decode_array(eth_abi.encode(["bytes"], [content]), 1) == content
    with pytest.raises(InvalidResponseError):
        contract.decode_entry(entry[:-1], skill, auditor)
