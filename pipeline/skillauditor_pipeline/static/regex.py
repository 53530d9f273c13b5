"""Regular expressions that take linear time on any text, because RE2 never backtracks."""

from collections.abc import Iterable, Iterator

import re2


def _create_options(single_line: bool = False) -> re2.Options:
    options = re2.Options()
    options.max_mem = 32 * 2**20
    options.log_errors = False
    options.never_nl = single_line
    options.never_capture = True
    return options


def encode_utf8(text: str) -> bytes:
    """Encode `text`, replacing the lone surrogates that a script's escapes can produce."""
    return text.encode(errors="replace")


class LinearPattern:
    """An RE2 pattern for whole files. Use `re` only for short texts and anchored patterns."""

    def __init__(self, pattern: str, single_line: bool = False) -> None:
        self._compiled = re2.compile(pattern.encode(), _create_options(single_line))

    def find_span(self, data: bytes, start: int = 0) -> tuple[int, int] | None:
        """Return the span of the first match at or after `start`, or None."""
        match = self._compiled.search(data, start)
        return match.span() if match else None

    def iter_spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Yield the span of each non-overlapping match."""
        return (match.span() for match in self._compiled.finditer(data))

    def has_match(self, text: str) -> bool:
        """Return True if the pattern occurs in `text`."""
        return self.find_span(encode_utf8(text)) is not None


class LinearPatternSet:
    """A set of RE2 patterns that are searched in one pass."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._set = re2.Set.SearchSet(_create_options())
        for pattern in patterns:
            self._set.Add(pattern.encode())
        self._set.Compile()

    def find_matching_indexes(self, data: bytes) -> list[int]:
        """Return the index of each pattern that occurs in `data`, in ascending order."""
        return sorted(self._set.Match(data) or ())
