"""Read a skill from a directory, an archive or a stream, each file exactly once."""

import os
from itertools import islice
from stat import S_ISREG
from typing import BinaryIO

from skillauditor.errors import SkillError, SkillTooLargeError
from skillauditor.skill import identity
from skillauditor.skill.identity import (
    BYTECODE_DIRECTORY,
    GIT_DIRECTORY,
    IGNORED_FILE_NAMES,
    MAX_BYTES,
    Anomaly,
    Skill,
)
from skillauditor.skill.paths import crosses_procfs, is_link_entry
from skillauditor.util.text import escape_unprintable
lazy from skillauditor.skill.anomalies import check_directories, check_entry_name, check_os_entry
lazy from skillauditor.skill.archive import MAX_ARCHIVE_BYTES, unpack_archive
lazy from skillauditor.skill.git_metadata import check_git_entry
lazy from skillauditor.skill.links import Link, find_farm_target, find_rejected_links, resolve_link

type StrPath = str | os.PathLike[str]

# Non-blocking, so that a pipe that replaces a file after the type check cannot block `open`.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


def read_skill(path: StrPath, *, confine: bool = False, accept_ds_store: bool = True) -> Skill:
    """Read the skill at `path`: a directory, its SKILL.md, or a `.zip` or `.skill` file.

    Args:
        confine: Refuse a link that leaves the skill, without reading its target. An audit needs
            this because it sends content elsewhere. Otherwise links are followed.
        accept_ds_store: If false, every `.DS_Store` in a directory is an anomaly.

    Raises:
        SkillError: `path` is not a skill, cannot be read or exceeds a limit.
    """
    path = os.fspath(path)
    try:
        root = find_skill_root(path)
        skill = _read_directory(root, confine, accept_ds_store) if root else _read_archive(path)
        if crosses_procfs(root or path):
            return skill._replace(anomalies=(Anomaly(".", "procfs", root or path),))
        return skill
    except OSError as error:
        failed_path = escape_unprintable(str(error.filename or path))
        raise SkillError(f"cannot read {failed_path}: {error.strerror}") from error
    except (SkillError, ValueError) as error:
        raise SkillError(f"{escape_unprintable(path)}: {error}") from error


def read_skill_stream(stream: BinaryIO) -> Skill:
    """Read the skill whose only file is the SKILL.md in `stream`.

    Raises:
        SkillError: `stream` is empty or exceeds the size limit.
    """
    content = stream.read(MAX_BYTES + 1)
    identity.check_file_limits({}, "SKILL.md", len(content))
    if not content:
        raise SkillError("the input is empty; expected the text of a SKILL.md")
    return Skill.from_files({"SKILL.md": content})


def find_skill_root(path: str) -> str | None:
    """Return the directory of the skill at `path`, or None for an archive.

    Raises:
        OSError: `path` does not exist.
        SkillError: `path` is another kind of file.
    """
    if os.path.isdir(path):
        return path
    os.stat(path)
    name = os.path.basename(path).lower()
    if name in ("skill.md", "manifest.yaml"):
        return os.path.dirname(path) or "."
    if name.endswith((".zip", ".skill")):
        return None
    raise SkillError("not a skill: expected a directory, its SKILL.md, or a .zip or .skill file")


def _read_archive(path: str) -> Skill:
    if (size := os.stat(path).st_size) > MAX_ARCHIVE_BYTES:
        raise SkillTooLargeError(f"a skill may hold at most 256 MiB; this has {size:,} bytes")
    if not os.path.isfile(path):
        raise SkillError("not a regular file")
    with open(path, "rb") as file:
        return unpack_archive(file.read(size))  # `read` allocates the requested size


def _read_directory(
    root: str, confine: bool, accept_ds_store: bool, is_farm_target: bool = False
) -> Skill:
    """Read the skill at `root`. A rejected link is an anomaly, unless `root` is a link farm."""
    skill, links = _walk_directory(root, confine, accept_ds_store)
    if not (links and (rejected_links := find_rejected_links(root, links, skill.files))):
        return skill
    if not is_farm_target and (target := find_farm_target(root, skill.files, links)):
        try:
            original = _read_directory(target, confine, accept_ds_store, is_farm_target=True)
        except SkillError, OSError:  # the links are reported below
            original = None
        if original and original.identity == skill.identity:
            bytecode_paths = [os.path.join(target, path) for path in original.bytecode_paths]
            anomalies = [
                anomaly._replace(path=os.path.join(target, anomaly.path))
                for anomaly in original.anomalies
            ]
            return skill._replace(
                bytecode_paths=(*bytecode_paths, *skill.bytecode_paths),
                anomalies=(*anomalies, *skill.anomalies),
                farm_target=target,
            )
    anomalies = sorted(Anomaly(link.path, "link", link.target) for link in rejected_links)
    return skill._replace(anomalies=(*skill.anomalies, *anomalies))


def _walk_directory(root: str, confine: bool, accept_ds_store: bool) -> tuple[Skill, list[Link]]:
    files: dict[str, bytes] = {}
    links: list[Link] = []
    anomalies: list[Anomaly] = []
    bytecode_paths: list[str] = []
    fileless_directories: list[str] = []
    git_entry = None
    total_bytes = entry_count = 0
    # A directory, its relative path as spelled on disk, and the link targets that led to it.
    pending: list[tuple[str, str, tuple[str, ...]]] = [(root, "", ())]
    while pending:
        directory, prefix, ancestors = pending.pop()
        entries = _list_entries(directory, identity.MAX_ENTRIES - entry_count)
        entry_count, file_count = entry_count + len(entries), len(files)
        if not prefix and not identity.find_main_file(
            [entry.name for entry in entries if not entry.is_dir()]
        ):
            raise SkillError("not a skill: it has no SKILL.md, and is no Skillware bundle")
        is_cache = f"/{prefix}".endswith(f"/{BYTECODE_DIRECTORY}/")
        for entry in entries:
            name, is_directory = entry.name, entry.is_dir()
            disk_path = prefix + name
            if name in IGNORED_FILE_NAMES and not is_directory:
                anomalies += check_os_entry(entry, disk_path, accept_ds_store)
                continue
            if is_cache or (name == BYTECODE_DIRECTORY and is_directory and is_link_entry(entry)):
                bytecode_paths.append(disk_path)
                continue
            if disk_path == GIT_DIRECTORY:
                git_entry = entry
                if is_directory:
                    continue
            path = identity.normalize_path(disk_path)
            if path != disk_path and path.rpartition("/")[2] != name:
                anomalies += check_entry_name(entry.path, disk_path)
            location, targets = entry.path, ancestors
            if is_link_entry(entry):
                links.append(resolve_link(location, path, ancestors, root if confine else None))
                location = links[-1].target
                targets = (*ancestors, location)
            if not is_directory:
                files[path] = content = _read_file(entry, path, files, total_bytes)
                total_bytes += len(content)
            elif path.count("/") + 1 < identity.MAX_DEPTH or name == BYTECODE_DIRECTORY:
                pending.append((location, disk_path + "/", targets))
            else:
                raise identity.make_depth_error(path)
        if len(files) == file_count and not (is_cache and entries):
            fileless_directories.append(prefix[:-1])
    if fileless_directories:
        anomalies += check_directories(fileless_directories, files)
    if git_entry:
        anomalies += check_git_entry(git_entry, files, accept_ds_store)
    skill = Skill.from_files(files, tuple(sorted(bytecode_paths)))
    return (skill._replace(anomalies=tuple(sorted(anomalies))) if anomalies else skill), links


def _list_entries(directory: str, max_count: int) -> list[os.DirEntry[str]]:
    with os.scandir(directory) as iterator:
        entries = list(islice(iterator, max_count + 1))
    if len(entries) > max_count:
        raise identity.make_entry_limit_error()
    return entries


def _read_file(
    entry: os.DirEntry[str], path: str, files: dict[str, bytes], total_bytes: int
) -> bytes:
    if entry.is_file():
        descriptor = os.open(entry.path, _OPEN_FLAGS)
        try:
            status = os.fstat(descriptor)
            if S_ISREG(status.st_mode):
                identity.check_file_limits(files, path, total_bytes + status.st_size)
                return _read_exactly(descriptor, status.st_size, path)
        finally:
            os.close(descriptor)
    raise SkillError(f"'{escape_unprintable(path)}' is a pipe, a socket or a device, not a file")


def _read_exactly(descriptor: int, size: int, path: str) -> bytes:
    content = os.read(descriptor, size + 1)
    if len(content) < size:  # a network file system may return a short read
        with open(descriptor, "rb", closefd=False) as file:
            content += file.read(size + 1 - len(content))
    if len(content) != size:
        raise SkillError(f"'{escape_unprintable(path)}' changed while it was being read")
    return content
