"""A release's contracts, local stack, reports, proposals and transaction journal."""

import tomllib

import pytest

pytestmark = pytest.mark.integration


def test_dev_resumes_stored_stack(installation):
    stored_config = tomllib.loads(installation.stack_config.read_text())
    stack_info = installation.start_stack()
    assert stack_info["registry"] == stored_config["registry"]["address"]
    skill_url = f"{stack_info['node_url']}/v1/skills/{installation.skill_hashes['safe']}"
    installation.wait_for_json(skill_url, status="verified", name="safe")
    options = ("--live", "--name", installation.expected["ens_name"])
    options += ("--config", installation.stack_config)
    installation.verify_skill("safe", *options, expected_status="verified")


def test_verify_live_retains_revocation_by_burned_auditor(installation):
    installation.start_chains()
    installation.verify_skill("disputed", "--live", expected_status="revoked")


def test_stamp_publishes_stored_report(installation):
    installation.start_chains()
    report_path = installation.root / "reports/reported.json"
    review = ("--verdict", "safe", "--score", "85", "--note", "Read in full.")
    installation.run_as_operator("stamp", report_path, *review, "--yes")
    result = installation.verify_skill("reported", "--live", expected_status="verified")
    assert result["score"] == 85


def test_proposal_relay_publishes_stored_proposal(installation):
    installation.start_chains()
    installation.verify_skill("proposed", "--live", expected_status="unknown")
    installation.run_as_operator("proposal", "relay", installation.root / "proposal.json", "--yes")
    result = installation.verify_skill("proposed", "--live", expected_status="verified")
    assert result["score"] == 90


def test_proposal_list_shows_stored_proposal(installation):
    assert installation.skill_hashes["proposed"] in installation.run_as_operator("proposal", "list")


def test_revoke_first_sends_transaction_from_stored_journal(installation):
    installation.start_chains()
    installation.verify_skill("journaled", "--live", expected_status="verified")
    revocation = (installation.skill_hashes["safe"], "--reason", "compromised", "--direct")
    key_path = installation.stack / "keys/auditor-2.key"
    installation.run_as_operator("revoke", *revocation, "--key", key_path, "--yes")
    installation.verify_skill("journaled", "--live", expected_status="revoked")
    installation.verify_skill("safe", "--live", expected_status="revoked")
