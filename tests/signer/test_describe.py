"""A review screen shows exactly the signed values, or rendering fails."""

import random
from datetime import datetime

import pytest
from eth_abi import encode
from eth_account.messages import encode_typed_data
from eth_utils import function_abi_to_4byte_selector, get_abi_input_types, keccak

from skillauditor.records import REASONS, VERDICTS
from skillauditor_contracts import load_artifact
from skillauditor_erc7730 import CONTRACTS, get_test_cases_path, load_resource
from skillauditor_signer.describe import calls, describe_call, describe_message, messages
from skillauditor_signer.errors import SigningError

FUNCTIONS = {
    f"{contract}.{entry['name']}": entry
    for contract in CONTRACTS
    for entry in load_artifact(contract)["abi"]
    if entry["type"] == "function" and entry["stateMutability"] not in ("view", "pure")
}
MESSAGES = {
    case["data"]["primaryType"]: case["data"]
    for contract in CONTRACTS
    for case in load_resource(get_test_cases_path("eip712", contract))["tests"]
}
ENUM_MEMBERS = {"enum SkillRegistry.Verdict": VERDICTS, "enum SkillRegistry.Reason": REASONS}
HASH = bytes(range(32))
STRING_FRAGMENTS = [
    "a",
    "n",
    " ",
    "\\",
    "\n",
    "\0",
    "\x1b",
    "\u202e",
    "\xe9",
    "\U0001f600",
    "\\x1b",
    "0x",
]


def encode_calldata(name, *values):
    entry = FUNCTIONS[name]
    return function_abi_to_4byte_selector(entry) + encode(get_abi_input_types(entry), values)


def draw_value(rng, parameter):
    kind = parameter["type"]
    if kind == "tuple[]":
        return [draw_value(rng, parameter | {"type": "tuple"}) for _ in range(rng.randrange(5))]
    if kind == "tuple":
        return [draw_value(rng, member) for member in parameter["components"]]
    if enum_members := ENUM_MEMBERS.get(parameter.get("internalType")):
        return rng.randrange(len(enum_members))
    if kind.startswith("uint"):
        return rng.getrandbits(rng.randint(1, int(kind[4:])))
    if kind == "string":
        return "".join(rng.choices(STRING_FRAGMENTS, k=rng.choice([0, 1, 2, 3, 400])))
    if kind == "bool":
        return rng.random() < 0.5
    return rng.randbytes({"address": 20, "bytes32": 32, "bytes": 65}[kind])


def iterate_arguments(parameters, values):
    """Yield each scalar argument's parameter, the list that contains it, and its index there."""
    for index, parameter in enumerate(parameters):
        if "components" in parameter:
            for item in values[index] if parameter["type"] == "tuple[]" else [values[index]]:
                yield from iterate_arguments(parameter["components"], item)
        elif parameter["name"] != "signature":
            yield parameter, values, index


def parse_displayed_value(parameter, text):
    """Return the value that `text` represents to a reader."""
    kind = parameter["type"]
    if enum_members := ENUM_MEMBERS.get(parameter.get("internalType")):
        return enum_members.index(text)
    if parameter["name"] in ("deadline", "expires"):
        if text.endswith("Z"):
            return int(datetime.fromisoformat(text).timestamp())
        return int(text.removeprefix("after the year 9999 (Unix time ").removesuffix(")"))
    if kind == "string":
        return text.encode("ascii", "backslashreplace").decode("unicode_escape")
    if kind == "bool":
        return {"true": True, "false": False}[text]
    return int(text) if kind.startswith("uint") else bytes.fromhex(text.removeprefix("0x"))


def assert_screen_round_trips(name, parameters, render_values):
    rng = random.Random(name)
    for _ in range(25):
        values = [draw_value(rng, parameter) for parameter in parameters]
        screen, arguments = render_values(values), list(iterate_arguments(parameters, values))
        assert len(screen.fields) == len(arguments)
        assert all(text.isprintable() for _, text in screen.fields)
        lines = []
        for parameter, container, index in arguments:
            original = container[index]
            while container[index] == original:
                container[index] = draw_value(rng, parameter)
            changed = render_values(values).fields
            (line,) = (n for n, field in enumerate(screen.fields) if field != changed[n])
            assert parse_displayed_value(parameter, changed[line][1]) == container[index]
            assert parse_displayed_value(parameter, screen.fields[line][1]) == original
            container[index] = original
            lines.append(line)
        assert (lines if name.endswith("Batch") else sorted(lines)) == list(range(len(arguments)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_describe_call_round_trips_each_argument(name):
    def render_values(values):
        return describe_call(name.partition(".")[0], encode_calldata(name, *values))

    assert_screen_round_trips(name, FUNCTIONS[name]["inputs"], render_values)


@pytest.mark.parametrize("name", MESSAGES)
def test_describe_message_round_trips_each_value(name):
    members = MESSAGES[name]["types"][name]

    def render_values(values):
        message = {member["name"]: value for member, value in zip(members, values, strict=True)}
        return describe_message(MESSAGES[name] | {"message": message})

    assert_screen_round_trips(name, members, render_values)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if not name.endswith("BySig")])
def test_describe_call_shows_or_rejects_each_bit_flip(name):
    rng, contract = random.Random(name), name.partition(".")[0]
    for _ in range(200):
        data = bytearray(
            encode_calldata(name, *(draw_value(rng, p) for p in FUNCTIONS[name]["inputs"]))
        )
        screen = describe_call(contract, bytes(data))
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        try:
            assert describe_call(contract, bytes(data)) != screen
        except SigningError:
            continue


REVOKE = encode_calldata("SkillRegistry.revoke", HASH, 2)
REGISTER = encode_calldata("SkillSubnameRegistrar.register", HASH, "abc")
REGISTER_WITH_GAP = REGISTER[:36] + (96).to_bytes(32) + HASH + REGISTER[68:]


@pytest.mark.parametrize(
    ("contract", "data", "reason"),
    [
        ("Other", REVOKE, "covers the contract"),
        ("SkillRegistry", b"", "covers the selector"),
        ("SkillRegistry", REGISTER, "covers the selector"),
        ("SkillRegistry", keccak(text="renounceOwnership()")[:4], "covers the selector"),
        ("SkillRegistry", REVOKE + b"\0", "standard encoding"),
        ("SkillRegistry", REVOKE[:-1], "standard encoding"),
        ("SkillRegistry", REVOKE[:-2] + b"\1\2", "standard encoding"),
        ("SkillRegistry", REVOKE[:-1] + b"\3", "no text for reason 3"),
        ("SkillSubnameRegistrar", REGISTER_WITH_GAP, "standard encoding"),
        ("SkillSubnameRegistrar", REGISTER.replace(b"abc", b"ab\xff"), "standard encoding"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_describe_call_rejects_invalid_data(contract, data, reason):
    with pytest.raises(SigningError, match=reason):
        describe_call(contract, data)


def build_stamp(part, **changes):
    return MESSAGES["Stamp"] | {part: MESSAGES["Stamp"][part] | changes}


MEMBERS = MESSAGES["Stamp"]["types"]["Stamp"]
MERGED_MEMBERS = [{"type": "bytes32", "name": "skillHash,string verdict"}, *MEMBERS[2:]]


@pytest.mark.parametrize(
    ("typed_data", "reason"),
    [
        ({}, "not a full"),
        (MESSAGES["Stamp"] | {"primaryType": "Permit"}, "not a full"),
        (build_stamp("types", Stamp=MERGED_MEMBERS), "not a full"),
        (build_stamp("types", Stamp=MEMBERS[::-1]), "no descriptor covers"),
        (build_stamp("types", EIP712Domain=[]), "other types"),
        (build_stamp("types", uint8=[]), "other types"),
        (build_stamp("domain", name="SkillSubnameRegistrar"), "no descriptor covers"),
        (build_stamp("domain", version="2"), "no descriptor covers"),
        (build_stamp("domain", salt=HASH), "exactly these fields"),
        (build_stamp("message", note="unsigned"), "exactly these fields"),
        (build_stamp("message", skillHash=HASH[:31]), "skillHash"),
        (build_stamp("message", skillHash=HASH.hex()), "skillHash"),
        (build_stamp("message", score=256), "score"),
        (build_stamp("message", score=True), "score"),
        (build_stamp("message", verdict=2), "verdict"),
        (build_stamp("message", verdict=None), "verdict"),
        (build_stamp("message", verdict="\ud800"), "verdict"),
        (build_stamp("message", auditor="0x12"), "auditor"),
    ],
)
def test_describe_message_rejects_invalid_message(typed_data, reason):
    with pytest.raises(SigningError, match=reason):
        describe_message(typed_data)


def test_describe_message_renders_equivalent_encodings_equally():
    plain = build_stamp("message", skillHash=HASH, score=92, replaces=7)
    alternative = build_stamp(
        "message", skillHash="0x" + HASH.hex().upper(), score="0x5c", replaces="7"
    )
    alternative["types"] = {"Stamp": MEMBERS}
    assert encode_typed_data(full_message=plain) == encode_typed_data(full_message=alternative)
    assert describe_message(plain) == describe_message(alternative)


@pytest.mark.parametrize(
    ("corrupt", "reason"),
    [
        (lambda fields: fields.pop(0), "neither shows nor hides skillHash"),
        (lambda fields: fields.append({"path": "other"}), "names no argument in other"),
        (lambda fields: fields[0].update(format="amount"), "cannot show skillHash"),
    ],
)
def test_render_screen_rejects_invalid_descriptor(monkeypatch, corrupt, reason):
    def load_corrupted(path):
        descriptor = load_resource(path)
        for key, layout in descriptor["display"]["formats"].items():
            if key.startswith(("revoke(", "Stamp(")):
                corrupt(layout["fields"])
        return descriptor

    monkeypatch.setattr(calls, "load_resource", load_corrupted)
    monkeypatch.setattr(messages, "load_resource", load_corrupted)
    with pytest.raises(SigningError, match=reason):
        describe_call("SkillRegistry", REVOKE)
    with pytest.raises(SigningError, match=reason):
        describe_message(MESSAGES["Stamp"])
