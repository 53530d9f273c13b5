"""The guard's policy for nested and bundled skills, edited copies and OS metadata files."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from skillauditor import Verifier, read_skill
from skillauditor_guard.hook.protocol import LoadRequest
from skillauditor_guard.hook.verification import verify_request
from skillauditor_guard.policy.authorization import authorize_skill
from skillauditor_guard.scan.evaluator import SkillEvaluator
from support.mirrors import HOUR, start_registry_proxy, sync_as_of
from support.proxy import respond_with_error
from support.skills import SKILL_FILES, SKILL_MD, write_skill

OUTER_FILES = {
    "SKILL.md": "---\nname: outer\n---\nRun inner/scripts/tidy.py.\n",
    "deploy/manifest.yaml": "kind: Pod\n",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    (directory := tmp_path / "project").mkdir()
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def rpc(devnet):
    with ExitStack() as stack:
        yield start_registry_proxy(devnet, stack)


def authorize_as_hook(path):
    return authorize_skill(Verifier(), str(path), project=os.getcwd(), delete_bytecode=True)


def decide_request(path, **fields):
    request = LoadRequest(skill_directories=[str(path)], can_prompt=True, **fields)
    return verify_request("claude", {}, request, os.getcwd(), None)


def write_outer_skill(project, suffix):
    outer = write_skill(project / ".claude/skills/outer", OUTER_FILES)
    write_skill(outer / "inner", {**SKILL_FILES, "SKILL.md": SKILL_MD + suffix})
    return outer


def revoke_and_sync(devnet, identity):
    devnet.revoke_skill(identity, "malicious")
    devnet.sync_mirror()


@pytest.mark.parametrize("is_edited", [False, True])
def test_approve_does_not_cover_refused_nested_skill(devnet, skill, project, cli, is_edited):
    identity = devnet.publish_skill(skill)
    devnet.sync_mirror()
    outer = write_outer_skill(project, "\n" * is_edited)
    assert cli("approve", outer, "--yes").code == 0
    assert authorize_as_hook(outer).status == "local"
    revoke_and_sync(devnet, identity)
    assert not authorize_as_hook(outer)
    assert not authorize_as_hook(outer / "inner")
    assert cli("scan", "--project-only").code == 1
    assert cli("approve", outer, "--remove").code == 0
    result = cli("approve", outer, "--yes")
    assert result.code == 1
    assert identity in result.out
    assert cli("approve", outer, "--yes", "--over-revocation").code == (0 if is_edited else 1)
    assert bool(authorize_as_hook(outer)) == is_edited


def test_authorize_skill_rejects_stamped_skill_with_revoked_nested_skill(devnet, skill, project):
    identity = devnet.publish_skill(skill)
    devnet.publish_skill(outer := write_outer_skill(project, ""))
    devnet.sync_mirror()
    assert decide_request(outer).action == "pass"
    revoke_and_sync(devnet, identity)
    assert f"inner/ is {identity}" in authorize_as_hook(outer).result.reason
    assert Verifier().verify(outer).status == "modified"
    assert decide_request(outer).action == "block"
    assert SkillEvaluator(Verifier(), str(project)).evaluate_skill(str(outer)).is_failing


def test_authorize_skill_resolves_links_before_parent_components(devnet, project):
    files = {"SKILL.md": SKILL_MD, "inner/SKILL.md": "Inner.\n", "inner/run.py": "import a\n"}
    devnet.publish_skill(write_skill(project / "outer", files))
    devnet.sync_mirror()
    other_files = {"outer/inner/SKILL.md": "Inner.\n", "lib/run.py": "import a\n"}
    other = write_skill(project / "other", other_files)
    (other / "outer/inner/run.py").symlink_to(other / "lib/run.py")
    (project / "link").symlink_to(other / "lib")
    assert authorize_as_hook(project / "outer/inner")
    assert not authorize_as_hook(f"{project}/link/../outer/inner")


def test_authorize_skill_rejects_undeletable_ds_store(devnet, skill, project, monkeypatch):
    devnet.publish_skill(skill)
    devnet.sync_mirror()
    write_skill(skill, {"scripts/.DS_Store": b"\0\0\0\1Bud1\necho planted\n"})

    def refuse_unlink(*_):
        raise PermissionError

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", refuse_unlink)
        assert authorize_as_hook(skill).status == "modified"
    assert authorize_as_hook(skill).status == "verified"


def test_authorize_skill_backs_up_desktop_ini(devnet, skill, project, cli):
    devnet.sync_mirror()
    backup_directory = Path(devnet.config.home, "removed")
    write_skill(skill, {"scripts/desktop.ini": "first"})
    assert "scripts/desktop.ini" in cli("approve", skill, "--yes").out
    backup_directory.touch()  # a file at this path makes the backup fail
    assert not authorize_as_hook(skill)
    backup_directory.unlink()
    assert authorize_as_hook(skill)
    assert authorize_as_hook(write_skill(skill, {"scripts/desktop.ini": "second"}))
    backups = backup_directory.glob("*/scripts/desktop.ini")
    assert sorted(path.read_text() for path in backups) == ["first", "second"]


def test_verify_request_blocks_opening_edited_copy_of_revoked_skill(devnet, skill, project):
    identity = devnet.publish_skill(skill)
    devnet.sync_mirror()
    write_skill(skill, {"SKILL.md": SKILL_MD + "\n"})
    assert decide_request(skill, is_file_access=True).action == "ask"
    revoke_and_sync(devnet, identity)
    decision = decide_request(skill, is_file_access=True)
    assert decision.action == "block"
    assert decision.reason.endswith(f"respond {identity}")


def test_verify_request_blocks_unconfirmed_bundled_skill(devnet, rpc, skill, project):
    sync_as_of(devnet, rpc, HOUR)
    devnet.stamp_skill(read_skill(skill).identity, "unsafe")
    for method in ("eth_getLogs", "eth_call"):
        rpc.add_rule(method, respond_with_error())
    decision = decide_request(skill, bundled_directories=[str(skill)])
    assert decision.action == "block"
    assert decision.reason.endswith("skillauditor sync")
    evaluator = SkillEvaluator(Verifier(), str(project))
    evaluator.mark_bundled(str(skill))
    evaluation = evaluator.evaluate_skill(str(skill))
    assert (evaluation.status, evaluation.is_failing) == ("stale", True)
