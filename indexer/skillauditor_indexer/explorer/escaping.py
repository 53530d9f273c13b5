"""Truncates and escapes untrusted text, and makes its invisible characters visible."""

import unicodedata
from itertools import groupby

from markupsafe import Markup, escape

from skillauditor.util.invisible import requires_escape

_MAX_COMBINING_MARKS = 3
"""Per base character. More marks would overlap the adjacent lines."""


def escape_untrusted_html(text: str, limit: int = 300, *, lines: bool = False) -> Markup:
    """Escape the first `limit` characters. With `lines`, keep newlines and tabs.

    The `bdi` element isolates right-to-left text from its surroundings.
    """
    truncated = text[:limit]
    parts = []
    for is_hidden, run in groupby(
        zip(_find_hidden_characters(truncated, lines), truncated, strict=True), lambda pair: pair[0]
    ):
        characters = [character for _, character in run]
        if is_hidden:
            codes = " ".join(f"U+{ord(character):04X}" for character in characters)
            parts.append(f'<mark title="Hidden characters">{codes}</mark>')
        else:
            parts.append(escape("".join(characters)))
    suffix = f'<i class="cut">… {len(text) - limit:,} more</i>' if len(text) > limit else ""
    return Markup(f"<bdi>{''.join(parts)}</bdi>{suffix}")


def escape_invisible_characters(text: str) -> str:
    """Escape invisible characters as plain text, for titles and attributes."""
    if text.isascii() and text.isprintable():
        return text
    pairs = zip(_find_hidden_characters(text, lines=False), text, strict=True)
    return "".join(
        f"[U+{ord(character):04X}]" if is_hidden else character for is_hidden, character in pairs
    )


def _find_hidden_characters(text: str, lines: bool) -> list[bool]:
    flags, mark_count = [], 0
    for character in text:
        mark_count = mark_count + 1 if unicodedata.category(character)[0] == "M" else 0
        is_visible = mark_count <= _MAX_COMBINING_MARKS and not requires_escape(character)
        flags.append(not (is_visible or (lines and character in "\n\t")))
    return flags
