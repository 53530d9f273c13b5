"""A skill's identity matches the specification, and invalid directories are refused."""

import os
import subprocess
import tempfile
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillauditor import Skill, read_skill
from skillauditor.errors import SkillError
from skillauditor.skill import identity
from skillauditor.skill.archive import unpack_archive
from support.skills import SKILL_FILES, SKILL_MD, make_zip, write_skill

FILES = {**SKILL_FILES, "LICENSE": "MIT\n"}
RENAMED = {path.replace("tidy", "neat"): text for path, text in FILES.items()}
CRLF = {path: text.replace("\n", "\r\n") for path, text in FILES.items()}
VECTORS = {
    "only SKILL.md": (
        {"SKILL.md": SKILL_MD},
        "0x70e56fd484ceff21cf9ffa93b0c5c1657542806a0616e7ff172cd1939aff0309",
    ),
    "excluded files": (
        {"SKILL.md": SKILL_MD, ".DS_Store": "x", ".git/HEAD": "ref: refs/heads/main\n"},
        "0x70e56fd484ceff21cf9ffa93b0c5c1657542806a0616e7ff172cd1939aff0309",
    ),
    "directory": (FILES, "0xe914b925473d7885002d4afba51aa7a1e8bb3c1e8d298fa8a295526d2d412e1e"),
    "script changed": (
        {**FILES, "scripts/tidy.py": 'print("other")\n'},
        "0xedd4763d8df00052c61ef8f40b7c5116ffe1adfc09f5088e2dd8993a9381c166",
    ),
    "script renamed": (
        RENAMED,
        "0x9930382787c7ed597b7e129994dfc1e9fc821e1d646fb88aeec2d233082e5543",
    ),
    "empty file": (
        {**FILES, "scripts/__init__.py": ""},
        "0x4acc67eebb8d92cc8b274b3ea084b8dd217b035665cdcfd1fefb0d95f82bd5b0",
    ),
    "CRLF": (CRLF, "0x3bf7c1db3604e2e43e5c6a251c881ce03dfab8653633b63602d1edd8ba941466"),
    "only skill.md": (
        {"skill.md": SKILL_MD},
        "0x169dc75948380a882965ab2d61cf8357b6f9134ab4f4daab4042f053b24dabd8",
    ),
    "byte order": (
        {**FILES, "b/x.md": "1\n", "b.md": "2\n", "B.txt": "3\n"},
        "0x15a5f63dcd215ef937e014bcaf62c5046d8ffbe9e8c16c0b8adea56fd7ea4f58",
    ),
    "NFC": (
        {**FILES, "re\u0301sume\u0301.md": "x\n"},
        "0xa7ed47215567915fb5bcff6e1359016e597dbe1c0b616c523fd3772a8fb0e9d7",
    ),
}
SHELL_PIPELINE = (
    r"{ printf '\377skill-v1\n'; find . -type f | cut -c3- | LC_ALL=C sort"
    r" | xargs -d '\n' sha256sum --; } | sha256sum"
)


@pytest.mark.parametrize(("files", "expected"), VECTORS.values(), ids=VECTORS)
def test_hash_matches_vectors(tmp_path, cli, files, expected):
    assert cli("hash", write_skill(tmp_path / "s", files)) == (0, expected + "\n", "")
    assert unpack_archive(make_zip(files)).identity == expected
    assert unpack_archive(make_zip(files, "top/")).identity == expected


names = st.text("abB.- é日\U0001f600", min_size=1, max_size=4)
paths = st.builds(
    lambda directory, name: f"{directory}{name}x", st.sampled_from(["", "d/", "d/é/"]), names
)


@settings(max_examples=25)
@given(st.dictionaries(paths, st.binary(max_size=20), min_size=1, max_size=6))
def test_identity_equals_shell_pipeline(files):
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = write_skill(Path(temporary_path), {**files, "SKILL.md": SKILL_MD})
        output = subprocess.check_output(["sh", "-c", SHELL_PIPELINE], cwd=directory, text=True)
        assert read_skill(directory).identity == "0x" + output[:64]


def test_identity_of_single_file_differs_from_listing(skill):
    original = read_skill(skill)
    listing = (
        b"\xffskill-v1\n"
        + "".join(
            f"{digest}  {path}\n" for path, digest in sorted(original.digests.items())
        ).encode()
    )
    assert "0x" + sha256(listing).hexdigest() == original.identity
    assert Skill.from_files({"SKILL.md": listing}).identity != original.identity


def test_read_skill_resolves_skill_md_to_its_directory(skill, monkeypatch):
    monkeypatch.chdir(skill)
    assert read_skill("SKILL.md") == read_skill(skill / "SKILL.md") == read_skill(skill)


def test_hash_reads_skill_md_from_standard_input(command):
    assert command("hash", "-", input=SKILL_MD).out.strip() == VECTORS["only SKILL.md"][1]
    assert "empty" in command("hash", "-", input="").err


@pytest.mark.parametrize("path", ["sub/.git/x", ".git", ".DS_Store/x", "__pycache__", "x.pyc"])
def test_read_skill_includes_similarly_named_files(skill, path):
    assert path in read_skill(write_skill(skill, {path: "x"})).files


def test_identity_ignores_modes_and_empty_directories(skill):
    before = read_skill(skill).identity
    (skill / "scripts/tidy.py").chmod(0o755)
    (skill / "empty").mkdir()
    assert read_skill(skill).identity == before


def test_read_skill_accepts_skillware_bundle(tmp_path):
    bundle = write_skill(tmp_path / "b", {"manifest.yaml": "name: a/b\n", "skill.py": ""})
    assert read_skill(bundle).main == "manifest.yaml"


def test_read_skill_confine_rejects_link_outside_skill(skill, tmp_path):
    (tmp_path / "outside.md").write_text("private")
    (skill / "inner.py").symlink_to("scripts/tidy.py")
    assert (
        read_skill(skill, confine=True).files["inner.py"] == SKILL_FILES["scripts/tidy.py"].encode()
    )
    (skill / "ref.md").symlink_to(tmp_path / "outside.md")
    assert read_skill(skill).files["ref.md"] == b"private"
    with pytest.raises(SkillError, match=r"ref\.md' leaves the skill"):
        read_skill(skill, confine=True)


def test_read_skill_confine_rejects_link_into_git(skill):
    write_skill(skill, {".git/config": "token"})
    (skill / "ref.md").symlink_to(".git/config")
    with pytest.raises(SkillError, match="leaves the skill"):
        read_skill(skill, confine=True)


def add_mutual_links(skill):
    write_skill(skill, {"a/f": "", "b/f": ""})
    (skill / "a/to").symlink_to("../b")
    (skill / "b/to").symlink_to("../a")


def add_doubling_links(skill):
    for level in range(25):
        (skill / f"d{level}").mkdir()
        for side in "ab" if level else "":
            (skill / f"d{level}/{side}").symlink_to(f"../d{level - 1}")


def add_oversized_file(skill):
    with (skill / "big").open("wb") as file:
        file.truncate(identity.MAX_BYTES)


REFUSALS = {
    "line break": (lambda root: (root / "a\nb").touch(), "line break"),
    "backslash": (lambda root: (root / "a\\b").touch(), "backslash"),
    "not UTF-8": (lambda root: (root / os.fsdecode(b"\xe9")).touch(), "not UTF-8"),
    "same in NFC": (lambda root: write_skill(root, {"\u00e9": "", "e\u0301": ""}), "both named"),
    "pipe": (lambda root: os.mkfifo(root / "p"), "pipe"),
    "device": (lambda root: (root / "z").symlink_to("/dev/zero"), "device"),
    "link to parent": (lambda root: (root / "scripts/up").symlink_to(".."), "loop"),
    "link to itself": (lambda root: (root / "me").symlink_to("me"), "me"),
    "mutual links": (add_mutual_links, "loop"),
    "doubling links": (add_doubling_links, "entries"),
    "dangling link": (lambda root: (root / "gone").symlink_to("nowhere"), "points to nothing"),
    "too deep": (lambda root: write_skill(root, {"d/" * 32 + "f": ""}), "32 levels"),
    "too many": (
        lambda root: write_skill(root, {f"f{index}": "" for index in range(4999)}),
        "5,000 files",
    ),
    "too large": (add_oversized_file, "256 MiB"),
    "no SKILL.md": (lambda root: (root / "SKILL.md").unlink(), "no SKILL.md"),
}


@pytest.mark.parametrize(("mutate", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_hash_names_cause_of_refusal(skill, cli, mutate, cause):
    mutate(skill)
    code, out, err = cli("hash", skill)
    assert (code, out) == (2, "")
    assert cause in err
    assert err.count("\n") == 1


def test_read_skill_reads_file_at_maximum_depth(skill):
    assert "d/" * 31 + "f" in read_skill(write_skill(skill, {"d/" * 31 + "f": ""})).files
