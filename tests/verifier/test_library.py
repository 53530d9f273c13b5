"""The public library and the `verify` command."""

import asyncio
import json

import pytest

from skillauditor import Skill, SkillRejected, Verifier, read_skill
from skillauditor.errors import SkillError
from support.skills import SKILL_FILES, SKILL_MD, make_zip, write_skill


def test_load_returns_the_bytes_that_were_checked(devnet, skill):
    devnet.publish_skill(skill)
    verifier = Verifier()
    loaded = verifier.load(skill)
    (skill / "scripts/tidy.py").write_text("other")
    assert {path: content.decode() for path, content in loaded.files.items()} == SKILL_FILES
    with pytest.raises(SkillRejected, match=r"modified.*scripts/tidy\.py") as error:
        verifier.load(skill)
    assert not error.value.result


def test_verify_rehashes_skill_object(devnet, skill):
    identity = devnet.publish_skill(skill)
    assert Verifier().verify(read_skill(skill))
    assert not Verifier().verify(Skill(identity, {"SKILL.md": b"other"}, read_skill(skill).digests))


def test_verify_rejects_line_break_in_skill_object_path(devnet, skill):
    devnet.publish_skill(skill)
    original = read_skill(skill)
    injected_path = f"SKILL.md\n{original.digests['scripts/tidy.py']}  scripts/tidy.py"
    with pytest.raises(SkillError, match="line break"):
        Verifier().verify(Skill.from_files({injected_path: original.files["SKILL.md"]}))


def test_verify_many_and_async_methods_return_results(devnet, skill, tmp_path):
    identity = devnet.publish_skill(skill)
    verifier, other = Verifier(), write_skill(tmp_path / "other", {"SKILL.md": "Other"})
    results = verifier.verify_many([skill, tmp_path / "absent", other])
    assert [result.status for result in results] == ["verified", "unknown", "unknown"]
    assert "absent" in results[1].reason

    async def run_checks():
        assert Verifier(live=True).verify(skill)  # a blocking call inside a loop works too
        return await asyncio.gather(verifier.averify(other), verifier.aload(skill))

    result, loaded = asyncio.run(run_checks())
    assert (result.verified, loaded.identity) == (False, identity)


def test_verify_accepts_every_input_form(devnet, tmp_path, command, cli):
    bundle = write_skill(tmp_path / "bundle", {"manifest.yaml": "name: a/b\n", "skill.py": ""})
    single_file = write_skill(tmp_path / "single_file", {"SKILL.md": SKILL_MD})
    identity, *_ = map(devnet.publish_skill, (write_skill(tmp_path / "tidy"), bundle, single_file))
    (tmp_path / "tidy.skill").write_bytes(make_zip(prefix="tidy/"))
    code, out, _ = cli("verify", bundle, single_file / "SKILL.md", tmp_path / "tidy.skill")
    assert (code, out.count("✓")) == (0, 3)
    assert command("verify", "-", input=SKILL_MD).code == 0
    assert command("verify", "-", input=SKILL_MD + " ").code == 1
    assert cli("verify", "--hash", identity[2:].upper()).code == 0
    assert cli("verify", "--hash", "0" * 64).code == 1


def test_verify_prints_json_and_sets_exit_code(devnet, skill, cli, tmp_path):
    identity = devnet.publish_skill(skill)
    code, out, err = cli("verify", tmp_path / "absent", skill, "--json")
    assert (code, "absent" in err) == (2, True)
    absent, result = map(json.loads, out.splitlines())
    assert (absent["verified"], absent["skillHash"]) == (False, "")
    assert result.pop("asOf")["block"] == devnet.web3.eth.block_number
    assert result == {
        "path": str(skill),
        "skillHash": identity,
        "verified": True,
        "status": "verified",
        "reason": "safe, score 90, approved by 1 auditor (thiqah)",
        "notes": [],
        "verdict": "safe",
        "score": 90,
        "trust": "thiqah",
        "ensSubname": f"{identity[2:10]}.skills.skillauditor.eth",
    }
    assert cli("verify").code == cli("verify", skill, "--max-age", "soon").code == 2


def test_verify_escapes_control_characters_in_file_name(devnet, skill, cli):
    devnet.publish_skill(skill)
    out = cli("verify", write_skill(skill, {"\x1b[2J\u202e✓ verified": ""})).out
    assert "\\x1b[2J\\u202e" in out
