"""Read a skill from the bytes of a zip archive, without touching the disk.

Another program will unpack a verified archive, so an archive that two programs could unpack
differently is refused.
"""

import io
import stat
import struct
import zipfile
import zlib
from itertools import pairwise

from skillauditor.errors import SkillError, SkillTooLargeError
from skillauditor.skill import identity
from skillauditor.skill.anomalies import check_directories, check_os_file, list_parent_directories
from skillauditor.skill.identity import (
    BYTECODE_DIRECTORY,
    GIT_DIRECTORY,
    IGNORED_FILE_NAMES,
    Anomaly,
    Skill,
)
from skillauditor.util.text import escape_unprintable

MAX_ARCHIVE_BYTES = identity.MAX_BYTES + 8 * 2**20

# Flags, method, CRC, both sizes, and the lengths of the name and the extra fields.
_LOCAL_HEADER = struct.Struct("<6xHH4xIIIHH")
_ENCRYPTED_FLAG, _DATA_DESCRIPTOR_FLAG, _UTF8_FLAG = 0x1, 0x8, 0x800
_UNICODE_PATH_TAG, _ZIP64_TAG = 0x7075, 0x0001
_MAX_DATA_DESCRIPTOR_BYTES = 24
_MAX_NAME_BYTES = 255
_FINDER_DIRECTORY = "__MACOSX/"
_APPLE_DOUBLE_HEADER = b"\x00\x05\x16\x07"
_PARSE_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, struct.error),
    *(EOFError, RuntimeError, OverflowError, ValueError),
)


def unpack_archive(data: bytes, max_bytes: int = identity.MAX_BYTES) -> Skill:
    """Read the skill at the archive's root, or in its only top-level directory.

    Raises:
        SkillError: The archive is malformed or ambiguous, holds no skill, or exceeds a limit.
    """
    # zipfile builds every entry before the caller can count them.
    if data.count(b"PK\x01\x02") > identity.MAX_ENTRIES:
        raise identity.make_entry_limit_error()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return _build_skill(_read_members(archive, data, max_bytes))
    except _PARSE_ERRORS as error:
        raise SkillError(f"not a readable zip archive: {escape_unprintable(str(error))}") from error


def _build_skill(members: list[tuple[str, bytes]]) -> Skill:
    """Build the skill from each member's name and content. A directory's name ends with `/`."""
    prefix = _find_root_prefix(
        [
            name
            for name, content in members
            if not (
                name.endswith("/") or name in IGNORED_FILE_NAMES or _is_finder_data(name, content)
            )
        ]
    )
    files: dict[str, bytes] = {}
    anomalies: set[Anomaly] = set()
    bytecode_paths, stored_paths = [], []
    for stored_name, content in members:
        stored_path = stored_name.removeprefix(prefix)
        path = identity.normalize_path(stored_path)
        *parents, name = path.split("/")
        if _is_finder_data(stored_name, content):
            if stored_name.startswith(prefix):  # it is unpacked inside the skill
                anomalies.add(Anomaly(stored_path, "file"))
            continue
        if stored_name.startswith(_FINDER_DIRECTORY) and not (
            name or stored_name.startswith(prefix)
        ):
            continue
        if parents[:1] == [GIT_DIRECTORY] or (path == GIT_DIRECTORY and content[:7] == b"gitdir:"):
            anomalies.add(Anomaly(GIT_DIRECTORY, "git-repository"))
            if parents:
                continue
        if len(parents) >= identity.MAX_DEPTH + (BYTECODE_DIRECTORY in parents):
            raise identity.make_depth_error(path)
        stored_paths.append(stored_path)
        if path != stored_path:  # the file system that will hold it may not normalize names
            anomalies.add(Anomaly(stored_path.removesuffix("/"), "name"))
        if name in IGNORED_FILE_NAMES:
            anomalies.update(check_os_file(stored_path, content))
        elif name and BYTECODE_DIRECTORY in parents:
            bytecode_paths.append(stored_path)
        elif name:
            identity.check_file_limits(files, path, 0)
            files[path] = content
    anomalies.update(check_directories(list_parent_directories(stored_paths), files))
    skill = Skill.from_files(files, tuple(sorted(bytecode_paths)))
    return skill._replace(anomalies=tuple(sorted(anomalies)))


def _is_finder_data(path: str, content: bytes) -> bool:
    """Return whether this is an AppleDouble file, in which Finder stores file attributes."""
    has_name = path.startswith(_FINDER_DIRECTORY) and path.rpartition("/")[2].startswith("._")
    return has_name and content.startswith(_APPLE_DOUBLE_HEADER)


def _find_root_prefix(paths: list[str]) -> str:
    if identity.find_main_file(paths):
        return ""
    prefixes = {path.partition("/")[0] + "/" for path in paths}
    if len(prefixes) == 1:
        (prefix,) = prefixes
        if identity.find_main_file(path.removeprefix(prefix) for path in paths):
            return prefix
    raise SkillError("not a skill: no SKILL.md at the archive's root or in its only top directory")


def _read_members(archive: zipfile.ZipFile, data: bytes, max_bytes: int) -> list[tuple[str, bytes]]:
    """Read every member. All bytes must belong to one, because streaming readers skip the index."""
    members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    if sum(member.file_size for member in members) > max_bytes:
        raise SkillTooLargeError(f"the archive expands to more than {max_bytes // 2**20} MiB")
    contents, end = [], 0
    for member in members:
        raw_name = member.orig_filename.encode(
            "utf-8" if member.flag_bits & _UTF8_FLAG else "cp437"
        )
        member.filename = _decode_name(raw_name)
        _check_member(member)
        _check_gap(member.header_offset - end)
        start = _find_data_offset(member, raw_name, data)
        end = start + member.compress_size
        contents.append((member.filename, _decompress_member(member, data[start:end])))
    _check_gap(archive.start_dir - end)
    _check_name_conflicts(members)
    return contents


def _decode_name(raw_name: bytes) -> str:
    """Decode a name as UTF-8, which many programs write without setting the flag for it."""
    try:
        return raw_name.decode()
    except UnicodeDecodeError as error:
        name = raw_name.decode("cp437")
        if name.endswith("/"):  # `shutil.make_archive` writes directory entries in CP437
            return name
        raise SkillError(f"'{escape_unprintable(name)}' in the archive is not UTF-8") from error


def _find_data_offset(member: zipfile.ZipInfo, raw_name: bytes, data: bytes) -> int:
    """Return the offset of the member's data, if its local header agrees with the index."""
    flags, method, *local_values, name_size, extra_size = _LOCAL_HEADER.unpack_from(
        data, member.header_offset
    )
    name_offset = member.header_offset + _LOCAL_HEADER.size
    extra_offset = name_offset + name_size
    extra = data[extra_offset : extra_offset + extra_size]
    if zip64_fields := _find_extra_fields(extra, _ZIP64_TAG):
        local_values[2], local_values[1] = struct.unpack_from("<QQ", zip64_fields[0])
    index_values = (member.CRC, member.compress_size, member.file_size)
    # A writer that cannot seek leaves these values at zero, and writes them after the data.
    has_same_values = all(
        local_value == index_value or (local_value == 0 and flags & _DATA_DESCRIPTOR_FLAG)
        for local_value, index_value in zip(local_values, index_values, strict=True)
    )
    # Some programs prefer a Unicode Path field to the member's own name.
    names = {data[name_offset:extra_offset]}
    for fields in (extra, member.extra):
        names.update(field[5:] for field in _find_extra_fields(fields, _UNICODE_PATH_TAG))
    has_same_header = (names, method, flags) == ({raw_name}, member.compress_type, member.flag_bits)
    has_signature = data.startswith(b"PK\x03\x04", member.header_offset)
    if not (has_same_values and has_same_header and has_signature):
        name = escape_unprintable(member.filename)
        raise SkillError(f"the archive describes '{name}' in two ways")
    return int(extra_offset + extra_size)


def _decompress_member(member: zipfile.ZipInfo, raw: bytes) -> bytes:
    """Decompress `raw` to the end of its stream. zipfile would stop at the declared size."""
    if member.compress_type == zipfile.ZIP_DEFLATED:
        stream = zlib.decompressobj(-zlib.MAX_WBITS)
        content = stream.decompress(raw, member.file_size + 1)
        is_complete = stream.eof and not stream.unused_data
    else:
        content = raw
        is_complete = not (member.flag_bits & _DATA_DESCRIPTOR_FLAG and b"PK\x07\x08" in raw)
    size = 0 if member.is_dir() else member.file_size
    if not is_complete or (len(content), zlib.crc32(content)) != (size, member.CRC):
        name = escape_unprintable(member.filename)
        raise SkillError(f"'{name}' is not of the size or checksum that the archive states")
    return content


def _check_gap(size: int) -> None:
    if not 0 <= size <= _MAX_DATA_DESCRIPTOR_BYTES:
        raise SkillError("the archive holds data that its index does not list")


def _check_name_conflicts(members: list[zipfile.ZipInfo]) -> None:
    """Refuse a file and a directory of one name, of which an unpacker may keep either."""
    # With NUL as the separator, a directory's entries sort directly after the directory's name.
    paths = sorted(
        identity.normalize_path(member.filename).replace("/", "\0") for member in members
    )
    for path, next_path in pairwise(paths):
        if next_path.startswith(path + "\0"):
            name = escape_unprintable(path.replace("\0", "/"))
            raise SkillError(f"'{name}' in the archive is both a file and a directory")


def _check_member(member: zipfile.ZipInfo) -> None:
    name = escape_unprintable(member.filename)
    parts = member.filename.removesuffix("/").split("/")
    if "\0" in member.filename or not {"", ".", ".."}.isdisjoint(parts):
        raise SkillError(f"'{name}' in the archive is not a plain relative path")
    if max(len(part.encode()) for part in parts) > _MAX_NAME_BYTES:
        raise SkillError(f"'{name}' in the archive has a name too long for a file system")
    file_type = stat.S_IFMT(member.external_attr >> 16)
    if file_type not in (0, stat.S_IFDIR if member.is_dir() else stat.S_IFREG):
        raise SkillError(f"'{name}' in the archive is a link or a device, not a file")
    if member.flag_bits & _ENCRYPTED_FLAG:
        raise SkillError(f"'{name}' in the archive is encrypted")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise SkillError(f"'{name}' in the archive is neither stored nor deflated")


def _find_extra_fields(extra: bytes, expected_tag: int) -> list[bytes]:
    fields, offset = [], 0
    while offset + 4 <= len(extra):
        tag, size = struct.unpack_from("<HH", extra, offset)
        if tag == expected_tag:
            fields.append(extra[offset + 4 : offset + 4 + size])
        offset += 4 + size
    return fields
