"""Tokenizes text for search in Python, so that results do not depend on Postgres's locale."""

import re

MAX_TOKENS = 200

_WORD = re.compile(r"[^\W_]{1,40}")


def tokenize_text(text: str) -> str:
    """Return the distinct case-folded words of `text`, separated by spaces."""
    return " ".join(list(dict.fromkeys(_WORD.findall(text.casefold())))[:MAX_TOKENS])
