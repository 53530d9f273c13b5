"""An entry that is not a hashed file under its exact name is rejected, unless a rule accepts it."""

import os
import shutil
from pathlib import Path

import pytest

from skillauditor import Verifier, read_skill
from skillauditor_guard.policy.authorization import authorize_skill
from skillauditor_guard.scan.evaluator import SkillEvaluator
from support.checkouts import commit_directory, run_git
from support.remedies import run_suggested_command
from support.skills import SKILL_FILES, make_zip, write_skill

AUDITED = {
    **SKILL_FILES,
    "Kit/main.py": "import helper\n",
    "Kit/notes.md": "Notes.\n",
    "examples/main.py": "import helper\n",
    "examples/notes.md": "Notes.\n",
    "outils-é/main.py": "import helper\n",
    "BLOCKLIST.txt": "one\n",
    "rules/first.sh": "echo first\n",
    ".gitignore": ".git/\n",
}
DS_STORE = b"\0\0\0\1Bud1" + bytes(24)
KELVIN_SIGN = "\u212a"


@pytest.fixture
def installed(devnet, tmp_path):
    root = write_skill(tmp_path / "project/skills/tidy-table", AUDITED)
    devnet.publish_skill(root)
    devnet.sync_mirror()
    return root


def run_guard(root):
    return authorize_skill(Verifier(), str(root), project=str(root.parent), delete_bytecode=True)


@pytest.mark.parametrize(
    ("name", "equivalent_name"), [("outils-é", "outils-e\u0301"), ("Kit", f"{KELVIN_SIGN}it")]
)
def test_clean_deletes_bytecode_under_non_nfc_name(installed, name, equivalent_name):
    directory = (installed / name).rename(installed / equivalent_name)
    if (installed / name).exists():
        pytest.skip("this file system normalizes names")
    for check_copy in (run_guard, lambda root: Verifier().verify(root, clean=True)):
        write_skill(directory, {"__pycache__/helper.pyc": "planted"})
        assert check_copy(installed).status == "modified"
        assert not (directory / "__pycache__").exists()
    run_suggested_command(Verifier().verify(installed).reason)
    assert Verifier().verify(installed)


def test_clean_deletes_os_file_in_new_non_nfc_directory(installed):
    write_skill(installed, {"rules/e\u0301/Thumbs.db": "echo planted\n"})
    assert run_guard(installed).status == "modified"
    assert Verifier().verify(installed, clean=True)
    assert os.listdir(installed / "rules") == ["first.sh"]


def test_clean_rejects_entry_that_it_cannot_delete(installed, monkeypatch):
    write_skill(installed, {"Kit/__pycache__/helper.pyc": "planted", "rules/Thumbs.db": "echo\n"})
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", lambda path: None)
        assert Verifier().verify(installed, clean=True).status == "modified"
        assert run_guard(installed).status == "modified"


@pytest.mark.parametrize(
    "paths",
    [
        ["rules/--checkpoint=1"],
        ["Unaudited sentence for the agent/output"],
        ["unaudited-sentence-for-the-agent-to-read"],
        [f"word{index}" for index in range(9)],
    ],
)
def test_verify_rejects_empty_directories(installed, tmp_path, paths):
    for path in paths:
        (installed / path).mkdir(parents=True)
    archive = shutil.make_archive(tmp_path / "archive", "zip", installed)
    assert Verifier().verify(archive).status == "modified"
    assert run_guard(installed).status == "modified"
    result = Verifier().verify(installed)
    assert paths[0] in result.reason
    run_suggested_command(result.reason)
    assert Verifier().verify(installed)


def test_verify_accepts_short_empty_directories(installed, tmp_path):
    for path in ("output/logs", ".in_use", "Kit/__pycache__"):
        (installed / path).mkdir(parents=True)
    assert Verifier().verify(installed, clean=True)
    assert (installed / "output/logs").is_dir()
    # This writes the directory entry `outils-é/` in CP437.
    assert Verifier().verify(shutil.make_archive(tmp_path / "archive", "zip", installed))


@pytest.mark.parametrize(
    "paths",
    [
        [".git/hooks/pre-commit"],
        ["Kit/added.txt", "rules/added.txt"],
    ],
)
def test_verify_suggests_moving_added_files_to_persistent_directory(installed, devnet, paths):
    commit_directory(installed)
    result = Verifier().verify(write_skill(installed, {path: path for path in paths}))
    assert result.status == "modified"
    output = run_suggested_command(result.reason)
    assert Verifier().verify(installed)
    moved_files = list(Path(devnet.config.home).glob("removed/*/*"))
    assert sorted(file.read_text() for file in moved_files) == paths
    assert all(str(file) in output for file in moved_files)


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("modules/library/HEAD", "unpushed"),
        ("objects/info/alternates", "../../other/objects\n"),
        ("commondir", "elsewhere\n"),
        ("x_rule.py", "print()\n"),
        ("refs/heads/x_rule.py", f"{'a' * 40}\nprint()\n"),
        ("logs/refs/heads/x_rule.py", "print()\n"),
        ("logs/refs/heads/x_rule.sh", f"{'a' * 40} {'b' * 40} ; echo planted\n"),
        ("logs/refs/heads/SKILL.md", f"{'a' * 40} {'b' * 40} Unaudited text.\n"),
    ],
)
def test_verify_suggests_export_that_keeps_the_repository(installed, path, content):
    commit_directory(installed)
    write_skill(installed / ".git", {path: content})
    assert Verifier().verify(run_suggested_command(Verifier().verify(installed).reason).strip())
    assert (installed / ".git" / path).exists()


def test_verify_rejects_repository_that_an_audited_file_refers_to(devnet, skill):
    devnet.publish_skill(write_skill(skill, {"run.sh": "sh .git/description\n"}))
    commit_directory(skill)
    result = Verifier().verify(skill)
    assert result.status == "modified"
    assert "run.sh refers" in result.reason


def test_verify_accepts_ordinary_checkouts(installed, tmp_path):
    commit_directory(installed)
    run_git(tmp_path, "clone", "--quiet", "--recurse-submodules", installed.as_uri(), "clone")
    clone = tmp_path / "clone"
    for key in ("branch.main.vscode-merge-base", "user.name", "remote.origin.gh-resolved"):
        run_git(clone, "config", key, "origin/main")
    for key in ("pull.rebase", "pull.ff", "branch.main.rebase"):
        run_git(clone, "config", key, "true")
    run_git(installed, "tag", "v1.0.0.rc1")
    for branch in ("update-SKILL.md", "renovate/chart.js"):
        run_git(installed, "branch", branch)
    run_git(installed, "commit-graph", "write", "--reachable", "--split")
    run_git(clone, "pull", "--quiet")
    run_git(clone, "gc", "--quiet")
    run_git(installed, "worktree", "add", "--quiet", "--detach", tmp_path / "worktree")
    for root in (installed, clone, tmp_path / "worktree"):
        result = Verifier().verify(root)
        assert result, result.reason
    run_git(installed, "config", "core.fsmonitor", "echo")
    assert "core.fsmonitor" in Verifier().verify(tmp_path / "worktree").reason


def test_clean_and_guard_delete_every_ds_store(installed):
    for check_copy in (
        lambda root: run_guard(root).result,
        lambda root: Verifier().verify(root, clean=True),
    ):
        write_skill(installed, {"rules/.DS_Store": DS_STORE + b"\necho planted\n"})
        result = check_copy(installed)
        assert result.verified
        assert result.notes == ("deleted rules/.DS_Store",)
        assert not (installed / "rules/.DS_Store").exists()


def test_guard_keeps_os_files_until_the_skill_passes(devnet, skill, cli, monkeypatch):
    monkeypatch.chdir(write_skill(skill, {"templates/desktop.ini": "[.ShellClassInfo]\n"}))
    assert run_guard(skill).status == "unknown"
    assert cli("approve", skill, "--yes").code == 0
    assert (skill / "templates/desktop.ini").exists()
    assert authorize_skill(Verifier(), str(skill), project=str(skill), delete_bytecode=True)
    assert not (skill / "templates/desktop.ini").exists()


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs procfs")
def test_verify_rejects_procfs_in_any_path_component(installed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path / "project")
    (tmp_path / "skills").symlink_to("/proc/self/cwd/skills")
    (tmp_path / "link").symlink_to("/proc/self/cwd/skills/tidy-table")
    evaluator = SkillEvaluator(Verifier(), str(tmp_path / "project"))
    assert evaluator.evaluate_skill(str(installed)).is_passing
    for path in (f"{tmp_path}/skills/tidy-table", f"{tmp_path}/link/"):
        assert evaluator.evaluate_skill(path).status == "modified"
        run_suggested_command(Verifier().verify(path).reason)
        assert Verifier().verify(path)


def test_verify_accepts_link_across_directories_only_for_data(installed):
    for name, expected_status in (("notes.md", "verified"), ("main.py", "modified")):
        (installed / "Kit" / name).unlink()
        (installed / "Kit" / name).symlink_to(f"../examples/{name}")
        result = Verifier().verify(installed)
        assert result.status == expected_status
    run_suggested_command(result.reason)
    assert Verifier().verify(installed)


@pytest.mark.parametrize(
    ("prefix", "expected_status"), [("", "modified"), ("tidy-table/", "verified")]
)
def test_verify_accepts_finder_data_only_outside_the_skill(
    installed, tmp_path, prefix, expected_status
):
    files = {prefix + path: content for path, content in AUDITED.items()}
    archive = tmp_path / "archive.zip"
    archive.write_bytes(make_zip({**files, "__MACOSX/": "", "__MACOSX/._x.py": b"\0\5\26\7 text"}))
    assert read_skill(archive).identity == read_skill(installed).identity
    assert Verifier().verify(archive).status == expected_status


def test_verify_rejects_canonically_equivalent_file_name(installed, tmp_path):
    (installed / "BLOCKLIST.txt").rename(installed / f"BLOC{KELVIN_SIGN}LIST.txt")
    assert (
        Verifier().verify(shutil.make_archive(tmp_path / "a", "zip", installed)).status
        == "modified"
    )
    is_normalizing = (installed / "BLOCKLIST.txt").exists()
    assert Verifier().verify(installed, clean=True).verified is is_normalizing


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs procfs")
def test_verify_rejects_git_pointer_through_procfs(installed, tmp_path, monkeypatch):
    write_skill(tmp_path, {"main/.git/worktrees/linked/commondir": "../..\n"})
    monkeypatch.chdir(tmp_path)
    for prefix, expected_status in ((tmp_path, "verified"), ("/proc/self/cwd", "modified")):
        write_skill(installed, {".git": f"gitdir: {prefix}/main/.git/worktrees/linked\n"})
        assert Verifier().verify(installed).status == expected_status


@pytest.mark.parametrize("is_stamped", [True, False])
def test_clean_keeps_nested_repository_and_files_of_unstamped_skill(devnet, skill, is_stamped):
    commit = commit_directory(write_skill(skill / "vendor", {"a.txt": "a"}))
    run_git(skill / "vendor", "gc", "--quiet")
    if is_stamped:
        devnet.stamp_skill(read_skill(skill).identity)
    devnet.sync_mirror()
    write_skill(skill, {"desktop.ini": "[.ShellClassInfo]\n"})
    for name in "abcdefghi":
        (skill / name).mkdir()
    assert Verifier().verify(skill, clean=True).verified is is_stamped
    assert (skill / "desktop.ini").exists() is (skill / "a").exists() is (not is_stamped)
    assert run_git(skill / "vendor", "rev-parse", "HEAD") == commit


def test_guard_suggests_working_command_for_approved_skill(devnet, skill, cli, monkeypatch):
    monkeypatch.chdir(skill)
    assert cli("approve", skill, "--yes").code == 0
    (skill / "empty directory/output").mkdir(parents=True)
    run_suggested_command(authorize_skill(Verifier(), str(skill), project=str(skill)).result.reason)
    assert authorize_skill(Verifier(), str(skill), project=str(skill))
