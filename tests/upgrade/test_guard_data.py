"""A release's installed hooks, approvals, quarantine, load log and session state."""

import json

import pytest

pytestmark = pytest.mark.integration

HOSTS = ("claude", "gemini", "codex")


def load_skill(installation, host, skill_name, **fields):
    """Send the host's event for `skill_name` to its hook. Return the decision and the reason."""
    if host == "claude":
        event = {"hook_event_name": "PreToolUse", "tool_name": "Skill"}
        event["tool_input"] = {"skill": skill_name}
    elif host == "gemini":
        event = {"hook_event_name": "BeforeTool", "tool_name": "activate_skill"}
        event["tool_input"] = {"name": skill_name}
    else:
        event = {"hook_event_name": "UserPromptSubmit", "prompt": f"${skill_name}"}
    if not (output := installation.run_hook(host, event | fields)):
        return "pass", ""
    response = json.loads(output)
    if specific := response.get("hookSpecificOutput"):
        return specific["permissionDecision"], specific["permissionDecisionReason"]
    return response["decision"].replace("block", "deny"), response["reason"]


@pytest.mark.parametrize("host", HOSTS)
def test_hook_command_passes_only_verified_and_approved_skills(installation, host):
    expected = {"safe": "pass", "approved": "pass", "unsafe": "deny", "unknown": "deny"}
    assert {name: load_skill(installation, host, name)[0] for name in expected} == expected


@pytest.mark.parametrize("host", HOSTS)
def test_guard_install_replaces_stored_hook(installation, host):
    installation.run_command("guard", "install", host)
    # `run_hook` fails if the settings now hold two commands for the event.
    assert load_skill(installation, host, "safe")[0] == "pass"
    assert load_skill(installation, host, "unsafe")[0] == "deny"


def test_guard_uninstall_removes_stored_hooks(installation):
    installation.run_command("guard", "uninstall", *HOSTS)
    for path in map(installation.get_settings_path, HOSTS):
        assert not path.exists() or "skillauditor" not in path.read_text().lower()
    assert json.loads(installation.get_settings_path("claude").read_text())["theme"] == "dark"


def test_approve_lists_and_removes_stored_approval(installation):
    skill_hash = installation.skill_hashes["approved"]
    assert skill_hash in installation.run_command("approve")
    installation.run_command("approve", "--remove", skill_hash)
    assert load_skill(installation, "claude", "approved")[0] == "deny"


def test_hook_applies_composition_rule_to_stored_session(installation):
    assert load_skill(installation, "claude", "uploader")[0] == "pass"
    session_id = installation.expected["session_id"]  # it loaded ssh-reader
    decision, reason = load_skill(installation, "claude", "uploader", session_id=session_id)
    assert decision == "ask"
    assert "R1" in reason


def test_hook_reads_manifest_from_cached_report(installation):
    assert load_skill(installation, "claude", "ssh-reader")[0] == "pass"
    decision, reason = load_skill(installation, "claude", "uploader")
    assert decision == "ask"
    assert "R1" in reason


def test_hook_searches_directory_added_in_stored_session(installation):
    assert load_skill(installation, "claude", "added")[0] == "ask"
    session_id = installation.expected["session_id"]
    decision, reason = load_skill(installation, "claude", "added", session_id=session_id)
    assert decision == "deny"
    assert "unsafe" in reason


def test_restore_returns_quarantined_skill(installation):
    skill_path = installation.home / ".claude/skills/revoked"
    quarantine_id = installation.run_command("restore").split()[0]
    assert not skill_path.exists()
    installation.run_command("restore", quarantine_id)
    restored_hash = installation.run_command("hash", skill_path).strip()
    assert restored_hash == installation.skill_hashes["revoked"]
    assert load_skill(installation, "claude", "revoked")[0] == "deny"


def test_respond_reports_stored_load_and_snapshot(installation):
    skill_hash = installation.skill_hashes["revoked"]
    output = installation.run_command("respond", skill_hash, "--dry-run", "--offline")
    assert f"claude  {installation.project}" in output
    assert "-Use tabs." in output
    assert "+Use spaces." in output
