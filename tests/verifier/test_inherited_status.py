"""A status that is taken from another identity must not hide a revocation."""

from skillauditor import Verifier, read_skill
from skillauditor_guard.policy.authorization import authorize_skill
from support.mirrors import HOUR, sync_as_of
from support.proxy import respond_with_error
from support.skills import SKILL_MD, write_skill


def revoke_behind_failing_endpoint(devnet, rpc, stamped_root, revoked_root):
    """Revoke a hash for which the endpoint then answers neither a log query nor a point query."""
    devnet.stamp_skill(read_skill(stamped_root).identity)
    sync_as_of(devnet, rpc, HOUR)
    identity = read_skill(revoked_root).identity
    devnet.revoke_skill(identity, "malicious")
    rpc.add_rule("eth_getLogs", respond_with_error())
    # This puts the approval in the query cache.
    assert Verifier().verify_hash(read_skill(stamped_root).identity)
    rpc.add_rule(lambda request: identity[2:] in str(request.params), respond_with_error())


def test_verify_does_not_upgrade_unconfirmed_install(devnet, rpc, tmp_path):
    original = write_skill(tmp_path / "original", {"SKILL.md": SKILL_MD})
    copy = write_skill(tmp_path / "copy", {"SKILL.md": SKILL_MD.replace("\n", "\r\n")})
    revoke_behind_failing_endpoint(devnet, rpc, original, copy)
    assert Verifier().verify(copy).status == "stale"


def test_authorize_skill_does_not_upgrade_unconfirmed_nested_skill(devnet, rpc, tmp_path):
    outer = write_skill(tmp_path / "outer", {"SKILL.md": SKILL_MD, "inner/SKILL.md": "Inner.\n"})
    revoke_behind_failing_endpoint(devnet, rpc, outer, outer / "inner")
    assert (
        authorize_skill(Verifier(), str(outer / "inner"), project=str(tmp_path)).status == "stale"
    )


def test_local_approval_lapses_when_the_original_is_revoked(devnet, skill, cli, monkeypatch):
    identity = devnet.publish_skill(skill)
    devnet.sync_mirror()
    monkeypatch.chdir(write_skill(skill, {"SKILL.md": SKILL_MD + "\n"}))

    def authorize_copy():
        return authorize_skill(Verifier(), str(skill), project=str(skill))

    assert cli("approve", skill, "--yes").code == 0
    assert authorize_copy().status == "local"
    devnet.revoke_skill(identity, "malicious")
    devnet.sync_mirror()
    assert authorize_copy().status == "modified"
    assert "do not use it" in authorize_copy().result.reason
    assert cli("approve", skill, "--yes").code == 1
    assert cli("approve", skill, "--yes", "--over-revocation").code == 0
    assert authorize_copy().status == "local"
