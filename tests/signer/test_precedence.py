"""A restrictive entry persists, whichever earlier transactions are unmined or dropped.

SKILLAUDITOR_TEST_SEEDS=40 runs the randomized test with that many seeds.
"""

import os
import random
import shutil

import pytest

from skillauditor.records import REASONS, REVOKED
from skillauditor_deploy import local_chains
from skillauditor_signer import conflicts
from skillauditor_signer.transactions import sender
from support.stamp_helpers import SAFE_ARGUMENTS, UNSAFE_ARGUMENTS, drop_transaction, is_verified

SEEDS = int(os.environ.get("SKILLAUDITOR_TEST_SEEDS", 3))
ROUNDS = 3


@pytest.fixture(autouse=True)
def single_attempt(monkeypatch):
    monkeypatch.setattr(sender, "MAX_ATTEMPTS", 1)


@pytest.fixture
def revoke(cli, skill):
    return ("revoke", cli("hash", skill).out.strip(), "--yes", "--reason")


@pytest.mark.parametrize("seed", range(SEEDS))
def test_restrictive_entry_survives_earlier_signatures(
    relayed, report, revoke, cli, tmp_path, seed
):
    rng, chain = random.Random(seed), relayed.chain
    entry = relayed.registry.functions.entryOf(revoke[1], relayed.auditors[0])
    stamp = ("stamp", report, "--over-revocation", "--no-name")
    by_permissiveness = [
        (*revoke, "malicious"),
        (*stamp, *UNSAFE_ARGUMENTS),
        (*revoke, "withdrawn"),
        (*stamp, *SAFE_ARGUMENTS),
    ]
    restrictive_command, *permissive_commands = by_permissiveness[seed % 3 :]
    saved, transcript = [], []

    def run_command(*command):
        result = cli(*command)
        transcript.append(f"{' '.join(map(str, command))} -> {result.code} {result.err.strip()}")
        assert "unexpected" not in result.err, "\n".join(transcript)
        return result.out.strip() if result.code == 0 else None

    def submit_randomly(command):
        route = rng.choice(["relayed", "direct", "proposed", "withheld"])
        mining_outcome = rng.choice(["mined", "pending", "dropped"])
        transcript.append(f"{route}, {mining_outcome}:")
        chain.call_rpc("evm_setAutomine", mining_outcome == "mined")
        succeeded = False
        if route in ("relayed", "direct"):
            succeeded = run_command(*command, *["--direct"] * (route == "direct"))
        elif file := run_command(*command, "--propose"):
            saved.append(shutil.copy(file, tmp_path / f"{len(transcript)}.proposal"))
            run_command("proposal", "sign", saved[-1], "--yes")
            succeeded = route == "proposed" and run_command(
                "proposal", "relay", "--no-name", saved[-1]
            )
        if mining_outcome == "dropped":
            chain.call_rpc("anvil_dropAllTransactions")
        return succeeded

    assert run_command(*stamp, *SAFE_ARGUMENTS) and run_command(*restrictive_command), "\n".join(
        transcript
    )
    expected_entry = entry.call()[1:4]
    for _ in range(ROUNDS):
        for _ in range(rng.randint(1, 2)):
            submit_randomly(
                restrictive_command if rng.random() < 0.25 else rng.choice(permissive_commands)
            )
        succeeded = submit_randomly(restrictive_command)
        chain.call_rpc("evm_setAutomine", True)
        chain.call_rpc("evm_mine")
        succeeded = succeeded or run_command(
            *restrictive_command
        )  # a rerun, as the error advises, must suffice
        requires_direct = "stamp with --direct" in transcript[-1]
        assert succeeded or (requires_direct and run_command(*restrictive_command, "--direct")), (
            "\n".join(transcript)
        )
        while saved:
            run_command("proposal", "relay", "--no-name", saved.pop())
        assert entry.call()[1:4] == expected_entry, "\n".join(transcript)


def test_unsafe_stamp_voids_saved_withdrawal(relayed, report, skill, revoke, cli):
    relayed.stamp_skill(revoke[1], auditor_index=1)
    cli("stamp", report, *UNSAFE_ARGUMENTS)
    cli("proposal", "sign", saved := cli(*revoke, "withdrawn", "--propose").out.strip(), "--yes")
    copy = shutil.copy(saved, report.with_name("copy.json"))
    assert (cli("stamp", report, *UNSAFE_ARGUMENTS).code, cli("proposal", "relay", copy).code) == (
        0,
        2,
    )
    assert not is_verified(relayed, skill)


def test_unsafe_stamp_replaces_unmined_direct_withdrawal(
    relayed, report, reports, skill, revoke, cli
):
    relayed.stamp_skill(revoke[1], auditor_index=1)
    cli("stamp", report, *UNSAFE_ARGUMENTS)
    drop_transaction(relayed, cli, *revoke, "withdrawn", "--direct")
    assert "stamp with --direct" in cli("stamp", report, *UNSAFE_ARGUMENTS).err
    assert "replacing" in cli("stamp", report, *UNSAFE_ARGUMENTS, "--direct").out
    assert (
        cli("stamp", reports[0], "--direct", *SAFE_ARGUMENTS).code,
        is_verified(relayed, skill),
    ) == (
        0,
        False,
    )


def test_approval_waits_for_unmined_direct_block(relayed, report, skill, revoke, cli):
    cli("stamp", report, *UNSAFE_ARGUMENTS)
    drop_transaction(relayed, cli, *revoke, "malicious", "--direct")
    assert "stamp with --direct" in cli("stamp", report, *SAFE_ARGUMENTS).err
    assert (
        cli("stamp", report, *SAFE_ARGUMENTS, "--direct").code,
        is_verified(relayed, skill),
    ) == (2, False)
    assert cli("stamp", report, *SAFE_ARGUMENTS, "--over-revocation").code == 0


def test_approval_ignores_dropped_unsafe_stamp_that_was_repeated(relayed, report, cli):
    drop_transaction(relayed, cli, "stamp", report, "--direct", *UNSAFE_ARGUMENTS)
    assert (
        cli("stamp", report, *SAFE_ARGUMENTS, "--key", relayed.write_key_file("auditor-2")).code
        == 0
    )
    for verdict in (UNSAFE_ARGUMENTS, SAFE_ARGUMENTS, (*SAFE_ARGUMENTS, "--score", "95")):
        assert cli("stamp", report, *verdict).code == 0


def test_proposal_relay_detects_approval_mined_during_check(
    relayed, report, skill, revoke, cli, monkeypatch
):
    cli(*revoke, "malicious")
    cli("proposal", "sign", saved := cli(*revoke, "malicious", "--propose").out.strip(), "--yes")
    relayed.chain.call_rpc("evm_setAutomine", False)
    cli("stamp", report, "--direct", "--over-revocation", *SAFE_ARGUMENTS)
    can_be_overwritten = conflicts.ConflictChecker.can_be_overwritten

    def mine_then_check(*arguments):
        relayed.chain.call_rpc("evm_mine")
        relayed.chain.call_rpc("evm_setAutomine", True)
        return can_be_overwritten(*arguments)

    monkeypatch.setattr(conflicts.ConflictChecker, "can_be_overwritten", mine_then_check)
    assert (cli("proposal", "relay", saved).code, is_verified(relayed, skill)) == (0, False)


def test_approval_ignores_dropped_block_that_is_void(relayed, report, revoke, cli):
    cli("stamp", report, *SAFE_ARGUMENTS)
    drop_transaction(relayed, cli, *revoke, "compromised")
    assert "not mined yet" in cli("stamp", report, *SAFE_ARGUMENTS, "--score", "95", "--direct").err
    assert cli(*revoke, "compromised", "--direct").code == 0
    assert cli("stamp", report, *SAFE_ARGUMENTS, "--direct", "--over-revocation").code == 0
    assert cli("stamp", report, *SAFE_ARGUMENTS, "--score", "95", "--direct").code == 0


def test_sender_finishes_revocation_for_another_registry(relayed, report, revoke, cli):
    cli("stamp", report, *SAFE_ARGUMENTS)
    drop_transaction(relayed, cli, *revoke, "compromised", "--direct")
    other = local_chains.deploy(relayed.chain.url, relayed.ens_chain.url).registry
    relayed.configure(registry={"address": other})
    assert "first finishing" in cli(*revoke, "malicious", "--direct").out
    entry = relayed.registry.functions.entryOf(revoke[1], relayed.auditors[0]).call()
    assert entry[1:3] == [REVOKED, REASONS.index("compromised")]


def test_approval_waits_for_dropped_block_that_is_valid(relayed, report, revoke, cli):
    cli("stamp", report, *SAFE_ARGUMENTS)
    drop_transaction(relayed, cli, *revoke, "compromised")
    relayed.stamp_skill(revoke[1], score=80)
    assert "not mined yet" in cli("stamp", report, *SAFE_ARGUMENTS, "--score", "95", "--direct").err
