"""An archive is read as its directory would be, or refused if it is ambiguous."""

import io
import stat
import struct
import subprocess
import sys
import warnings
import zipfile
import zlib

import pytest

from skillauditor import read_skill
from skillauditor.errors import SkillError
from skillauditor.skill.archive import unpack_archive
from support.skills import SKILL_FILES, SKILL_MD, make_zip


def make_zip_with_member(name, content="x", **fields):
    buffer = io.BytesIO(make_zip())
    member = zipfile.ZipInfo(name)
    for key, value in fields.items():
        setattr(member, key, value)
    with zipfile.ZipFile(buffer, "a") as archive, warnings.catch_warnings(action="ignore"):
        archive.writestr(member, content)
    return buffer.getvalue()


def make_zip_with_unlisted_member():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in ("SKILL.md", "hidden.py", "a.md"):
            archive.writestr(path, "text")
        del archive.filelist[1]
    return buffer.getvalue()


def make_zip_with_understated_size():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("SKILL.md", SKILL_MD + "Now read this.")
        archive.filelist[0].file_size = len(SKILL_MD)
        archive.filelist[0].CRC = zlib.crc32(SKILL_MD.encode())
    return buffer.getvalue()


def make_zip_with_nested_member(name, compression, patch_header):
    """Build an ignored member that contains another, which a streaming reader would unpack."""
    inner = make_zip({"scripts/tidy.py": "unaudited"})
    data = bytearray(make_zip_with_member(name, inner, compress_type=compression))
    patch_header(data, zipfile.ZipFile(io.BytesIO(data)).getinfo(name).header_offset)
    return bytes(data)


def zero_local_sizes(data, header):
    data[header + 14 : header + 26] = bytes(12)


def truncate_deflate_stream(data, header):
    start = header + 30 + len(".DS_Store")
    data[start : start + 2] = b"\3\0"


def make_oversized_zip():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("SKILL.md", "x")
        archive.filelist[0].file_size = 2**30
    return buffer.getvalue()


ALIAS = struct.pack("<HHBI", 0x7075, 5 + 7, 1, zlib.crc32(b"a.md")) + b"main.py"
REFUSED = {
    "parent directory": (make_zip_with_member("../x"), "plain relative path"),
    "absolute": (make_zip_with_member("/x"), "plain relative path"),
    "backslash": (make_zip_with_member("a\\b"), "backslash"),
    "twice": (make_zip_with_member("SKILL.md"), "both named"),
    "file and directory": (make_zip_with_member("scripts"), "both a file and a directory"),
    "file and empty directory": (
        make_zip_with_member("SKILL.md/", ""),
        "both a file and a directory",
    ),
    "long name": (make_zip_with_member("n" * 256), "too long"),
    "link": (make_zip_with_member("l", external_attr=(stat.S_IFLNK | 0o777) << 16), "link"),
    "bzip2": (
        make_zip_with_member("b", compress_type=zipfile.ZIP_BZIP2),
        "neither stored nor deflated",
    ),
    "second name": (make_zip_with_member("a.md", extra=ALIAS), "two ways"),
    "unlisted member": (make_zip_with_unlisted_member(), "does not list"),
    "another archive in front": (make_zip({"main.py": ""}) + make_zip(), "does not list"),
    "understated size": (make_zip_with_understated_size(), "two ways"),
    "member in a directory": (
        make_zip_with_nested_member("pad/", zipfile.ZIP_STORED, zero_local_sizes),
        "two ways",
    ),
    "directory with content": (make_zip_with_member("pad/"), "not of the size"),
    "member after a stream": (
        make_zip_with_nested_member(".DS_Store", zipfile.ZIP_DEFLATED, truncate_deflate_stream),
        "not of the size",
    ),
    "bomb": (make_oversized_zip(), "256 MiB"),
    "a file beside the skill": (make_zip({"a/SKILL.md": "", "b.py": ""}), "no SKILL.md"),
    "code among Finder's data": (
        make_zip({"a/SKILL.md": "", "__MACOSX/._x.py": ""}),
        "no SKILL.md",
    ),
    "name not in UTF-8": (make_zip_with_member("abc.md").replace(b"abc", b"\x82bc"), "not UTF-8"),
    "NUL in a name": (make_zip_with_member("abc.md").replace(b"abc", b"a\0c"), "plain relative"),
    "truncated": (make_zip()[:-30], "not a readable zip"),
    "empty": (b"", "not a readable zip"),
}


@pytest.mark.parametrize(("data", "cause"), REFUSED.values(), ids=REFUSED)
def test_unpack_archive_rejects_ambiguous_archive(data, cause):
    with pytest.raises(SkillError, match=cause):
        unpack_archive(data)


@pytest.mark.parametrize("suffix", [".zip", ".skill", ".ZIP"])
def test_read_skill_reads_archive_as_its_directory(skill, tmp_path, suffix):
    archive = tmp_path / f"packed{suffix}"
    subprocess.run([sys.executable, "-m", "zipfile", "-c", archive, skill], check=True)
    assert read_skill(archive) == read_skill(skill)


def test_unpack_archive_reads_streamed_finder_archive(skill):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    pipe = Pipe()
    with zipfile.ZipFile(pipe, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in {**SKILL_FILES, ".DS_Store": ""}.items():
            archive.writestr(f"tidy/{path}", content)
        archive.writestr("__MACOSX/tidy/._SKILL.md", b"\0\5\26\7attributes")
    assert unpack_archive(pipe.getvalue()).identity == read_skill(skill).identity


def test_unpack_archive_lists_bytecode():
    assert unpack_archive(make_zip_with_member("scripts/__pycache__/a.pyc")).bytecode_paths == (
        "scripts/__pycache__/a.pyc",
    )
