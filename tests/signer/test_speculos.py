"""What Ledger's real Ethereum app shows, and that what it signs is mined and verifies.

SKILLAUDITOR_TEST_LEDGER_APP is the path of the app's ELF file, built for a Flex. It needs Linux,
qemu-user-static and iproute2.
"""

import os
import re

import pytest

from support.ledger import MNEMONIC
from support.speculos import start_speculos
from support.stamp_helpers import is_verified

APP = os.environ.get("SKILLAUDITOR_TEST_LEDGER_APP")
pytestmark = pytest.mark.skipif(not APP, reason="SKILLAUDITOR_TEST_LEDGER_APP is not set")

REVIEW_ARGUMENTS = ("--verdict", "safe", "--score", "90", "--note", "Read in full.")


@pytest.fixture
def flex(monkeypatch):
    with start_speculos(os.path.abspath(APP), MNEMONIC) as device:
        monkeypatch.setenv("SKILLAUDITOR_LEDGER", device.address)
        yield device


@pytest.fixture
def stamp(devnet, flex, skill, cli, command, tmp_path):
    """Return a function that runs `stamp`, operates the device, and returns result and pages."""
    devnet.configure(signer={"key": "ledger:m/44'/60'/0'/0/1"})
    devnet.configure(signer={"relayer_key": str(devnet.write_key_file("relayer"))})
    cli("audit", skill, "-o", tmp_path / "report.json")

    def run(*route, approve=True):
        line = ("stamp", tmp_path / "report.json", *REVIEW_ARGUMENTS, *route)
        future, pages = flex.run_with_prompts(lambda: command(*line), approve=approve)
        return future.result(), pages

    return run


def parse_fields(pages, *labels):
    """Return the text under each label, in lower case and with its lines joined."""
    values = {}
    for page in pages:
        label = None
        for line in page:
            if line in (*labels, "Review struct", "Reject"):
                label = line
                values[label] = ""
            elif label:
                values[label] += line.lower()
    return {label: values.get(label) for label in labels}


def parse_printed_value(out, label):
    return re.search(rf"{label} +(\S+)", out)[1].lower()


def test_ledger_app_shows_every_message_field(devnet, flex, stamp, skill, cli):
    devnet.chain.call_rpc("anvil_setBalance", devnet.auditors[0], "0x0")
    result, pages = stamp()
    assert "turn on Raw messages" in result.err and "be clear-signed" in pages[0]

    flex.toggle_setting("Raw messages")
    for approve in (False, True):
        result, pages = stamp(approve=approve)
        expected = {
            "name": "skillregistry",
            "version": "1",
            "chainId": "31337",
            "verifyingContract": devnet.registry.address.lower(),
            "skillHash": cli("hash", skill).out.strip(),
            "verdict": "safe",
            "score": "90",
            "reportCid": parse_printed_value(result.out, "Report SHA-256"),
            "auditor": devnet.auditors[0].lower(),
            "replaces": "0",
            "deadline": parse_printed_value(result.out, "Deadline"),
        }
        assert parse_fields(pages, *expected) == expected
        assert pages[0][0] == "Blind signing ahead"
        assert sum("Hold to sign" in page for page in pages) == 1
        assert ("rejected on the Ledger" not in result.err, result.code == 0) == (approve, approve)
        assert is_verified(devnet, skill) == approve


def test_ledger_app_shows_printed_transaction_hash(devnet, flex, stamp, skill):
    flex.toggle_setting("Raw messages")
    result, pages = stamp("--direct")
    assert "turn on Blind signing" in result.err and "be clear-signed" in pages[0]

    flex.toggle_setting("Blind signing")
    for approve in (False, True):
        result, pages = stamp("--direct", approve=approve)
        expected = {
            "From": devnet.auditors[0].lower(),
            "To": devnet.registry.address.lower(),
            "Max fees": parse_printed_value(result.out, "Max fees")
            + " ???",  # the app has no currency for this chain
            "Network": "31337",
            "Transaction hash": parse_printed_value(result.out, "Signing hash"),
        }
        assert parse_fields(pages, *expected) == expected
        assert pages[0][0] == "Blind signing ahead"
        assert ("rejected on the Ledger" not in result.err, result.code == 0) == (approve, approve)
        assert is_verified(devnet, skill) == approve
