"""Classify a skill's files as code, shell scripts or data, and convert line endings."""

import re

_MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx", ".mdc")
# Their parsers read CRLF as LF, in multi-line string literals too.
_SOURCE_SUFFIXES = (
    *(".py", ".pyi", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx"),
    *(".go", ".rs", ".java", ".c", ".h", ".cc", ".cpp", ".hpp"),
)
_STRUCTURED_SUFFIXES = (
    *(".json", ".yaml", ".yml", ".toml", ".xml", ".xsd", ".svg", ".html", ".htm", ".css"),
)
# A file of any type that is not listed counts as code.
_DATA_SUFFIXES = (
    *_MARKDOWN_SUFFIXES,
    *_STRUCTURED_SUFFIXES,
    *(".txt", ".rst", ".adoc", ".csv", ".tsv", ".jsonl", ".ini", ".cfg", ".conf", ".pdf"),
    *(".png", ".jpg", ".jpeg", ".gif", ".webp", ".ico", ".ttf", ".otf", ".woff", ".woff2"),
)
# A fenced block of commands, or a command that the host runs while it loads the file.
_EMBEDDED_CODE = re.compile(
    rb"(?:```|~~~)[ \t]?(?:!|(?:(?:ba|z|fi|pw)?sh|(?:power)?shell|console|py(?:thon)?)\b)"
    rb"|(?<!\S)!`",
    re.IGNORECASE,
)
_FENCED_BLOCK_OR_LINE = re.compile(rb"(?ms)^[ \t]*(```|~~~).*?^[ \t]*\1|[^\n]+")
# `read` and `cut` also occur in prose, so they need an option or a loop.
_LINE_COMMAND = re.compile(rb"\b(?:(?:[ef]?grep|awk|sed|xargs|while read)\s|(?:read|cut) -)")
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_SHELL_SUFFIXES = (
    *(".sh", ".bash", ".zsh", ".ksh", ".dash", ".csh", ".tcsh", ".fish", ".command", ".bats"),
    *(".bat", ".cmd", ".mk", ".make", ".sbatch", ".slurm"),
)
_SHEBANG = re.compile(rb"(?:\xef\xbb\xbf)?#![^\n]{0,256}?(?:sh\b|\bbats\b|\bbusybox\b|\bmake\b)")
_SHELL_NAME = re.compile(r"(gnu)?makefile.*|.*\.env(\.(?!example$|sample$|template$).*)?")
_NON_SHELL_NAME = re.compile(
    r"(licen[cs]e|copying|notice|readme|authors|changelog|codeowners|version|dockerfile)(-\w+)*"
    r"|\.\w+ignore|\.gitattributes|\.gitkeep|\.editorconfig|\.rels"
)


def has_newline_neutral_format(path: str) -> bool:
    """Return whether the parser for the suffix of `path` reads CRLF as LF."""
    return path.lower().endswith((*_MARKDOWN_SUFFIXES, *_SOURCE_SUFFIXES, *_STRUCTURED_SUFFIXES))


def is_data_file(path: str, content: bytes) -> bool:
    """Return whether the file is of a type that no interpreter runs."""
    name = path.rpartition("/")[2].lower()
    has_data_name = name.endswith(_DATA_SUFFIXES) or bool(
        _NON_SHELL_NAME.fullmatch(name) and not name.startswith("dockerfile")
    )
    return has_data_name and not (content.startswith(b"#!") or is_shell_script(path, content))


def contains_code(path: str, content: bytes) -> bool:
    """Return whether the file may be a program, or is Markdown with embedded commands."""
    if path.lower().endswith(_MARKDOWN_SUFFIXES) and _EMBEDDED_CODE.search(content):
        return True
    return not is_data_file(path, content)


def is_shell_script(path: str, content: bytes) -> bool:
    """Return whether a shell may run the file, in which case a CR can change what runs."""
    name = path.rpartition("/")[2].lower()
    has_shell_name = _SHELL_NAME.fullmatch(name) or any(
        f"{suffix}." in f"{name}." for suffix in _SHELL_SUFFIXES
    )
    if has_shell_name or _SHEBANG.match(content):
        return True
    # With no suffix and no shebang line, `sh FILE` and `source FILE` are likely.
    return (
        "." not in name[1:]
        and not content.startswith(b"#!")
        and not _NON_SHELL_NAME.fullmatch(name)
    )


def extract_shell_text(path: str, content: bytes) -> bytes:
    """Return a shell script, or the Markdown blocks and lines with a line-oriented command."""
    if is_shell_script(path, content):
        return content
    if not path.lower().endswith(_MARKDOWN_SUFFIXES):
        return b""
    segments = (match[0] for match in _FENCED_BLOCK_OR_LINE.finditer(content))
    return b"\n".join(filter(_LINE_COMMAND.search, segments))


def convert_line_endings(content: bytes) -> bytes | None:
    """Convert LF to CRLF or the reverse. Return None for a binary file or mixed line endings."""
    if b"\n" not in content or _BINARY.search(content):
        return None
    lf_count, cr_count = content.count(b"\n"), content.count(b"\r")
    if not cr_count:
        return content.replace(b"\n", b"\r\n")
    return (
        content.replace(b"\r\n", b"\n") if cr_count == lf_count == content.count(b"\r\n") else None
    )
