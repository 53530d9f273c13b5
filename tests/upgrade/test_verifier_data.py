"""A release's configs, identities, mirror, cached file lists and export."""

import json
import shutil

import pytest

from skillauditor import Verifier

pytestmark = pytest.mark.integration

STORED_STATUSES = {
    "safe": "verified",
    "journaled": "verified",
    "unsafe": "unsafe",
    "revoked": "revoked",
    "unknown": "unknown",
}


@pytest.fixture(params=["mirror", "export"])
def offline_installation(request, installation):
    """Provide the stored mirror, or a new mirror imported from the stored export."""
    if request.param == "export":
        installation.environment["SKILLAUDITOR_HOME"] = str(installation.root / "imported")
        checkpoints = installation.expected["checkpoint_arguments"]
        export_path = installation.root / "export.jsonl"
        installation.run_command("mirror", "import", export_path, *checkpoints)
    return installation


def test_verify_computes_stored_identities_and_statuses(offline_installation):
    skill_hashes = offline_installation.skill_hashes
    paths = map(offline_installation.get_skill_path, STORED_STATUSES)
    output = offline_installation.run_command("verify", *paths, "--offline", "--json", exit_code=1)
    results = [json.loads(line) for line in output.splitlines()]
    assert {result["skillHash"]: result["status"] for result in results} == {
        skill_hashes[name]: status for name, status in STORED_STATUSES.items()
    }


def test_verify_retains_revocation_by_burned_auditor(offline_installation):
    """Auditor 1 stamped the skill safe. Auditor 3 then revoked it, and was burned."""
    result = offline_installation.verify_skill("disputed", "--offline", expected_status="revoked")
    assert "burned" in result["reason"]


def test_verify_resolves_stored_ens_name(offline_installation):
    options = ("--offline", "--name", offline_installation.expected["ens_name"])
    offline_installation.verify_skill("safe", *options, expected_status="verified")


def test_verify_names_modified_file_from_cached_file_list(offline_installation):
    shutil.rmtree(offline_installation.stack)  # so that no report is available
    (offline_installation.get_skill_path("safe") / "notes.md").write_text("Edited.\n")
    result = offline_installation.verify_skill("safe", "--offline", expected_status="modified")
    assert "notes.md" in result["reason"]


def test_verify_applies_policy_from_config_with_every_key(installation):
    options = ("--offline", "--config", installation.root / "all-settings.toml")
    result = installation.verify_skill("safe", *options, expected_status="review")
    assert "1 of the 2" in result["reason"]


def test_verifier_loads_skill_from_stored_mirror(installation, monkeypatch):
    monkeypatch.setenv("SKILLAUDITOR_HOME", str(installation.home / ".local/share/skillauditor"))
    verifier = Verifier(installation.home / ".config/skillauditor/skillauditor.toml", offline=True)
    skill = verifier.load(installation.get_skill_path("safe"))
    assert sorted(skill.files) == ["SKILL.md", "notes.md"]


def test_sync_extends_stored_mirror(offline_installation):
    installation = offline_installation
    installation.start_chains()
    revocation = (installation.skill_hashes["safe"], "--reason", "compromised", "--yes")
    installation.run_as_operator("revoke", *revocation)
    installation.verify_skill("safe", "--offline", expected_status="verified")
    installation.run_command("sync")
    installation.verify_skill("safe", "--offline", expected_status="revoked")
    installation.verify_skill("journaled", "--offline", expected_status="verified")
