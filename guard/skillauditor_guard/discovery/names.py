"""Reads the declared names of skills on disk."""

import os

from skillauditor.skill.declared_name import (
    MAX_READ_BYTES,
    extract_frontmatter,
    extract_plain_names,
    normalize_name,
    parse_frontmatter_name,
)

_FIRST_READ_BYTES = 4096
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


def list_main_files(directory: str) -> list[str]:
    """Return the names of the SKILL.md files in `directory`, in any letter case."""
    try:
        names = sorted(name for name in os.listdir(directory) if name.lower() == "skill.md")
    except OSError, ValueError:
        names = ["SKILL.md"]
    return [name for name in names if os.path.isfile(f"{directory}/{name}")]


def can_match_name(directory: str, normalized_names: set[str], main_file: str = "SKILL.md") -> bool:
    """Return whether any host's parser could read one of `normalized_names` in the frontmatter."""
    text = _read_frontmatter(directory, main_file)
    if text is None:
        return True
    if (values := extract_plain_names(text)) is not None:
        return any(
            normalize_name(name) in normalized_names
            for value in values
            for name in (value, value.partition(" #")[0])
        )
    # Only a YAML escape or tag can encode a name without its letters appearing in order.
    normalized_text = normalize_name(text)
    return "\\" in text or "!!" in text or any(name in normalized_text for name in normalized_names)


def read_declared_name(directory: str) -> str | None:
    """Return the `name` field of the SKILL.md in `directory`, or None."""
    return parse_frontmatter_name(_read_frontmatter(directory) or "")


def _read_frontmatter(directory: str, main_file: str = "SKILL.md") -> str | None:
    """Return the frontmatter: empty if there is none, None if it cannot be read completely."""
    for size in (_FIRST_READ_BYTES, MAX_READ_BYTES):
        try:
            descriptor = os.open(f"{directory}/{main_file}", _OPEN_FLAGS)
            try:
                head = os.read(descriptor, size)
            finally:
                os.close(descriptor)
        except OSError:
            return None
        if (text := extract_frontmatter(head, is_complete=len(head) < size)) is not None:
            return text
    return None
