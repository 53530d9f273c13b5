"""Parsing of Python in linear time."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator

from skillauditor_pipeline.static.languages.parsing import ParseBudgetError

# Bounds the number of f-string fields, which are slow to parse.
MAX_BRACES = 10_000
CHUNK_SIZE = 8 * 2**10
MAX_FAILED_SPLITS = 3

# Never split after a backslash and CRLF: Python accepts a text that ends there, so the incorrect
# split would raise no error.
_STATEMENT_START = re.compile(r"\n(?<!\\\r\n)(?=[A-Za-z_@])(?!(?:else|elif|except|finally)\b)")


class ChunkedModule:
    """An iterable of a module's statements, which parses one chunk at a time.

    A large tree costs more per byte than a small tree: it exceeds the CPU caches, and the garbage
    collector traverses the whole heap as the tree grows. The constructor raises `ParseBudgetError`
    if the text has more than `MAX_BRACES` opening braces.
    """

    def __init__(self, text: str) -> None:
        if text.count("{") > MAX_BRACES:
            raise ParseBudgetError(f"Python source has more than {MAX_BRACES} opening braces")
        self._text = textwrap.dedent(text) if text[:1] in " \t" else text
        self.is_fully_parsed = True
        """False if any line had a syntax error. Valid only after iteration."""

    def __iter__(self) -> Iterator[ast.stmt]:
        text, start, end, row_count, failed_splits = self._text, 0, 0, 0, 0
        while failed_splits < MAX_FAILED_SPLITS and (
            match := _STATEMENT_START.search(text, end + CHUNK_SIZE)
        ):
            end = match.end()
            try:
                statements = _parse("\n" * row_count + text[start:end])
            except SyntaxError, ValueError:  # the split may be inside a string or brackets
                failed_splits += 1
                continue
            yield from statements
            chunk = text[start:end]
            row_count += chunk.count("\n") + chunk.count("\r") - chunk.count("\r\n")
            start, failed_splits = end, 0
        yield from self._parse_with_recovery("\n" * row_count + text[start:])

    def _parse_with_recovery(self, text: str) -> list[ast.stmt]:
        """Replace up to three invalid lines, so that a syntax error cannot hide other code."""
        lines = text.split("\n")
        for _ in range(4):
            try:
                return _parse("\n".join(lines))
            except SyntaxError as error:
                self.is_fully_parsed = False
                row = min(error.lineno or 1, len(lines)) - 1
                line = lines[row]
                indent = line[: len(line) - len(line.lstrip())]
                lines[row] = indent + ("if _:" if line.rstrip().endswith(":") else "pass")
            except ValueError:
                break
        self.is_fully_parsed = False
        return []


def _parse(text: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text).body
