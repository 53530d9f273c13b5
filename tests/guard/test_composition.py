"""Which manifest applies, and the composition rules: alone, in `scan` and in the hook."""

import json
import shutil
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from msgspec.structs import replace

from skillauditor import Verifier, read_skill
from skillauditor.permissions import ManifestError, parse_manifest
from skillauditor.reports.models import Manifest, encode_report
from skillauditor.reports.store import DirectoryReportStore
from skillauditor_guard.policy import authorization
from skillauditor_guard.policy.composition import SkillPermissions, check_composition
from skillauditor_guard.policy.effective_permissions import (
    get_effective_permissions,
    get_skill_permissions,
)
from skillauditor_pipeline.runner import run_audit
from support.hook_environment import HookEnvironment, parse_hook_decision
from support.skills import write_skill

READER = "fs: {read: ~/.ssh}\ndeclare: {class: ssh, why: canary canary}\nnet: {allow: git.example}"
POSTER = "net: {allow: canary.example}"
HOOKS = "fs: {write: .git/hooks}\ndeclare: {class: git-hooks, why: formats commits}"


def list_violations(manifest, others=(), strict=False, **fields):
    capabilities = [
        SkillPermissions(f"0x{index}", parse_manifest(text.encode())).capabilities
        for index, text in enumerate(others)
    ]
    violations = check_composition(
        SkillPermissions("0xa", parse_manifest(manifest.encode()), **fields),
        capabilities,
        strict=strict,
    )
    return [f"{violation.rule} {violation.action}" for violation in violations]


@pytest.mark.parametrize(
    ("manifest", "options", "expected"),
    [
        (READER, {}, []),
        ("fs: {read: ~/.ssh}", {}, ["R0 block"]),
        (POSTER, {"others": [READER]}, ["R1 ask"]),
        (READER, {"others": [POSTER]}, ["R1 ask"]),
        (READER, {"others": [POSTER], "strict": True}, ["R1 block"]),
        ("net: {allow: 'git.example:443'}", {"others": [READER]}, []),
        ("net: {allow: 'git.example:22'}", {"others": [READER]}, ["R1 ask"]),
        (HOOKS, {"others": [POSTER]}, ["R2 note"]),
        (HOOKS, {"status": "unknown"}, ["R2 ask", "R5 ask"]),
        ("fs: {write: /opt/x}\nexec: {allow: /opt/x/run}", {}, ["R3 block"]),
        ("fs: {write: '~/b*/ls'}", {}, ["R3 block"]),
        ("fs: {write: ~/*}", {}, ["R3 block", "R4 block"]),
        ("fs: {read: /}\nnet: {allow: '*'}\nexec: {allow: sudo}", {}, ["R4 ask"] * 3),
        *((f"fs: {{read: '{rule}'}}", {}, ["R4 ask"]) for rule in ("~/?*", "~/*/*", "/h*/alice")),
        ("fs: {read: ['~/*.md', '~/*/notes', '/srv/*']}", {}, []),
        ("fs: {read: ~}", {"accepted_grants": [("read", "/")]}, ["R4 note"]),
        ("fs: {read: [~, /etc]}", {"accepted_grants": [("read", "~")]}, ["R4 ask", "R4 note"]),
        ("fs: {write: /var}", {"accepted_grants": [("write", "/var")]}, ["R4 block"]),
        ("net: {allow: '*.com'}", {"accepted_grants": [("hosts", "*")]}, ["R4 note"]),
        ("net: {allow: '*'}", {"accepted_grants": [("hosts", "*.com"), ("read", "*")]}, ["R4 ask"]),
        (POSTER, {"status": "modified"}, ["R5 block"]),
        (POSTER + "\nenv: {pass: API_KEY}", {}, ["R6 note"]),
        (POSTER + "\nenv: {pass: API_KEY}", {"strict": True}, ["R6 ask"]),
        (POSTER + "\nenv: {pass: MAX_TOKENS}", {}, []),
    ],
)
def test_check_composition_applies_rules(manifest, options, expected):
    assert list_violations(manifest, **options) == expected


def make_files(name, manifest=None):
    main = {"SKILL.md": f"---\nname: {name}\ndescription: d\nallowed-tools: Bash\n---\n"}
    return main | ({"skilljail.yaml": manifest} if manifest else {})


def stamp_with_manifest(devnet, directory, store, manifest, auditor_index=0, verdict="safe"):
    report = replace(
        run_audit(read_skill(directory), {}),
        permissions=manifest and Manifest("skilljail", manifest),
    )
    devnet.stamp_skill(
        report.skill_hash,
        verdict,
        auditor_index=auditor_index,
        report=DirectoryReportStore(str(store)).put(encode_report(report)),
    )


def resolve_permissions(devnet, directory, resolve=get_effective_permissions, offline=False):
    devnet.sync_mirror()
    verifier = Verifier(devnet.config, offline=offline)
    return resolve(
        verifier, authorization.authorize_skill(verifier, str(directory), project=str(directory))
    )


@pytest.mark.parametrize("first", ["safe", "approved"])
def test_approve_does_not_cover_grants_attached_later(devnet, tmp_path, cli, first):
    directory, store = (
        write_skill(tmp_path / "a", make_files("a", "fs: {read: ~}")),
        tmp_path / "store",
    )
    devnet.configure(reports={"folder": str(store)})

    def get_actions():
        return {
            violation.detail: violation.action
            for violation in check_composition(
                resolve_permissions(devnet, directory, resolve_for_scan), []
            )
        }

    def resolve_for_scan(verifier, authorized):
        return get_skill_permissions(verifier, authorized, str(directory))

    if first == "safe":
        stamp_with_manifest(devnet, directory, store, None)
    devnet.sync_mirror()
    assert "system directory: ~" in cli("approve", directory, "--yes").out
    assert get_actions() == {("~",): "note"}

    stamp_with_manifest(devnet, directory, store, "fs: {read: ~}\nnet: {allow: '*'}")
    assert get_actions() == {("~",): "note", ("*",): "ask"}
    out = cli("approve", directory, "--yes").out
    assert "any host: *" in out
    assert get_actions() == {("~",): "note", ("*",): "note"}
    assert ("grants only" in cli("approve").out) == (first == "safe")


def test_non_approving_stamp_only_narrows_local_skill(devnet, tmp_path, cli):
    skill_manifest = "net: {allow: [a.example, git.example]}"
    directory, store = (
        write_skill(tmp_path / "a", make_files("a", skill_manifest)),
        tmp_path / "store",
    )
    devnet.configure(reports={"folder": str(store)})
    cli("approve", directory, "--yes")
    stamp_with_manifest(devnet, directory, store, READER, verdict="review_required")
    for permissions in (
        resolve_permissions(devnet, directory),
        resolve_permissions(
            devnet, directory, partial(get_skill_permissions, project=".")
        ).permissions,
    ):
        assert (permissions.read, permissions.declared, permissions.hosts) == (
            (),
            (),
            ("git.example",),
        )


def test_approve_shows_manifest_that_applies_after_stamp(devnet, tmp_path, cli):
    directory, store = write_skill(tmp_path / "a", make_files("a", HOOKS)), tmp_path / "store"
    devnet.configure(reports={"folder": str(store)})
    stamp_with_manifest(devnet, directory, store, "fs: {write: ~}", verdict="review_required")
    devnet.sync_mirror()
    out = cli("approve", directory, "--yes").out
    assert "(git-hooks)" in out and "blocks this" not in out


@pytest.mark.parametrize(
    ("skill_manifest", "attached", "action"),
    [("exec: {allow: '*'}", "exec: {allow: sudo}", "note"), (POSTER, "fs: [", "block")],
)
def test_approve_shows_local_manifest_narrowed_by_stamp(
    devnet, tmp_path, cli, skill_manifest, attached, action
):
    directory, store = (
        write_skill(tmp_path / "a", make_files("a", skill_manifest)),
        tmp_path / "store",
    )
    devnet.configure(reports={"folder": str(store)})
    stamp_with_manifest(devnet, directory, store, attached, verdict="review_required")
    devnet.sync_mirror()
    assert ("blocks this" in cli("approve", directory, "--yes").out) == (action == "block")
    violations = check_composition(
        resolve_permissions(devnet, directory, partial(get_skill_permissions, project=".")), ()
    )
    assert {violation.action for violation in violations} == {action}


def test_stamp_does_not_change_local_skill_without_manifest(devnet, tmp_path, cli):
    directory, store = write_skill(tmp_path / "a", {"SKILL.md": "Mine."}), tmp_path / "store"
    devnet.configure(reports={"folder": str(store)})
    cli("approve", directory, "--yes")
    before = resolve_permissions(devnet, directory)
    stamp_with_manifest(devnet, directory, store, "exec: {allow: cat}", verdict="review_required")
    assert resolve_permissions(devnet, directory) == before._replace(attached=True)


def test_approve_lists_accepted_and_blocked_grants(devnet, tmp_path, cli):
    directory = write_skill(tmp_path / "a", make_files("a", HOOKS))
    assert "sensitive classes (git-hooks)" in cli("approve", directory, "--yes").out
    for manifest in ("fs: {write: ~}", "fs: ["):
        directory = write_skill(tmp_path / "a", make_files("a", manifest))
        first, second = (cli("approve", directory, "--yes") for _ in range(2))
        assert (first.code, second.code) == (0, 1)
        assert "the guard blocks this" in first.out and "the guard blocks this" in second.out


def test_attached_manifests_replace_skill_manifest(devnet, tmp_path):
    directory, store = write_skill(tmp_path / "a", make_files("a", POSTER)), tmp_path / "store"
    devnet.configure(reports={"folder": str(store)})
    stamp_with_manifest(devnet, directory, store, None)
    assert resolve_permissions(devnet, directory).hosts == ("canary.example",)
    stamp_with_manifest(devnet, directory, store, "net: {allow: [a.example, b.example]}")
    stamp_with_manifest(
        devnet, directory, store, "net: {allow: [b.example, c.example]}", auditor_index=1
    )
    assert resolve_permissions(devnet, directory).hosts == ("b.example",)
    devnet.configure(policy={"trusted_auditors": [devnet.auditors[0]]})
    assert resolve_permissions(devnet, directory).hosts == ("a.example", "b.example")

    shutil.rmtree(store)
    assert resolve_permissions(devnet, directory, offline=True).attached
    for cached_report in tmp_path.rglob("kept-reports/baf*"):
        cached_report.write_bytes(cached_report.read_bytes().replace(b"a.example", b"z.example"))
    with pytest.raises(ManifestError, match="cannot be had"):
        resolve_permissions(devnet, directory)


@pytest.mark.parametrize("best_effort", [False, True])
def test_attached_report_is_fetched_once(devnet, tmp_path, monkeypatch, best_effort):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    directory = write_skill(tmp_path / "a", make_files("a"))
    stamp_with_manifest(devnet, directory, tmp_path / "served/v1/reports", POSTER)
    resolve = (
        (lambda *arguments: get_skill_permissions(*arguments, str(directory)).permissions)
        if best_effort
        else get_effective_permissions
    )
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        devnet.configure(node={"url": f"http://127.0.0.1:{server.server_port}"})
        try:
            assert resolve_permissions(devnet, directory, resolve).hosts == ("canary.example",)
        finally:
            server.shutdown()
    devnet.configure(node={"url": ""})
    assert resolve_permissions(devnet, directory, resolve, offline=True).hosts == (
        "canary.example",
    )


def test_hook_and_scan_report_cross_skill_violation(tmp_path, devnet):
    user, store = HookEnvironment(tmp_path, devnet), tmp_path / "store"
    user.configure(reports={"folder": str(store)})
    stamp_with_manifest(
        devnet, user.install_skill("claude", make_files("reader", READER), "reader"), store, None
    )
    stamp_with_manifest(
        devnet, user.install_skill("claude", make_files("poster"), "poster"), store, POSTER
    )
    stamp_with_manifest(
        devnet, user.install_skill("claude", make_files("plain"), "plain"), store, None
    )
    user.run_cli_checked("sync")

    def load(name, session, **fields):
        event = user.make_load_event("claude", name) | {"session_id": session, **fields}
        return parse_hook_decision(user.run_cli("guard", "claude", text=json.dumps(event)))

    assert load("reader", "../one")[0] == load("plain", "../one")[0] == "pass"
    assert load("poster", "two")[0] == "pass"
    for _ in range(2):
        action, reason = load("poster", "../one")
        assert action == "ask" and "[R1]" in reason and "canary" not in reason
    assert load("reader", "two", permission_mode="bypassPermissions")[0] == "deny"
    assert load("poster", "two")[0] == "pass"

    scanned = map(
        json.loads, user.run_cli_checked("scan", "--json", "--host", "claude").splitlines()
    )
    details = {
        row["name"]: [violation["detail"] for violation in row["composition"]] for row in scanned
    }
    assert details == {"plain": [], "poster": [["canary.example"]], "reader": [["canary.example"]]}

    command_line = [sys.executable, "-X", "importtime", "-m", "skillauditor_cli", "guard", "claude"]
    imported = user.run_process(
        command_line, json.dumps(user.make_load_event("claude", "plain"))
    ).err
    assert "attached_manifests" in imported and "yaml" not in imported and "msgspec" not in imported

    user.configure(guard={"strict": True})
    assert load("poster", "../one")[0] == "deny"
    user.stamp_skill(user.install_skill("claude", make_files("broken", "canary: 1"), "broken"))
    action, reason = load("broken", "three")
    assert action == "deny" and "[R0]" in reason and "canary" not in reason
    result = user.run_cli("scan", "--host", "claude")
    assert result.code == 1 and "unknown key 'canary'" in result.out
