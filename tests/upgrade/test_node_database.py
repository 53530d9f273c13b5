"""A release's node database, migrated and served by today's node."""

import shutil

import pytest

pytestmark = pytest.mark.integration


@pytest.fixture
def node_url(database_url, installation):
    """Start a node with no chain or report directory, so it can only read the database."""
    installation.load_database(database_url)
    shutil.rmtree(installation.stack / "reports")
    return installation.start_node()


def test_node_serves_stored_skills_and_names(installation, node_url):
    expected = {"safe": "verified", "unsafe": "unsafe", "revoked": "revoked"}
    skills = installation.wait_for_json(f"{node_url}/v1/skills?q=table")["skills"]
    assert expected.items() <= {skill["name"]: skill["status"] for skill in skills}.items()
    name_url = f"{node_url}/v1/names/{installation.expected['ens_name']}"
    assert installation.wait_for_json(name_url)["skillHash"] == installation.skill_hashes["safe"]


def test_node_retains_revocation_by_burned_auditor(installation, node_url):
    """Auditor 1 stamped the skill safe. Auditor 3 then revoked it, and was burned."""
    skill_hash = installation.skill_hashes["disputed"]
    body = {"skillHash": skill_hash}
    assert installation.http.post(f"{node_url}/v1/verify", json=body).json()["status"] == "revoked"
    assert installation.wait_for_json(f"{node_url}/v1/skills/{skill_hash}")["status"] == "revoked"
    # The node rebuilds its listing in the background.
    page = installation.wait_for_json(f"{node_url}/v1/skills?verdict=unsafe", total=3)
    assert {skill["name"] for skill in page["skills"]} == {"disputed", "revoked", "unsafe"}
    page = installation.wait_for_json(f"{node_url}/v1/skills?verdict=safe")
    assert {skill["name"] for skill in page["skills"]} == {"safe", "journaled", "ssh-reader"}


def test_node_serves_stored_reports(database_url, installation):
    installation.load_database(database_url)
    report_directory = (installation.stack / "reports").rename(installation.root / "published")
    node_url = installation.start_node()
    reports = {path.name: path.read_bytes() for path in report_directory.iterdir()}
    assert reports
    for cid, content in reports.items():
        assert installation.http.get(f"{node_url}/v1/reports/{cid}").content == content


def test_node_continues_indexing_from_stored_checkpoint(installation, node_url):
    installation.start_chains()
    skill_hash = installation.skill_hashes["safe"]
    installation.run_as_operator("revoke", skill_hash, "--reason", "compromised", "--yes")
    skill = installation.wait_for_json(f"{node_url}/v1/skills/{skill_hash}", status="revoked")
    assert len(skill["history"]) == 2
