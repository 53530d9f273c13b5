"""A tree-sitter wrapper that limits the parser's work."""

import re
from collections.abc import Iterator

import tree_sitter_bash
import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

BASH = Language(tree_sitter_bash.language())
JAVASCRIPT = Language(tree_sitter_javascript.language())

# The shell grammar takes quadratic time on a long pipeline, so a script is parsed in chunks.
MAX_PIPES = 600

_CHUNK_SIZE = 256
_MAX_READS_PER_CHUNK = 24
_PIPE = re.compile(rb"(?<!\|)\|(?!\|)")


class ParseBudgetError(Exception):
    """Parsing would take more than linear time."""


def parse_syntax_tree(language: Language, data: bytes) -> Node:
    """Parse `data`, and return the root node.

    Raises `ParseBudgetError` if the parser rereads its input so often that time would be
    superlinear.
    """
    remaining_reads = 200 + _MAX_READS_PER_CHUNK * len(data) // _CHUNK_SIZE

    def read_chunk(offset: int, _: object) -> bytes:
        nonlocal remaining_reads
        remaining_reads -= 1
        return data[offset : offset + _CHUNK_SIZE] if remaining_reads > 0 else b""

    root = Parser(language).parse(read_chunk).root_node
    if remaining_reads <= 0:
        raise ParseBudgetError(f"parsing {len(data)} bytes exceeded the parser's read budget")
    return root


def split_shell_script(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each chunk's offset and bytes, splitting after a function or a line if possible."""
    start = 0
    for count, pipe in enumerate(_PIPE.finditer(data), 1):
        if count % MAX_PIPES == 0:
            offsets = (
                data.rfind(delimiter, start, pipe.start()) + len(delimiter)
                for delimiter in (b"\n}\n", b"\n")
            )
            split_offset = next((offset for offset in offsets if offset > start + 2), pipe.start())
            yield start, data[start:split_offset]
            start = split_offset
    yield start, data[start:]
