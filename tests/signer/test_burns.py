"""`auditor burn` previews its impact, and `stamp` does not supersede an objection silently."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from skillauditor import Verifier
from skillauditor.errors import NetworkError
from skillauditor.mirror.database import get_mirror_path
from skillauditor_signer import history
from support.skills import make_skill_hash

STAMP_OPTIONS = ("--verdict", "safe", "--score", "90", "--note", "Reviewed.", "--yes")


def burn_auditor(devnet, index):
    """Burn an auditor, and give the next block a later timestamp."""
    devnet.burn_auditor(index)
    timestamp = devnet.web3.eth.get_block("latest")["timestamp"]
    devnet.chain.call_rpc("evm_mine", timestamp + 1)


def get_status(devnet, skill_hash):
    devnet.sync_mirror()
    return Verifier(offline=True).verify_hash(skill_hash).status


def get_log_size(devnet):
    return devnet.registry.functions.logHead().call()[0]


@pytest.fixture
def skill_hash(report):
    return json.loads(report.read_text())["skillHash"]


@pytest.fixture
def unreadable_log(monkeypatch):
    def raise_network_error(*arguments):
        raise NetworkError("eth_getLogs is disabled")

    monkeypatch.setattr(history, "LogSynchronizer", raise_network_error)


def test_auditor_burn_counts_and_lists_affected_skills(devnet, cli):
    for index in (1, 2, 3, 4):
        devnet.stamp_skill(make_skill_hash(index), auditor_index=1)
    devnet.revoke_skill(make_skill_hash(3), "withdrawn", auditor_index=1)
    devnet.revoke_skill(make_skill_hash(4), "malicious", auditor_index=1)
    devnet.stamp_skill(make_skill_hash(5), "unsafe", 10, auditor_index=1)
    devnet.stamp_skill(make_skill_hash(5), auditor_index=1)
    devnet.stamp_skill(make_skill_hash(6), score=69, auditor_index=1)
    devnet.stamp_skill(make_skill_hash(7), auditor_index=0)
    command = (
        "auditor",
        "burn",
        devnet.auditors[1],
        "--key",
        devnet.write_key_file("owner"),
        "--yes",
    )
    log_size = get_log_size(devnet)

    listing = cli(*command, "--list")
    assert listing.out.splitlines() == [
        f"0x{make_skill_hash(1).hex()}  approval  stamped safe 90",
        f"0x{make_skill_hash(2).hex()}  approval  stamped safe 90",
        f"0x{make_skill_hash(4).hex()}  refusal  revoked as malicious",
        f"0x{make_skill_hash(5).hex()}  refusal  stamped unsafe 10",
        f"0x{make_skill_hash(6).hex()}  review  stamped safe 69",
    ]
    assert get_log_size(devnet) == log_size

    output = cli(*command).out
    assert output.index("voids 2 approvals") < output.index("is burned")
    assert "retains 2 refusals and 1 review verdict " in output
    assert output.index("can still be relayed") < output.index("Signing hash")
    assert cli(*command, "--list").out == listing.out
    # A verifier's mirror that was refreshed just before the burn would hide the burn.
    assert not Path(get_mirror_path(devnet.config)).exists()


@pytest.mark.parametrize("options", [(), ("--no-preview",)])
def test_auditor_burn_proceeds_without_log(devnet, cli, unreadable_log, options):
    owner = ("--key", devnet.write_key_file("owner"), "--yes")
    result = cli("auditor", "burn", devnet.auditors[1], *owner, *options)
    assert (result.code, "is burned" in result.out) == (0, True)
    assert ("eth_getLogs is disabled" in result.err) == (not options)
    assert "can still be relayed" in result.out


@pytest.mark.parametrize("is_relayed", [False, True])
@pytest.mark.parametrize("is_already_stamped", [False, True])
def test_stamp_requires_override_for_revocation_by_burned_auditor(
    devnet, cli, report, skill_hash, is_already_stamped, is_relayed
):
    if is_relayed:
        devnet.configure(signer={"relayer_key": str(devnet.write_key_file("relayer"))})
    if is_already_stamped:
        assert cli("stamp", report, *STAMP_OPTIONS).code == 0
    devnet.revoke_skill(skill_hash, "malicious", auditor_index=1)
    burn_auditor(devnet, 1)

    rejected = cli("stamp", report, *STAMP_OPTIONS)
    assert rejected.code == 2
    for expected in ("revoked as malicious", "key burned", "--over-revocation"):
        assert expected in rejected.err
    assert get_status(devnet, skill_hash) == "revoked"

    accepted = cli("stamp", report, *STAMP_OPTIONS, "--over-revocation")
    assert (accepted.code, "key burned" in accepted.out) == (0, True)
    assert get_status(devnet, skill_hash) == "verified"

    log_size = get_log_size(devnet)
    assert cli("stamp", report, *STAMP_OPTIONS).code == 0
    assert get_log_size(devnet) == log_size


@pytest.mark.parametrize("verdict", ["unsafe", "review_required"])
def test_stamp_requires_override_for_verdict_of_burned_auditor(
    devnet, cli, report, skill_hash, verdict
):
    devnet.stamp_skill(skill_hash, verdict, 40, auditor_index=1)
    burn_auditor(devnet, 1)
    rejected = cli("stamp", report, *STAMP_OPTIONS)
    assert (rejected.code, f"stamped {verdict} 40" in rejected.err) == (2, True)


def test_stamp_ignores_approval_of_burned_auditor(devnet, cli, report, skill_hash):
    devnet.stamp_skill(skill_hash, auditor_index=1)
    burn_auditor(devnet, 1)
    assert cli("stamp", report, *STAMP_OPTIONS).code == 0


def test_stamp_fails_and_revoke_proceeds_without_log(
    devnet, cli, report, skill_hash, unreadable_log
):
    rejected = cli("stamp", report, *STAMP_OPTIONS)
    assert (rejected.code, "cannot read the registry's log" in rejected.err) == (2, True)
    assert cli("revoke", skill_hash, "--reason", "malicious", "--yes").code == 0


@pytest.mark.parametrize("corruption", ["file", "page"])
def test_stamp_rebuilds_corrupt_signer_mirror(devnet, cli, report, skill_hash, corruption):
    devnet.revoke_skill(skill_hash, "malicious", auditor_index=1)
    burn_auditor(devnet, 1)
    expected = cli("stamp", report, *STAMP_OPTIONS)
    (path,) = Path(devnet.config.home).glob("signer-mirror/*/mirror.sqlite")
    if corruption == "file":
        path.write_bytes(b"not a database" * 100)
    else:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(
                "DELETE FROM pages WHERE instr(body, ?)", [bytes.fromhex(skill_hash[2:])]
            )
    assert "--over-revocation" in expected.err
    assert cli("stamp", report, *STAMP_OPTIONS) == expected
