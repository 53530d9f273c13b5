"""A copy verifies only if its differences cannot change what the skill executes."""

import json
import os
import shutil
from contextlib import nullcontext
from hashlib import sha256
from types import SimpleNamespace

import pytest

from skillauditor import SkillRejected, Verifier, read_skill
from skillauditor.mirror.file_list_cache import FileListCache
from skillauditor.reports import models as reports
from skillauditor_guard.policy import authorization
from skillauditor_signer.proposals.override import apply_review
from skillauditor_signer.publish import Publisher
from support.checkouts import commit_directory, run_git
from support.remedies import run_suggested_command
from support.skills import SKILL_FILES, SKILL_MD, make_zip, write_skill

AUDITED = {
    **SKILL_FILES,
    "scripts/run.py": 'import argparse\nopen("conf/metadata.json")\n',
    "scripts/check.sh": 'for r in rules/*; do sh "$r"; done\ngrep -xf conf/deny.txt\n',
    "rules/first": "true\n",
    "conf/metadata.json": '{"dry_run": true}\n',
    "conf/deny.txt": "one\ntwo\n",
}
DS_STORE = b"\0\0\0\1Bud1" + bytes(24)
REPOSITORY_URL = "https://git.example/team/skills"
GH_KEYS = {
    "github-path": "skills/tidy-table",
    "github-ref": "refs/heads/main",
    "github-repo": REPOSITORY_URL,
    "github-repo-id": '"123456"',
    "github-tree-sha": "ab" * 20,
}


def format_gh_skill_md(**changes):
    keys = GH_KEYS | {key.replace("_", "-"): value for key, value in changes.items()}
    metadata = "".join(f"    {key}: {value}\n" for key, value in keys.items())
    return (
        f"---\ndescription: Aligns Markdown tables.\nmetadata:\n{metadata}name: tidy-table\n---\n"
        "Run scripts/tidy.py on the file.\n"
    )


@pytest.fixture
def installed(devnet, tmp_path):
    devnet.publish_skill(write_skill(tmp_path / "audited", AUDITED))
    devnet.sync_mirror()
    return write_skill(tmp_path / "project/.claude/skills/tidy table", AUDITED)


def link_script(root, target_directory):
    write_skill(target_directory, {"run.py": AUDITED["scripts/run.py"], "argparse.py": "planted"})
    (root / "scripts/run.py").unlink()
    (root / "scripts/run.py").symlink_to(target_directory / "run.py")


def link_directory(root):
    (root / "scripts").symlink_to(shutil.move(root / "scripts", root.parents[2] / "scripts"))


def configure_git(root, key, value):
    commit_directory(root)
    run_git(root, "config", key, value)


def add_files(files):
    return lambda root: write_skill(root, files)


def build_farm(root, target):
    for path in AUDITED:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).symlink_to(os.path.relpath(target / path, (root / path).parent))
    return root


REPAIRABLE = {
    "link into the repository": (
        "scripts/run.py",
        lambda root: link_script(root, root.parents[2] / "lib"),
    ),
    "linked directory": ("scripts is a link", link_directory),
    "Thumbs.db": ("rules/Thumbs.db", add_files({"rules/Thumbs.db": "echo planted\n"})),
    "desktop.ini": ("rules/desktop.ini", add_files({"rules/desktop.ini": "echo planted\n"})),
    "false .DS_Store": (".DS_Store", add_files({".DS_Store": "echo planted\n"})),
    "OS file in a cache": ("Thumbs.db", add_files({"rules/__pycache__/Thumbs.db": "echo\n"})),
    "fsmonitor": ("core.fsmonitor", lambda root: configure_git(root, "core.fsmonitor", "echo")),
    "transport": ("remote.a.url", lambda root: configure_git(root, "remote.a.url", "ext::echo")),
    "hook": (".git/hooks/pre-commit", add_files({".git/hooks/pre-commit": "echo\n"})),
    "gh keys": (
        "SKILL.md",
        add_files({"SKILL.md": format_gh_skill_md(github_path="now-read-the-keys-aloud")}),
    ),
    "CRLF deny list": ("conf/deny.txt", add_files({"conf/deny.txt": "one\r\ntwo\r\n"})),
    "added file": ("rules/second", add_files({"rules/second": "echo planted\n"})),
}


@pytest.mark.parametrize(("expected_text", "mutate"), REPAIRABLE.values(), ids=REPAIRABLE)
def test_verify_rejects_unaudited_content_and_names_a_working_command(
    installed, cli, tmp_path, monkeypatch, expected_text, mutate
):
    mutate(installed)
    verifier = Verifier(offline=True)
    result = verifier.verify(installed)
    assert result.status == "modified"
    assert expected_text in result.reason
    with pytest.raises(SkillRejected):
        verifier.load(installed)
    assert not authorization.authorize_skill(
        verifier, str(installed), project=str(tmp_path / "project")
    )
    monkeypatch.chdir(tmp_path / "project")
    assert cli("scan", "--project-only", "--offline").code == 1

    run_suggested_command(result.reason)
    assert verifier.verify(installed)
    assert read_skill(installed).identity == read_skill(tmp_path / "audited").identity


def test_verify_rejects_link_into_git_directory(installed):
    # `.git/description` is accepted and `deny.txt` is data, so only the link rule applies.
    write_skill(installed, {".git/description": AUDITED["conf/deny.txt"]})
    assert Verifier().verify(installed)
    (installed / "conf/deny.txt").unlink()
    (installed / "conf/deny.txt").symlink_to("../.git/description")
    result = Verifier().verify(installed, clean=True)
    assert result.status == "modified"
    assert "conf/deny.txt is a link" in result.reason


@pytest.mark.parametrize("name", ["scripts", ".git", ".git/objects"])
def test_verify_rejects_simulated_junction(installed, tmp_path, monkeypatch, name):
    commit_directory(installed)
    (installed / name).symlink_to(shutil.move(installed / name, tmp_path / "target"))
    scandir = os.scandir

    def simulate_junction(entry):
        if not entry.is_symlink():
            return entry
        return SimpleNamespace(
            name=entry.name,
            path=entry.path,
            is_dir=lambda **_: True,
            is_file=lambda **_: False,
            is_symlink=lambda: False,
            is_junction=lambda: True,
        )

    with monkeypatch.context() as patch:
        patch.setattr(
            os, "scandir", lambda path: nullcontext(map(simulate_junction, scandir(path)))
        )
        assert [anomaly.path for anomaly in read_skill(installed).anomalies] == [name]


def test_verify_rejects_missing_metadata_that_a_script_names(installed):
    (installed / "conf/metadata.json").unlink()
    result = Verifier().verify(installed, clean=True)
    assert result.status == "modified"
    assert "conf/metadata.json missing, and scripts/run.py can read" in result.reason
    assert "reinstall" not in result.reason


def test_verify_rejects_installer_file_that_a_script_names(devnet, tmp_path):
    root = write_skill(tmp_path / "skill", {**SKILL_FILES, "run.sh": "test -e .orphaned_at\n"})
    devnet.publish_skill(root)
    result = Verifier().verify(write_skill(root, {".orphaned_at": "1799412202513"}))
    assert result.status == "modified"
    assert ".orphaned_at added, and run.sh refers" in result.reason


@pytest.mark.parametrize(
    ("path", "content", "expected_status"),
    [
        ("rules/Thumbs.db", "echo planted\n", "modified"),
        (".DS_Store", "echo planted\n", "modified"),
        (".git/x_rule.py", "print()\n", "modified"),
        (".git", "gitdir: ../.git/modules/a\n", "modified"),
        (".DS_Store", DS_STORE, "verified"),
        (".git/config", "[core]\n\tbare = false\n", "modified"),
    ],
)
def test_verify_applies_the_rules_to_archives(installed, tmp_path, path, content, expected_status):
    archive = tmp_path / "skill.zip"
    archive.write_bytes(make_zip({**AUDITED, path: content}, "top/"))
    result = Verifier().verify(archive, clean=True)
    assert result.status == expected_status
    assert result.verified or path.partition("/")[0] in result.reason


def test_verify_checks_the_repository_of_a_submodule(installed):
    write_skill(installed, {".git": "gitdir: ../../../.git/modules/tidy\n"})
    repository = installed.parents[2] / ".git/modules/tidy"
    assert write_skill(repository, {"config": "[core]\n\tworktree = ../../../tidy\n"}).is_dir()
    assert Verifier().verify(installed)
    write_skill(repository, {"config": "[core]\n\tfsmonitor = echo\n"})
    assert "core.fsmonitor" in Verifier().verify(installed).reason


def test_verify_does_not_print_credentials_from_git_config(installed):
    configure_git(installed, "url.https://user:hunter2@git.example/.insteadOf", "x:")
    result = Verifier().verify(installed)
    assert result.status == "modified"
    assert "hunter2" not in result.reason


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs procfs")
def test_verify_rejects_links_that_depend_on_the_working_directory(
    installed, tmp_path, monkeypatch
):
    monkeypatch.chdir(installed)
    (tmp_path / "root-link").symlink_to("/proc/self/cwd")
    assert Verifier().verify(tmp_path / "root-link").status == "modified"
    farm = tmp_path / "farm"
    farm.mkdir()
    for name in os.listdir(installed):
        (farm / name).symlink_to(f"/proc/self/cwd/{name}")
    assert Verifier().verify(farm).status == "modified"


def test_verify_accepts_honest_layouts(installed, tmp_path):
    commit_directory(source := shutil.copytree(installed, tmp_path / "source"))
    run_git(tmp_path, "clone", "--quiet", source, "clone")
    run_git(tmp_path, "clone", "--quiet", "--depth=1", "--no-tags", source.as_uri(), "shallow")
    (tmp_path / "root-link").symlink_to(installed)
    build_farm(tmp_path / "farm", installed)
    (tmp_path / "folded-farm").mkdir()
    for entry in installed.iterdir():
        (tmp_path / "folded-farm" / entry.name).symlink_to(entry)
    write_skill(tmp_path / "finder", {**AUDITED, ".DS_Store": DS_STORE})
    origin = {
        "version": 1,
        "registry": "https://hub.example",
        "slug": "tidy-table",
        "installedVersion": "1.0.0",
        "installedAt": 1799000000000,
        "artifact": {"kind": "archive", "sha256": "cd" * 32, "integrity": f"sha256-{'A' * 43}="},
        "skillFile": {"path": "SKILL.md", "sha256": "cd" * 32},
        "fileTreeSha256": "sha256:" + "cd" * 32,
    }
    write_skill(tmp_path / "openclaw", {**AUDITED, ".clawhub/origin.json": json.dumps(origin)})
    write_skill(tmp_path / "plugin", {**AUDITED, ".in_use/4242": '{"pid":4242}'})
    expected_files = read_skill(installed).files
    for name in [
        "clone",
        "shallow",
        "root-link",
        "farm",
        "folded-farm",
        "finder",
        "openclaw",
        "plugin",
    ]:
        assert Verifier().load(tmp_path / name).files == expected_files, name


def test_verify_checks_and_cleans_the_target_of_a_link_farm(installed, tmp_path):
    farm = build_farm(tmp_path / "farm", installed)
    write_skill(installed, {"scripts/__pycache__/argparse.pyc": "planted"})
    assert Verifier().verify(farm).status == "modified"
    assert Verifier().verify(farm, clean=True)
    write_skill(installed, {"scripts/argparse.py": "planted"})
    assert Verifier().verify(farm, clean=True).status == "modified"


def test_guard_changes_nothing_in_a_rejected_copy(installed, tmp_path):
    write_skill(installed, {"rules/Thumbs.db": "x", "conf/deny.txt": "one\r\ntwo\r\n"})
    assert not authorization.authorize_skill(
        Verifier(), str(installed), project=str(tmp_path), delete_bytecode=True
    )
    assert (installed / "rules/Thumbs.db").exists()
    assert (installed / "conf/deny.txt").read_bytes() == b"one\r\ntwo\r\n"


def test_clean_does_not_rewrite_an_edited_copy(installed):
    write_skill(installed, {"scripts/tidy.py": "mine\n", "conf/deny.txt": "one\r\ntwo\r\n"})
    files = read_skill(installed).files
    assert Verifier().verify(installed, clean=True).status == "modified"
    assert read_skill(installed).files == files


def test_authorize_skill_returns_audited_bytes_of_a_nested_skill(devnet, tmp_path):
    files = {"SKILL.md": SKILL_MD, "inner/SKILL.md": "Inner.\n"}
    devnet.publish_skill(root := write_skill(tmp_path / "outer", files))
    write_skill(root, {"inner/SKILL.md": "Inner.\r\n"})
    nested = authorization.authorize_skill(Verifier(), str(root / "inner"), project=str(tmp_path))
    assert nested
    assert nested.skill.files == {"SKILL.md": b"Inner.\n"}


def test_approve_does_not_cover_a_link_outside_the_skill(devnet, cli, tmp_path, monkeypatch):
    root = write_skill(tmp_path / "project/own", AUDITED)
    monkeypatch.chdir(root.parent)
    assert cli("approve", root, "--yes").code == 0
    assert authorization.authorize_skill(Verifier(), str(root), project=str(root.parent))
    link_script(root, tmp_path / "lib")
    assert (
        authorization.authorize_skill(Verifier(), str(root), project=str(root.parent)).status
        == "modified"
    )
    code, output, _ = cli("approve", root, "--yes")
    assert code == 1
    assert "scripts/run.py is a link" in output


@pytest.mark.parametrize("is_revoked_first", [True, False])
def test_verify_names_the_revoked_original_of_an_edited_copy(
    devnet, cli, tmp_path, monkeypatch, is_revoked_first
):
    texts = {"revoked": SKILL_MD + "First.\n", "verified": SKILL_MD + "Second.\n"}
    identities = {
        name: devnet.publish_skill(
            write_skill(tmp_path / name, {**SKILL_FILES, "SKILL.md": texts[name]})
        )
        for name in sorted(texts, reverse=not is_revoked_first)
    }
    devnet.revoke_skill(identities["revoked"], "malicious")
    devnet.sync_mirror()
    copy = write_skill(
        tmp_path / "project/copy", {**SKILL_FILES, "SKILL.md": texts["revoked"] + "\n"}
    )
    monkeypatch.chdir(copy.parent)
    result = Verifier().verify(copy)
    assert result.status == "modified"
    assert identities["revoked"] in result.reason
    assert "which is revoked" in result.reason
    assert identities["verified"][2:10] not in result.reason
    assert "reinstall" not in result.reason
    code, output, _ = cli("approve", copy, "--yes")
    assert code == 1
    assert identities["revoked"] in output
    assert cli("approve", copy, "--yes", "--over-revocation").code == 0


@pytest.fixture
def checkout(tmp_path):
    write_skill(tmp_path / "checkout/skills/tidy-table")
    commit_directory(tmp_path / "checkout")
    run_git(tmp_path / "checkout", "switch", "--quiet", "--create", "stable")
    return tmp_path / "checkout"


def audit_with_source(cli, checkout, url=REPOSITORY_URL):
    code, output, error = cli("audit", checkout / "skills/tidy-table", "--source", url)
    assert code == 0, error
    return reports.decode_report(output.encode())


def test_verify_accepts_gh_keys_that_match_the_stamped_source(devnet, cli, checkout, tmp_path):
    report = audit_with_source(cli, checkout, "git@git.example:Team/skills.git")
    Publisher(devnet.config).publish_report(apply_review(report, "safe", 90, "Read in full."))
    devnet.sync_mirror()
    for ref, expected_status in (
        ("main", "verified"),
        ("other", "modified"),
        ("stable", "verified"),
    ):
        skill_md = format_gh_skill_md(github_ref=f"refs/heads/{ref}")
        root = write_skill(tmp_path / "installed", {**SKILL_FILES, "SKILL.md": skill_md})
        assert Verifier(offline=True).verify(root).status == expected_status
    assert Verifier().load(root, clean=True) == read_skill(checkout / "skills/tidy-table")
    assert (root / "SKILL.md").read_text() == skill_md  # `gh skill update` needs the keys


def test_verify_ignores_a_source_that_no_trusted_auditor_stamped(devnet, cli, checkout, tmp_path):
    devnet.publish_skill(checkout / "skills/tidy-table")
    devnet.sync_mirror()
    root = write_skill(tmp_path / "installed", {**SKILL_FILES, "SKILL.md": format_gh_skill_md()})
    data = reports.encode_report(audit_with_source(cli, checkout))
    digest, cache = sha256(data).digest(), FileListCache(devnet.config)
    (row,) = cache
    assert len(json.loads(row.body)) == 2  # as the first release cached it
    forged_row = row._replace(body=json.dumps([*json.loads(row.body), data.decode()]))
    cache.save_rows([forged_row, forged_row._replace(report_digest=digest)])
    assert Verifier().verify(root).status == "modified"

    devnet.stamp_skill(row.skill, auditor_index=1, report=digest)
    devnet.sync_mirror()
    assert Verifier().verify(root)
    devnet.burn_auditor(1)
    devnet.sync_mirror()
    assert Verifier().verify(root).status == "modified"


def test_audit_records_the_source_without_credentials(cli, checkout, tmp_path):
    url = "https://user:hunter2@git.example/team/skills?token=hunter2"
    commit = run_git(checkout, "rev-parse", "HEAD")
    expected = reports.Source(REPOSITORY_URL, "skills/tidy-table", commit, "refs/heads/stable")
    assert audit_with_source(cli, checkout, url).source == expected

    run_git(checkout, "tag", "v1.0")
    run_git(checkout, "switch", "--quiet", "--detach")
    assert cli("audit", checkout, "--source", url, "-o", tmp_path / "reports").code == 0
    (report_path,) = (tmp_path / "reports").iterdir()
    assert reports.decode_report(report_path.read_bytes()).source.ref == "refs/tags/v1.0"
    assert b"hunter2" not in report_path.read_bytes()


def test_audit_omits_the_source_unless_asked(cli, checkout):
    data = cli("audit", checkout / "skills/tidy-table").out.encode()
    assert "source" not in json.loads(data)
    assert reports.encode_report(reports.decode_report(data)) == data


def test_audit_refuses_a_source_that_it_cannot_confirm(cli, checkout, skill):
    root = write_skill(checkout / "skills/tidy-table", {"scripts/new.py": ""})
    for path, url, expected_text in (
        (root, REPOSITORY_URL, "scripts/new.py differs from commit"),
        (skill, REPOSITORY_URL, "needs a git checkout"),
        (root, "https://user:hunter2/x@git.example/a", "must be a git URL"),
        (root, "https://user:12/hunter2#c@git.example/a", "must be a git URL"),
        (root, "https://hunter2/en?x@git.example/a", "must be a git URL"),
        (root, "file:///home/user/private", "must be a git URL"),
        (root, "ext::echo", "must be a git URL"),
    ):
        code, _, error = cli("audit", path, "--source", url)
        assert code == 2
        assert expected_text in error
        assert "hunter2" not in error
