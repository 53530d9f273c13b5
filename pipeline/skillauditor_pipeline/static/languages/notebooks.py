"""Extraction of code from Jupyter notebooks."""

import re
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from skillauditor_pipeline.static.dataflow.values import SourceText
from skillauditor_pipeline.static.effects.commands import (
    INTERPRETER_LANGUAGES,
    normalize_program_name,
)
from skillauditor_pipeline.static.languages import markdown
from skillauditor_pipeline.static.regex import LinearPattern

_SOURCE_KEY = LinearPattern(r'"source"\s*:\s*\[?\s*')
_CELL_MAGIC = re.compile(r"\s*%%(?:script +)?(\S+).*")
_LINE_MAGIC = re.compile(r"([ \t]*)(?:\w+ ?= ?)?(?:!(?!=)!?|%(?:sx |system |(?=[a-z])))(.*)")


class _Cell(msgspec.Struct):
    cell_type: str
    source: str | list[str] = ""


class _Kernel(msgspec.Struct):
    language: str = "python"


class _Metadata(msgspec.Struct):
    kernelspec: _Kernel = msgspec.field(default_factory=_Kernel)


class _Notebook(msgspec.Struct):
    cells: list[_Cell]
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


def extract_notebook_code(source: SourceText) -> list[tuple[str, SourceText]] | None:
    """Return the language and text of each code block, or None for an invalid notebook."""
    try:
        notebook = msgspec.json.decode(source.data, type=_Notebook)
    except msgspec.DecodeError, RecursionError:
        return None
    kernel_language = notebook.metadata.kernelspec.language.lower()
    kernel = INTERPRETER_LANGUAGES.get(
        kernel_language, "javascript" if kernel_language.endswith("script") else "python"
    )
    rows = [source.get_row(end) for _, end in _SOURCE_KEY.iter_spans(source.data)]
    if len(rows) != len(notebook.cells):
        rows = [0] * len(notebook.cells)
    rows.append(source.get_row(len(source.data)))
    blocks: list[tuple[str, SourceText]] = []
    for index, cell in enumerate(notebook.cells):
        text = "".join(cell.source)
        # Jupyter writes each line of a cell on its own line of the file. If a cell is packed into
        # fewer lines, report all of its code at its first line.
        is_packed = text.count("\n") > rows[index + 1] - rows[index]
        code = replace(
            source, text=text, first_line=source.get_line_number(rows[index]), is_nested=is_packed
        )
        blocks += (
            _extract_cell_code(code, kernel)
            if cell.cell_type == "code"
            else markdown.extract_code_blocks(code)
        )
    return blocks


def _extract_cell_code(code: SourceText, kernel: str) -> Iterator[tuple[str, SourceText]]:
    if magic := _CELL_MAGIC.match(code.text):
        kernel = "javascript" if magic[1] in ("js", "javascript") else kernel
        kernel = INTERPRETER_LANGUAGES.get(normalize_program_name(magic[1]), kernel)
        code = replace(code, text="\n" * magic[0].count("\n") + code.text[magic.end() :])
    if kernel != "python":
        yield kernel, code
        return
    python_lines, shell_lines, is_continuation = [], [], False
    for line in code.text.split("\n"):
        magic = None if is_continuation else _LINE_MAGIC.match(line)
        python_lines.append(magic[1] + "pass" if magic else "" if is_continuation else line)
        shell_lines.append(magic[2] if magic else line if is_continuation else "")
        is_continuation = shell_lines[-1].endswith("\\")
    yield "python", replace(code, text="\n".join(python_lines))
    if any(shell_lines):
        yield "shell", replace(code, text="\n".join(shell_lines))
