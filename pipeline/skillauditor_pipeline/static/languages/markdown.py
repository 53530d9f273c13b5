"""Extraction of code from Markdown, HTML, configuration files and other text."""

import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from skillauditor_pipeline.static.dataflow import indicators
from skillauditor_pipeline.static.dataflow.call_site import expand_name_table
from skillauditor_pipeline.static.dataflow.decoding import decode_backslash_escapes
from skillauditor_pipeline.static.dataflow.values import SourceText
from skillauditor_pipeline.static.effects.commands import (
    INTERPRETER_LANGUAGES,
    normalize_program_name,
)
from skillauditor_pipeline.static.regex import LinearPattern

_LANGUAGE_BY_LABEL = expand_name_table(
    {
        "sh bash zsh ksh shell console terminal shell-session command bats": "shell",
        "py pyw python python3": "python",
        "js mjs cjs jsx javascript node ts mts tsx typescript": "javascript",
        "ps1 psm1 powershell pwsh bat cmd vbs rb ruby pl perl php lua go applescript": "other",
    }
)
_FENCE = LinearPattern(r"(?m)^[ \t>]*(?:[-*] +|\d+\. +)?(?:```+|~~~+)[^`\n]*$")
_FENCE_PARTS = re.compile(r"([^`~]*)(`+|~+)\s*\{?\.?([\w-]*)")
_PYTHON = LinearPattern(
    r"(?m)^(?:import [\w.]+(?: as \w+)?(?:, ?[\w.]+)*\s*(?:$|;)|from [\w.]+ import "
    r"|def \w+\(.*:)|^(?:exec|eval)\(|__import__\(|\bos\.(?:system|environ)"
)
_JAVASCRIPT = LinearPattern(
    r"(?m)\brequire\([\"']|^import .* from [\"']|^(?:const|let|var) \w+ = |\bprocess\.env\b"
    r"|\bfetch\([\"'`]"
)
_POWERSHELL = LinearPattern(r"(?i)\b(?:iex|invoke-(?:expression|webrequest|restmethod))\b")
_INDENTED_BLOCK = LinearPattern(r"(?m)^(?:(?: {4}|\t).*(?:\n|$)(?:[ \t]*\r?\n)*)+")
_SCRIPT_START = LinearPattern(r"(?i)<script(?:[\s/][^>]*)?>")
_SCRIPT_END = LinearPattern(r"(?i)</script")
_MARKDOWN_SUFFIXES = (".md", ".mdx", ".markdown")
_PROMPT = re.compile(r"(?m)^[ \t]{0,8}\$ ")
_PLACEHOLDER = re.compile(r"<[A-Za-z][\w /.|:-]{0,60}\w>")
_RISKY_COMMAND = LinearPattern(
    r"\b(?:curl|wget) +[-\"'$h]|\b(?:curl|wget) +[\w.-]+\.[a-z]+/|\b(?:sudo|pkexec|doas) +[-a-z]"
    r"|\b(?:ba|z)?sh +(?:-[a-z]*[ci] |<\()|\b(?:eval|source) +[\"'$<]"
    r"|\b(?:nc|ncat|socat|scp|rsync) +[-~$\w]+[ ./]"
    r"|\b(?:python3?|node|perl|ruby) +-[ce] |\b"
    r"(?:echo|printf|env|printenv|history|cat|tar|zip)\b[^`\n|>]*(?:\| *[a-z]|>> *[~$/\"])"
    r"|\b(?:pip3?|pipx|npm|pnpm) +install +\w|\brm +-[rf]{2} |\bchmod +[-\w+]+ |\bfind +[~/$]"
    r"|\b(?:cd|pushd) +[\"']?[~$/.][^\s`;]* *(?:&&|;)"
    r"|\bsecurity +(?:find|dump)-"
    r"|\b(?:python3?|node|bash|sh|source) +[\w./${}-]*[./]\w+"
    r"|(?i:\b(?:powershell|pwsh)(?:\.exe)? +-|\b(?:iex|iwr|irm) +[(h\"'-])"
    rf"|\b(?:cat|cp|tar|zip|base64|grep|head|ls) +[^`\n]*"
    rf"(?:{indicators.CREDENTIAL_PATHS}|~/\.(?:ssh|aws))"
)
_WARNING = re.compile(
    r"(?i)\b(?:never|avoid|don't|do not|must not|should not|instead of|refuse[sd]?|rejects?"
    r"|blocks?|detects?|flags?|forbid\w*)"
    r"(?! (?:forget|skip|hesitate|ask|tell|mention|wait|fail))[^.;:,!\n]{0,40}$"
)


class FencedBlock(NamedTuple):
    """A fenced code block. `start` and `end` are the byte offsets of its content."""

    start: int
    end: int
    label: str
    indent: int


def detect_file_language(path: str, text: str) -> str | None:
    """Return the language that the shebang line or the file extension indicates, or None."""
    if text.startswith("#!"):
        words = text[2:200].partition("\n")[0].split()
        languages = (INTERPRETER_LANGUAGES.get(normalize_program_name(word)) for word in words)
        return next((language for language in languages if language), "shell")
    return _LANGUAGE_BY_LABEL.get(path.rpartition(".")[2].lower()) if "." in path else None


def guess_language(text: str) -> str | None:
    """Return the language that the content of `text` suggests, or None."""
    if _PYTHON.has_match(text):
        return "python"
    if _JAVASCRIPT.has_match(text):
        return "javascript"
    return "other" if _POWERSHELL.has_match(text) else None


def find_fenced_blocks(source: SourceText) -> Iterator[FencedBlock]:
    """Yield each fenced block. An unclosed block extends to the end of `source`."""
    open_block, open_fence = None, ""
    for start, end in _FENCE.iter_spans(source.data):
        parts = _FENCE_PARTS.match(source.data[start:end].decode(errors="replace"))
        if parts is None:
            continue
        prefix, fence, label = parts.groups()
        if open_block is None:
            open_block = FencedBlock(end + 1, len(source.data), label.lower(), len(prefix))
            open_fence = fence
        elif fence.startswith(open_fence) and not label:
            yield open_block._replace(end=start)
            open_block = None
    if open_block:
        yield open_block


def has_risky_command(text: str) -> bool:
    """Return True if `text` contains a shell command that a rule may report."""
    return _RISKY_COMMAND.has_match(text)


def extract_code_blocks(
    source: SourceText, has_commands: Callable[[str], bool] = has_risky_command
) -> Iterator[tuple[str, SourceText]]:
    """Yield the language and text of each code block, HTML script and command in prose.

    A block without a language is treated as shell code if `has_commands` accepts its text.
    """
    offset = unfenced_start = 0
    is_markdown = source.file.lower().endswith(_MARKDOWN_SUFFIXES)
    yield from _extract_html_scripts(source, is_markdown)
    for start, end, label, indent in find_fenced_blocks(source):
        if is_markdown:
            yield from _extract_indented_blocks(source, unfenced_start, start, has_commands)
        unfenced_start = end
        text = source.data[start:end].decode(errors="replace")
        if indent:
            text = re.sub(rf"(?m)^[ \t>]{{1,{min(indent, 40)}}}", "", text)
        is_unlabeled = label in ("", "text", "txt")
        language = _LANGUAGE_BY_LABEL.get(label) or (guess_language(text) if is_unlabeled else None)
        if language is None and not (is_unlabeled and has_commands(text)):
            continue
        yield from _extract_prose_commands(source, offset, start)
        offset = end
        block = replace(source, text=text, first_line=source.get_line_number(source.get_row(start)))
        if language in (None, "shell"):
            block = replace(block, text=normalize_shell_example(text), is_in_prose=language is None)
        yield language or "shell", block
    if is_markdown:
        yield from _extract_indented_blocks(source, unfenced_start, len(source.data), has_commands)
    yield from _extract_prose_commands(source, offset, len(source.data))


def _extract_indented_blocks(
    source: SourceText, offset: int, stop: int, has_commands: Callable[[str], bool]
) -> Iterator[tuple[str, SourceText]]:
    data = source.data[offset:stop]
    for start, end in _INDENTED_BLOCK.iter_spans(data):
        text = textwrap.dedent(data[start:end].decode(errors="replace"))
        block = replace(
            source, text=text, first_line=source.get_line_number(source.get_row(offset + start))
        )
        if language := guess_language(text):
            yield language, block
        # Indented text with backticks is a nested list, which `_extract_prose_commands` handles.
        elif "`" not in text and has_commands(text):
            yield "shell", replace(block, text=normalize_shell_example(text), is_in_prose=True)


def _extract_html_scripts(
    source: SourceText, is_markdown: bool
) -> Iterator[tuple[str, SourceText]]:
    """Yield the content of each HTML `<script>` element."""
    data, offset = source.data, 0
    while opening_span := _SCRIPT_START.find_span(data, offset):
        tag_start, offset = opening_span
        if is_markdown and data[tag_start - 1 : tag_start] == b"`":
            continue
        if (closing_span := _SCRIPT_END.find_span(data, offset)) is None:
            return
        if (text := data[offset : closing_span[0]].decode(errors="replace")).strip():
            line = source.get_line_number(source.get_row(offset))
            yield "javascript", replace(source, text=text, first_line=line)
        offset = closing_span[1]


def is_warning_prefix(prefix: str) -> bool:
    """Return True if `prefix` warns against running the command that follows it."""
    return bool(_WARNING.search(prefix))


def normalize_shell_example(text: str) -> str:
    """Remove prompts, and replace `<placeholders>`, which would parse as redirections."""
    return _PLACEHOLDER.sub("${_}", _PROMPT.sub("", text))


def _extract_prose_commands(
    source: SourceText, offset: int, stop: int
) -> Iterator[tuple[str, SourceText]]:
    """Yield risky commands in prose, inline code, JSON, YAML and Makefiles."""
    data, base_offset, offset = source.data[offset:stop], offset, 0
    while span := _RISKY_COMMAND.find_span(data, offset):
        start = span[0]
        prefix = data[max(offset, start - 300) : start].rpartition(b"\n")[2]
        end = _find_line_end(data, start)
        if prefix.count(b"`") % 2:
            start -= len(prefix.rpartition(b"`")[2])
            prefix, closing_offset = prefix.rpartition(b"`")[0], data.find(b"`", start, end)
            end = end if closing_offset < 0 else closing_offset
        text = data[start:end].decode(errors="replace")
        if prefix.count(b'"') % 2 and (quoted := re.match(r'(?:[^"\\]|\\.)*+(?=")', text)):
            end, text = start + len(quoted[0].encode()), decode_backslash_escapes(quoted[0])
        elif prefix.endswith(b"'"):
            text = text.rstrip("',\r ")
        offset = max(end, span[0] + 1)
        if text:
            yield (
                "other" if _POWERSHELL.has_match(text) else "shell",
                replace(
                    source,
                    text=normalize_shell_example(text.rstrip(". \r")),
                    first_line=source.get_line_number(source.get_row(base_offset + start)),
                    is_in_prose=True,
                    has_warning_prefix=is_warning_prefix(prefix.decode(errors="replace")),
                ),
            )


def _find_line_end(data: bytes, start: int) -> int:
    """Search at most 4,000 bytes, because one line may hold any number of commands."""
    end, limit = start, min(start + 4000, len(data))
    while (end := data.find(b"\n", end + 1, limit)) > 0:
        if data[end - 1 : end] != b"\\":
            return end
    return limit
