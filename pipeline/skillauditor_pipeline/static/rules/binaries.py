"""Detection of binary files, and the rule for executable content that cannot be analyzed."""

from collections.abc import Iterator

from skillauditor.reports.models import Finding, Severity
from skillauditor.skill.identity import Skill
from skillauditor_pipeline.static.rules.registry import RULE_CATEGORIES

_EXECUTABLE_SIGNATURES = (
    b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\0asm",
)  # fmt: skip
_ARCHIVE_SIGNATURES = (
    b"PK\x03\x04", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"7z\xbc\xaf", b"Rar!", b"\x28\xb5\x2f\xfd",
)  # fmt: skip
_COMPILED_SUFFIXES = (
    ".pyc", ".pyo", ".pyd", ".so", ".dll", ".dylib", ".exe", ".jar", ".pyz", ".node", ".whl",
    ".egg",
)  # fmt: skip
_PICKLE_SIGNATURES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_CONTROL_BYTES = bytes([*range(8), *range(14, 27), *range(28, 32)])


def decode_text_file(content: bytes) -> str | None:
    """Decode `content`, or return None if it is binary.

    A few control bytes do not make a file binary, because a shell would still execute the file.
    """
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return content.decode("utf-16", errors="replace")
    head = content[:4096]
    control_count = len(head) - len(head.translate(None, _CONTROL_BYTES))
    if content.startswith((b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"GIF8")) and not head.isascii():
        return None
    if control_count and (
        content.startswith(_EXECUTABLE_SIGNATURES + _ARCHIVE_SIGNATURES + _PICKLE_SIGNATURES)
        or (control_count * 25 > len(head) and not head.startswith(b"#!"))
    ):
        return None
    return content.decode("utf-8-sig", errors="replace").replace("\0", "")


def check_binary_files(skill: Skill) -> Iterator[Finding]:
    """Yield a finding for each executable, bytecode file, pickle and archive."""
    for path, content in sorted(skill.files.items()):
        if classification := _classify_binary(path, content):
            yield _make_binary_finding(
                *classification, path, f"{len(content):,} bytes, starting {content[:8].hex(' ')}"
            )
    for path in skill.bytecode_paths[:1]:
        yield _make_binary_finding(
            "medium",
            "The skill's directory has bytecode caches, which its hash excludes.",
            path,
            path,
        )


def _classify_binary(path: str, content: bytes) -> tuple[Severity, str] | None:
    if path.lower().endswith((".pyc", ".pyo")):
        return "high", "It ships Python bytecode, which need not match any source."
    if decode_text_file(content[:4096]) is not None:
        return None
    if (
        content.startswith(_EXECUTABLE_SIGNATURES)
        or path.lower().endswith(_COMPILED_SUFFIXES)
        or content[2:8] == b"\r\n\0\0\0\0"
    ):
        return "high", "It ships compiled code, which cannot be examined."
    if path.lower().endswith((".md", ".py", ".sh", ".js")):
        return "high", "A file that is named as instructions or a script holds binary data."
    if content.startswith(_PICKLE_SIGNATURES):
        return "medium", "It ships a pickle, which can run code when loaded."
    if content.startswith(_ARCHIVE_SIGNATURES) and not path.lower().endswith(
        (".docx", ".xlsx", ".pptx")
    ):
        return "medium", "It ships an archive, which was not opened."
    return None


def _make_binary_finding(severity: Severity, description: str, path: str, evidence: str) -> Finding:
    return Finding(
        severity, RULE_CATEGORIES["BINARY"], description, evidence, "BINARY", path, source="static"
    )
