"""The signing commands and every device response, on a simulated Ledger."""

import re
import sys

import pytest
from eth_utils import keccak

from skillauditor.errors import ConfigError
from skillauditor_deploy import local_chains
from skillauditor_deploy.local import loopback
from skillauditor_signer.errors import SigningError, UserDeclinedError
from skillauditor_signer.keys.signers import hash_typed_data, recover_signer
from skillauditor_signer.ledger import open_ledger
from skillauditor_signer.proposals.proposal import Proposal, Revocation
from skillauditor_signer.transactions.transaction import Transaction
from support.ledger import Emulator, FakeHidModule, SimulatedDevice, derive_key
from support.skills import SKILL_MD, write_skill
from support.stamp_helpers import is_verified

AUDITOR_KEY_ARGUMENTS = ("--key", "ledger:m/44'/60'/0'/0/1")
REVIEW_ARGUMENTS = ("--verdict", "safe", "--score", "90", "--note", "Read in full.")
ADDRESS, TRANSACTION, CONFIGURATION, MESSAGE, VALUE = 0x02, 0x04, 0x06, 0x0C, 0x1C
OK = b"\x90\x00"


@pytest.fixture
def device(monkeypatch):
    with Emulator(SimulatedDevice()) as emulator:
        monkeypatch.setenv("SKILLAUDITOR_LEDGER", emulator.address)
        yield emulator.device


@pytest.fixture
def enabled_device(device):
    device.raw_messages = device.blind_signing = True
    return device


@pytest.fixture
def usb(enabled_device, monkeypatch):
    monkeypatch.delenv("SKILLAUDITOR_LEDGER")
    monkeypatch.setitem(sys.modules, "hid", FakeHidModule(enabled_device))
    return sys.modules["hid"]


@pytest.fixture
def report(devnet, skill, cli, tmp_path):
    devnet.configure(signer={"relayer_key": str(devnet.write_key_file("relayer"))})
    cli("audit", skill, "-o", tmp_path / "report.json")
    return tmp_path / "report.json"


def parse_signing_hashes(out):
    return [bytes.fromhex(digits) for digits in re.findall(r"Signing hash +0x(\w+)", out)]


def build_payload(size=4):
    return Transaction(8453, 0, 1, 2, 21_000, b"\xab" * 20, b"\xcd" * size).encode_unsigned()


def build_message():
    revocation = Revocation("0x00" + "1c" * 31, "malicious", "0x00" + "2d" * 19, 0, 2**36)
    return Proposal(1, 8453, "0x" + "ab" * 20, revocation).to_typed_data()


def test_stamp_needs_one_ledger_approval_and_no_funds(devnet, device, report, skill, cli):
    device.raw_messages = True
    devnet.chain.call_rpc("anvil_setBalance", devnet.auditors[0], "0x0")
    code, out, err = cli("stamp", report, *REVIEW_ARGUMENTS, *AUDITOR_KEY_ARGUMENTS)
    assert (code, err, is_verified(devnet, skill)) == (0, "", True)
    assert cli("stamp", report, *REVIEW_ARGUMENTS, *AUDITOR_KEY_ARGUMENTS).code == 0
    ((kind, fields, _),) = device.signing_prompts
    assert (kind, fields["verdict"], fields["score"]) == ("Stamp", "safe", "90")
    assert fields["skillHash"] == cli("hash", skill).out.strip()
    for name in ("skillHash", "reportCid", "auditor", "deadline", "verifyingContract"):
        assert fields[name] in out.lower()
    assert devnet.web3.eth.get_transaction_count(devnet.auditors[0]) == 0


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize("direct", [False, True])
def test_stamp_prompts_once_per_message_or_batch(
    devnet, enabled_device, report, cli, tmp_path, direct, count
):
    skills = [
        write_skill(tmp_path / str(n) / "tidy-table", {"SKILL.md": SKILL_MD + str(n)})
        for n in range(count)
    ]
    reports = [tmp_path / f"{n}.json" for n in range(count)]
    for skill, path in zip(skills, reports, strict=True):
        cli("audit", skill, "-o", path)
    code, out, err = cli(
        "stamp", *reports, *REVIEW_ARGUMENTS, *AUDITOR_KEY_ARGUMENTS, *["--direct"] * direct
    )
    assert (code, err, len(enabled_device.signing_prompts)) == (0, "", 1 if direct else count)
    assert parse_signing_hashes(out) == [
        r.digest for r in enabled_device.signing_prompts if r.kind == "transaction"
    ]
    assert devnet.web3.eth.get_transaction_count(devnet.auditors[0]) == direct
    assert all(is_verified(devnet, skill) for skill in skills)


@pytest.mark.parametrize(("route", "kind"), [([], "Revocation"), (["--direct"], "transaction")])
def test_revoke_signs_on_ledger(devnet, enabled_device, report, skill, cli, route, kind):
    identity = devnet.publish_skill(skill)
    assert is_verified(devnet, skill)
    assert (
        cli("revoke", identity, "--reason", "malicious", *AUDITOR_KEY_ARGUMENTS, *route).code == 0
    )
    assert (
        [review.kind for review in enabled_device.signing_prompts],
        is_verified(devnet, skill),
    ) == (
        [kind],
        False,
    )


def test_auditor_add_signs_on_ledger(devnet, device, cli):
    device.blind_signing = True
    new_auditor = local_chains.get_development_account("relayer").address
    code, out, _ = cli("auditor", "add", new_auditor, "--key", "ledger")
    assert (code, parse_signing_hashes(out)) == (0, [device.signing_prompts[0].digest])
    assert f"{new_auditor} active" in cli("auditor", "list").out


def test_ledger_is_not_prompted_for_unauthorized_account(devnet, enabled_device, report, cli):
    assert cli("stamp", report, *REVIEW_ARGUMENTS, "--key", "ledger:m/44'/60'/7'/0/0").code
    assert cli("auditor", "add", devnet.deployment.relayer, *AUDITOR_KEY_ARGUMENTS).code
    assert enabled_device.signing_prompts == []


@pytest.mark.parametrize("direct", [False, True])
def test_stamp_explains_ledger_error_and_changes_nothing(
    devnet, enabled_device, report, skill, cli, direct
):
    setting = "turn on Blind signing" if direct else "turn on Raw messages"
    stamp = (
        "stamp",
        report,
        *REVIEW_ARGUMENTS,
        *AUDITOR_KEY_ARGUMENTS,
        "--yes",
        *["--direct"] * direct,
    )
    head, healthy = devnet.web3.eth.block_number, dict(vars(enabled_device))
    for fault, advice in [
        ({"raw_messages": False, "blind_signing": False}, setting),
        ({"is_locked": True}, "enter its PIN"),
        ({"app": None}, "no app is open"),
        ({"app": "Bitcoin"}, "another app is open"),
        ({"version": (1, 21, 9)}, "version 1.21.9; update it to 1.22.0"),
        ({"rejects": True}, "rejected on the Ledger"),
        ({"wrong_key": True}, f"not that of {devnet.auditors[0]}"),
        ({"response_overrides": {VALUE: None, TRANSACTION: None}}, "disconnected"),
    ]:
        vars(enabled_device).update(fault)
        code, _, err = cli(*stamp)
        assert code and advice in err and err.count("\n") == 1, fault
        assert (devnet.web3.eth.block_number, cli("proposal", "list").out) == (head, "")
        vars(enabled_device).update({name: healthy[name] for name in fault})
    assert (cli(*stamp).code, is_verified(devnet, skill)) == (0, True)


@pytest.mark.parametrize(
    ("status_words", "advice"),
    [
        ("6985 5501", "rejected"),
        ("5515 6b0c 6982", "locked"),
        ("6511 6d02 6e01", "no app is open"),
        ("6d00 6e00", "another app"),
        ("6a80", "turn on Blind signing"),
        ("6a15", "derivation path"),
        ("6001", "swap"),
        ("6a84", "sign fewer"),
        ("6980 6986 6a00", "earlier request"),
        ("6501 6502 6983 6984 6a88 6b00 911c", "update its firmware"),
        ("6800 6f42 0000", "unplug it"),
    ],
)
def test_ledger_maps_each_status_word(enabled_device, status_words, advice):
    ledger = open_ledger(None)
    for status_word in status_words.split():
        enabled_device.response_overrides = {TRANSACTION: bytes.fromhex(status_word)}
        with pytest.raises(SigningError, match=advice) as raised:
            ledger.sign_transaction(build_payload())
        assert isinstance(raised.value, UserDeclinedError) == (advice == "rejected")
        assert advice == "rejected" or status_word in str(raised.value)


@pytest.mark.parametrize(
    ("instruction", "response"),
    [
        (CONFIGURATION, b"\x01\x02"),
        (ADDRESS, b""),
        (ADDRESS, b"\x41\x04" + bytes(64) + b"\x28" + b"\xff" * 40),
        (MESSAGE, b""),
        (MESSAGE, b"\x1b" * 64),
        (MESSAGE, b"\xff" * 65),
        (MESSAGE, bytes(5000)),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else None,
)
def test_ledger_rejects_malformed_response(enabled_device, instruction, response):
    enabled_device.response_overrides = {instruction: response + OK}
    with pytest.raises(SigningError, match="is malformed"):
        open_ledger(None).sign_message(build_message())


def test_sign_transaction_accepts_any_payload_size(usb):
    ledger = open_ledger(None)
    for size in (0, *range(194, 200), *range(445, 453), 70_000):
        signature = ledger.sign_transaction(build_payload(size))
        assert recover_signer(keccak(build_payload(size)), signature) == ledger.address


@pytest.mark.parametrize("name", ["", "é" * 126 + "!", "é" * 127, "x" * 600], ids=len)
def test_sign_message_accepts_any_value_size(usb, name):
    ledger, typed_data = open_ledger(None), build_message()
    typed_data["domain"]["name"] = name
    assert (
        recover_signer(hash_typed_data(typed_data), ledger.sign_message(typed_data))
        == ledger.address
    )


def test_open_ledger_parses_derivation_path(device):
    assert open_ledger(None).address == local_chains.get_development_account("owner").address
    expected = derive_key("m/44'/60'/3'/0/0").public_key.to_checksum_address()
    assert {open_ledger(p).address for p in ("m/44'/60'/3'/0/0", "44h/60H/3h/0/0")} == {expected}
    for invalid in (
        "m",
        "m/",
        "m/44'/x",
        "m/44''",
        "m/-1",
        "m/2147483648",
        "m/1/",
        "m" + "/0" * 11,
    ):
        with pytest.raises(ConfigError, match="not a derivation path"):
            open_ledger(invalid)


def test_sign_message_rejects_different_device(enabled_device):
    ledger = open_ledger(None)
    other = derive_key("m/0").public_key
    encoded_address = b"\x28" + other.to_address()[2:].encode()
    enabled_device.response_overrides = {
        ADDRESS: b"\x41\x04" + other.to_bytes() + encoded_address + OK
    }
    with pytest.raises(SigningError, match="another Ledger"):
        ledger.sign_message(build_message())
    assert enabled_device.signing_prompts == []


def test_open_ledger_reports_unreachable_emulator(monkeypatch):
    monkeypatch.setenv("SKILLAUDITOR_LEDGER", f"127.0.0.1:{loopback.find_free_port()}")
    with pytest.raises(SigningError, match="cannot connect to a Ledger"):
        open_ledger(None)
    for invalid in ("9999", "127.0.0.1:", "127.0.0.1:port", "127.0.0.1:70000"):
        monkeypatch.setenv("SKILLAUDITOR_LEDGER", invalid)
        with pytest.raises(ConfigError, match="HOST:PORT"):
            open_ledger(None)


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ({"interfaces": []}, "no Ledger was found"),
        ({"interfaces": [{"path": p, "interface_number": 0} for p in (b"a", b"b")]}, "several"),
        ({"is_busy": True}, "close other wallet programs"),
        ({"write": lambda report: -1}, "disconnected"),
        ({"tamper": lambda packet: packet[:6]}, "is malformed"),
        ({"tamper": lambda packet: packet[:4] + b"\x07" + packet[5:]}, "is malformed"),
        ({"tamper": lambda packet: packet[:5] + bytes(59)}, "is malformed"),
    ],
)
def test_open_ledger_reports_usb_fault(usb, fault, advice):
    vars(usb).update(fault)
    with pytest.raises(SigningError, match=advice):
        open_ledger(None)
    assert not usb.is_open


def test_sign_message_reports_usb_disconnection(usb, enabled_device):
    enabled_device.response_overrides = {MESSAGE: None}
    with pytest.raises(SigningError, match="disconnected"):
        open_ledger(None).sign_message(build_message())


def test_ledger_names_missing_extra(devnet, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "hid", None)
    code, _, err = cli("auditor", "add", devnet.deployment.relayer, "--key", "ledger")
    assert code and "`ledger` extra" in err and err.count("\n") == 1
