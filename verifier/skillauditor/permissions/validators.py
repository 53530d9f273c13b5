"""Validates a manifest's values strictly and within size limits. Errors name the key."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from skillauditor.permissions.model import ManifestError, sort_unique
from skillauditor.util.invisible import requires_escape
from skillauditor.util.text import escape_unprintable

MAX_MANIFEST_BYTES = 64 * 1024
MAX_ENTRIES = 200
MAX_ENTRY_LENGTH = 300


def decode_manifest(data: bytes) -> str:
    """Decode UTF-8 or UTF-16. Raises `ManifestError` if `data` is too large or invalid."""
    if len(data) > MAX_MANIFEST_BYTES:
        raise ManifestError(f"it is over {MAX_MANIFEST_BYTES // 1024} KiB")
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ManifestError("it is not UTF-8") from error


def require_unique_keys(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """Build a mapping. Raises `ManifestError` if a key is repeated or is not a string.

    With a repeated key, a reviewer and a parser could each use a different value.
    """
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if not isinstance(key, str) or key in mapping:
            raise ManifestError(
                f"the key '{escape_unprintable(str(key), 60)}' is repeated or is not text"
            )
        mapping[key] = value
    return mapping


def require_mapping(value: object, key_path: str, *allowed_keys: str) -> dict[str, Any]:
    """Return `value` as a mapping, which is empty for None.

    Raises `ManifestError` for another type, or for a key outside `allowed_keys` if any are given.
    """
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ManifestError(f"{key_path} must hold keys and values")
    for key in value:
        if allowed_keys and key not in allowed_keys:
            raise ManifestError(
                f"{key_path} has the unknown key '{escape_unprintable(key, 60)}'; "
                f"expected {', '.join(allowed_keys)}"
            )
    return value


def require_list(value: object, key_path: str) -> list[Any]:
    """Return `value` as a list, wrapping a scalar. Raises `ManifestError` above `MAX_ENTRIES`."""
    items = value if isinstance(value, list) else [] if value is None else [value]
    if len(items) > MAX_ENTRIES:
        raise ManifestError(f"{key_path} has more than {MAX_ENTRIES} entries")
    return items


def parse_entries(value: object, key_path: str, parse: Callable[[str], str]) -> tuple[str, ...]:
    """Apply `parse` to a string or a list of strings, and return the sorted, distinct results.

    Raises `ManifestError` if an entry is invalid.
    """
    entries = []
    for item in require_list(value, key_path):
        text = item.strip() if isinstance(item, str) else ""
        if not 0 < len(text) <= MAX_ENTRY_LENGTH or any(map(requires_escape, text)):
            raise ManifestError(
                f"each entry of {key_path} must be a line of 1 to {MAX_ENTRY_LENGTH} visible "
                "characters; try quotes around it"
            )
        try:
            entries.append(parse(text))
        except ValueError as error:
            raise ManifestError(f"{key_path}: '{escape_unprintable(text, 80)}': {error}") from error
    return sort_unique(entries)


def validate_variable_name(text: str) -> str:
    """Return `text`. Raises `ValueError` unless it is an environment variable's name."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError("expected a variable's name")
    return text


def validate_program_name(text: str) -> str:
    """Return `text`. Raises `ValueError` unless it is `*`, a program name or an absolute path."""
    if not re.fullmatch(r"\*|\w[\w.+-]*|(?:/(?!\.\.?(?:/|$))[\w.+@ -]+)+", text, re.ASCII):
        raise ValueError("expected a program's name or absolute path")
    return text
