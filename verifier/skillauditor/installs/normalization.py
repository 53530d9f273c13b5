"""Compare an installed copy with an audited skill, and classify every difference."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from hashlib import sha256
from typing import Literal, NamedTuple

from skillauditor.installs.installer_metadata import identify_installer_file
from skillauditor.reports.file_lists import AuditedFileList
from skillauditor.skill.file_types import (
    contains_code,
    convert_line_endings,
    extract_shell_text,
    has_newline_neutral_format,
    is_shell_script,
)
from skillauditor.skill.identity import Skill, is_listing_of_identity
lazy from skillauditor.installs import gh_skill

DROPPED_FILE = "metadata.json"
# Excludes globs that cannot match `_meta.json`, such as `package*.json` and `*.jsonl`.
_META_FILE_GLOB = rb"(?<![A-Za-z0-9])(?<![A-Za-z0-9]_)\*\.json\b"

type DifferenceKind = Literal[
    "changed", "added", "missing", "line-endings", "gh-skill", "installer-file", "dropped"
]


class Difference(NamedTuple):
    """One path at which an installed copy differs from the audited skill."""

    path: str
    kind: DifferenceKind
    is_tolerated: bool = False
    detail: str = ""
    """The installer of a tolerated file; else the file that names it, or the rejected keys."""


class Comparison(NamedTuple):
    """The differences between an installed copy and the audited skill `identity`."""

    identity: str
    differences: Sequence[Difference]
    audited_files: Mapping[str, bytes]
    """The audited bytes of every file that is present and could be restored."""

    @property
    def violations(self) -> list[Difference]:
        """The differences that are not tolerated."""
        return [difference for difference in self.differences if not difference.is_tolerated]

    @property
    def difference_count(self) -> int:
        """The number of violations. At zero the copy may claim `identity`."""
        return len(self.violations)

    @property
    def is_install(self) -> bool:
        """Whether an installer can have made every difference, tolerated or not."""
        return all(
            difference.kind not in ("changed", "added", "missing")
            for difference in self.differences
        )


def generate_normalized_skills(skill: Skill) -> Iterator[AuditedFileList]:
    """Yield the file lists that `skill` may have had, derived without a report."""
    retained = {
        path: digest
        for path, digest in skill.digests.items()
        if not identify_installer_file(path, skill.files[path])
    }
    normalized = {
        path: text
        for path in retained
        if b"\r" in (content := skill.files[path]) and (text := convert_line_endings(content))
    }
    # A batch file is usually committed with CRLF, so also try without the shell scripts.
    without_shell = {
        path: text for path, text in normalized.items() if not is_shell_script(path, text)
    }
    seen_digests = [skill.digests]
    for replaced in ({}, without_shell, normalized):
        digests = retained | {path: sha256(text).hexdigest() for path, text in replaced.items()}
        if digests not in seen_digests:
            seen_digests.append(digests)
            files = {path: replaced.get(path, skill.files[path]) for path in digests}
            yield AuditedFileList(Skill.from_files(files).identity, digests, {})


def compare_with_audited(skill: Skill, file_list: AuditedFileList) -> Comparison | None:
    """Classify the differences. Return None if `file_list` does not hash to its identity."""
    if not _is_genuine(skill, file_list):
        return None
    references = _ReferenceFinder(
        {path: content for path, content in skill.files.items() if path in file_list.digests}
    )
    audited_files, differences = {}, []
    for path, content in sorted(skill.files.items()):
        digest = file_list.digests.get(path)
        if digest == skill.digests[path]:
            audited_files[path] = content
        elif digest is None:
            if installer_file := identify_installer_file(path, content):
                reference = installer_file.name and references.find_by_name(installer_file.name)
                if path == "_meta.json":  # the only installer file that is not hidden from a glob
                    reference = reference or references.find_code(_META_FILE_GLOB)
                detail = reference or installer_file.installer
                differences.append(Difference(path, "installer-file", not reference, detail))
            else:
                differences.append(Difference(path, "added"))
        elif (converted := convert_line_endings(content)) and _has_digest(converted, digest):
            audited_files[path] = converted
            is_tolerated = _is_conversion_tolerated(path, content, references)
            differences.append(Difference(path, "line-endings", is_tolerated))
        elif rewrite := _undo_gh_skill(path, (content, converted or b""), file_list):
            audited_files[path], rejected_keys = rewrite
            detail = ", ".join(rejected_keys)
            differences.append(Difference(path, "gh-skill", not rejected_keys, detail))
        else:
            differences.append(Difference(path, "changed"))
    for path in sorted(file_list.digests.keys() - skill.files.keys()):
        if path.rpartition("/")[2] == DROPPED_FILE:
            reference = references.find_by_name(DROPPED_FILE) or references.find_code(
                # Code can list a subdirectory in too many ways to search for them.
                rb"\*\.json" if path == DROPPED_FILE else b""
            )
            differences.append(Difference(path, "dropped", not reference, reference))
        else:
            differences.append(Difference(path, "missing"))
    return Comparison(file_list.identity, differences, audited_files)


class _ReferenceFinder:
    """Finds an audited file that can observe a difference. A method returns its path, or ""."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = sorted(files.items())
        self.find_by_name = cache(self._find_by_name)
        self.find_code = cache(self._find_code)

    @cached_property
    def shell_text(self) -> bytes:
        """The text of all shell scripts and of the commands in Markdown, in lower case."""
        return b"\n".join(extract_shell_text(path, text) for path, text in self._files).lower()

    def _find_by_name(self, name: str) -> str:
        # Ignores case, as some file systems do, and the NUL bytes of UTF-16.
        pattern = name.encode().lower()
        return next(
            (path for path, text in self._files if pattern in text.replace(b"\0", b"").lower()), ""
        )

    def _find_code(self, pattern: bytes) -> str:
        search = re.compile(pattern).search
        return next(
            (path for path, text in self._files if search(text) and contains_code(path, text)), ""
        )


def _is_conversion_tolerated(path: str, content: bytes, references: _ReferenceFinder) -> bool:
    """Return whether the skill behaves the same with LF and with CRLF in `path`."""
    # A POSIX kernel takes the CR of a shebang line as part of the interpreter's name.
    if is_shell_script(path, content) or (content.startswith(b"#!") and sys.platform != "win32"):
        return False
    file_name = path.rpartition("/")[2]
    if not has_newline_neutral_format(path):
        # Frontmatter commonly names the license file, which is not an input.
        is_license = file_name.lower() in ("license", "license.txt")
        if references.find_code(b"") or (not is_license and references.find_by_name(file_name)):
            return False
    # `grep`, `read` and `cut` keep the CR, whatever the file's format.
    name = file_name.encode().lower()
    glob = b"*." + name.rpartition(b".")[2]
    return name not in references.shell_text and glob not in references.shell_text


def _is_genuine(skill: Skill, file_list: AuditedFileList) -> bool:
    # A SKILL.md that holds a listing hashes to that identity. A listing starts with 0xFF.
    is_listing = skill.files.get("SKILL.md", b"")[:1] == b"\xff"
    if is_listing and file_list.identity == "0x" + file_list.digests.get("SKILL.md", ""):
        return False
    return is_listing_of_identity(file_list.digests, file_list.identity)


def _has_digest(content: bytes, digest: str) -> bool:
    return sha256(content).hexdigest() == digest and content[:1] != b"\xff"


def _undo_gh_skill(
    path: str, variants: Sequence[bytes], file_list: AuditedFileList
) -> tuple[bytes, list[str]] | None:
    """Return the audited bytes and rejected keys, if `gh skill` wrote one of `variants`."""
    if path.rpartition("/")[2] != "SKILL.md":
        return None
    audited_header = file_list.frontmatter_by_path.get(path, "").encode(errors="replace")
    for content in variants:
        if b"github-" in content or b"local-path" in content:
            originals, rejected_keys = gh_skill.undo_rewrite(
                content, audited_header, file_list.sources
            )
            for original in originals:
                if _has_digest(original, file_list.digests[path]):
                    return original, rejected_keys
    return None
