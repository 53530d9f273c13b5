"""The limits that the docs state, tested on the real command under memory and CPU rlimits."""

import json
import resource
import zipfile

import pytest

from skillauditor.reports import models
from support.skills import SKILL_MD, make_zip, write_skill

MIB = 2**20
INFINITE_FILE = "/dev/zero"
CONFIG = f'[registry]\nchain_id = 1\naddress = "0x{"11" * 20}"\n'


@pytest.fixture
def limited_command(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SKILLAUDITOR_CONFIG", str(tmp_path / "config.toml"))
    (tmp_path / "config.toml").write_text(CONFIG)

    def run(*arguments, mib=200, seconds=10, **options):
        def set_limits():
            resource.setrlimit(resource.RLIMIT_AS, (mib * MIB, mib * MIB))
            resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))

        return command(*arguments, preexec_fn=set_limits, **options)

    return run


def get_error_line(result):
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1), result
    return result.err


def make_empty_files(count):
    return {"SKILL.md": SKILL_MD} | {f"references/part-{n}.md": "" for n in range(count - 1)}


def pad_with_zeros(path, size):
    with path.open("ab") as file:
        file.truncate(size)
    return path


def test_audit_enforces_file_count_limit(limited_command, tmp_path):
    skill = write_skill(tmp_path / "many", make_empty_files(5000))
    result = limited_command("audit", skill, mib=400, seconds=30)
    assert result.code == 0, result.err
    assert len(models.decode_report(result.out.encode()).files) == 5000
    (skill / "more").touch()
    assert "5,000 files" in get_error_line(limited_command("audit", skill))


def test_audit_enforces_size_limit(limited_command, tmp_path):
    skill = write_skill(tmp_path / "large", {"SKILL.md": SKILL_MD})
    pad_with_zeros(skill / "data", 256 * MIB - len(SKILL_MD))
    result = limited_command("audit", skill, mib=512, seconds=30)
    assert result.code == 0, result.err
    assert sum(file.size for file in models.decode_report(result.out.encode()).files) == 256 * MIB
    assert "not enough memory" in get_error_line(limited_command("hash", skill))
    pad_with_zeros(skill / "data", 256 * MIB - len(SKILL_MD) + 1)
    assert "256 MiB" in get_error_line(limited_command("audit", skill))


def test_hash_rejects_infinite_standard_input(limited_command):
    with open(INFINITE_FILE, "rb") as zeros:
        assert "256 MiB" in get_error_line(limited_command("hash", "-", stdin=zeros, mib=400))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (make_empty_files(5001), "5,000 files"),
        ({"SKILL.md": ""} | {f"{n}/": "" for n in range(20_000)}, "20,000 entries"),
        ({"SKILL.md": "", "d/" * 32 + "f": ""}, "32 levels"),
    ],
    ids=["files", "entries", "levels"],
)
def test_hash_applies_directory_limits_to_archive(limited_command, tmp_path, files, cause):
    (tmp_path / "a.zip").write_bytes(make_zip(files))
    assert cause in get_error_line(limited_command("hash", tmp_path / "a.zip"))


def test_hash_enforces_expanded_archive_size_limit(limited_command, tmp_path):
    path = tmp_path / "a.zip"
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("SKILL.md", "w") as member,
    ):
        member.writelines(bytes(MIB) for _ in range(256))
    assert limited_command("hash", path, mib=640).code == 0
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("more", "x")
    assert "256 MiB" in get_error_line(limited_command("hash", path))
    assert "256 MiB" in get_error_line(limited_command("hash", pad_with_zeros(path, 1024 * MIB)))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("sync", "--config", INFINITE_FILE), "1 MiB"),
        (("stamp", INFINITE_FILE), "2,000,000 bytes"),
        (("proposal", "show", INFINITE_FILE), "6,000,000 bytes"),
        (("mirror", "import", INFINITE_FILE, "--checkpoint", f"1:1:1:{'0' * 64}"), "mirror export"),
    ],
    ids=["config", "report", "proposal", "export"],
)
def test_command_rejects_infinite_file(limited_command, arguments, cause):
    assert cause in get_error_line(limited_command(*arguments, mib=400))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#" * (64 * 1024 + 1), "64 KiB"),
        (json.dumps({"env": {"pass": [f"V{n}" for n in range(201)]}}), "200 entries"),
        ("[" * 60_000, "nest"),
    ],
    ids=["size", "entries", "nesting"],
)
def test_audit_enforces_manifest_limits(limited_command, skill, tmp_path, text, cause):
    (tmp_path / "manifest").write_text(text)
    assert cause in get_error_line(
        limited_command("audit", skill, "--permissions", tmp_path / "manifest")
    )


def test_audit_lists_oversized_files_as_unexamined(limited_command, skill):
    write_skill(skill, {"big.md": "a\n" * (2 * MIB + 1), "big.py": "#\n" * (MIB // 4 + 1)})
    coverage = models.decode_report(
        limited_command("audit", skill, mib=400, seconds=30).out.encode()
    ).coverage
    assert {entry.path for entry in coverage.unexamined} == {"big.md", "big.py"}


def test_audit_writes_no_oversized_report(limited_command, tmp_path):
    directory = "/".join(["a-long-name" * 20] * 3)
    files = {"SKILL.md": SKILL_MD} | {f"{directory}/{n}": "" for n in range(3000)}
    (tmp_path / "a.zip").write_bytes(make_zip(files))
    result = limited_command(
        "audit", tmp_path / "a.zip", "-o", tmp_path / "report.json", mib=400, seconds=30
    )
    assert "2,000,000 bytes" in get_error_line(result)
    assert not (tmp_path / "report.json").exists()
