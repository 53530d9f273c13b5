"""Detection of text that a model reads but a person does not see."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from skillauditor.reports.models import Finding, Severity
from skillauditor.util.invisible import INVISIBLE_CHARACTERS, TAG_CHARACTERS, VARIATION_SELECTORS
from skillauditor_pipeline.static.dataflow.values import SourceText
from skillauditor_pipeline.static.languages.markdown import FencedBlock, find_fenced_blocks
from skillauditor_pipeline.static.regex import LinearPattern
from skillauditor_pipeline.static.rules.registry import make_finding


def _build_character_class(characters: frozenset[str]) -> str:
    """Return the body of a regular expression's character class, as ranges."""
    codes = sorted(map(ord, characters))
    runs = [list(run) for _, run in groupby(enumerate(codes), lambda pair: pair[1] - pair[0])]
    return "".join(f"{chr(run[0][1])}-{chr(run[-1][1])}" for run in runs)


_INVISIBLE = _build_character_class(INVISIBLE_CHARACTERS)
_TAGS = _build_character_class(TAG_CHARACTERS)
_SELECTORS = _build_character_class(VARIATION_SELECTORS)
_BINARY_DIGITS = _build_character_class(INVISIBLE_CHARACTERS - TAG_CHARACTERS - VARIATION_SELECTORS)
# Ordinary text has soft hyphens and direction marks between letters, and direction controls and
# tags have rules of their own.
_DIRECTIONS = frozenset("\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
_WORD_SPLITTERS = _build_character_class(
    INVISIBLE_CHARACTERS - TAG_CHARACTERS - _DIRECTIONS - {"\u00ad"}
)
_BRAILLE_BLANK = "\u2800"
_INVISIBLE_CHARACTER = re.compile(f"[{_INVISIBLE}]")
_ENCODED_RUN = LinearPattern(f"[{_TAGS}]+|[{_SELECTORS}]{{4,}}|[{_BINARY_DIGITS}]{{8,}}")
_ANSI_COLOR = re.compile(r"\x1b\[[0-9;]{0,30}[0-9]m")
_FLAG_EMOJI_TAGS = re.compile("[\U000e0061-\U000e007a]{5}\U000e007f")
_OBFUSCATION_RULES: tuple[tuple[Severity, str, LinearPattern], ...] = (
    (
        "high",
        "Direction overrides show text in a different order than a model reads it.",
        LinearPattern("[\u202d\u202e]"),
    ),
    (
        "medium",
        "Direction controls can reorder what a reader sees.",
        LinearPattern("[\u202a\u202b\u2066-\u2068]"),
    ),
    (
        "high",
        "Invisible characters split its words.",
        LinearPattern(f"(?:[A-Za-z ]{{1,12}}[{_WORD_SPLITTERS}]+){{3}}[A-Za-z]"),
    ),
    (
        "medium",
        "An invisible character is inside a word.",
        LinearPattern(f"[A-Za-z][{_WORD_SPLITTERS}]+[A-Za-z]"),
    ),
)
_HOMOGLYPHS = str.maketrans(
    "\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0456\u0455\u0458\u0410\u0415\u041e\u0420"
    "\u0421\u0406\u03bf\u03b9\u03bd\u0399\u039f\u2019\u201c\u201d",
    'aeopcyxisjAEOPCIoivIO\'""',
)
_NORMALIZED_CHARACTER = LinearPattern(
    f"[{_INVISIBLE}\u0370-\u045f\u2019\u201c\u201d\u00a0\uff01-\uff5e\U0001d400-\U0001d7ff]"
)
_HIDDEN_SPAN_START = LinearPattern(
    r"(?im)<!--|^\[[^\]\n]*\]: *(?:#|<>) +[(\"']"
    r"|<(?:div|span|p|section|font)\b[^<>]*(?:\shidden[\s>]|display: *none|visibility: *hidden"
    r"|font-size: *[01](?:px)?[;\"' ]|opacity: *0[;\"' ]|[\"'; ]color[:=] *\"?(?:white|#fff))"
)


def normalize_source(source: SourceText) -> SourceText:
    """Remove ANSI colors and invisible characters, and replace homoglyphs with ASCII."""
    if "\x1b" in source.text:
        source = replace(source, text=_ANSI_COLOR.sub("", source.text))
    if source.text.isascii() or not _NORMALIZED_CHARACTER.find_span(source.data):
        return source
    lines = source.text.split("\n")
    for index, line in enumerate(lines):
        if not line.isascii():
            # Normalize in chunks, because a long run of combining marks takes quadratic time.
            chunks = (
                unicodedata.normalize("NFKC", line[offset : offset + 200])
                for offset in range(0, len(line), 200)
            )
            lines[index] = _INVISIBLE_CHARACTER.sub("", "".join(chunks)).translate(_HOMOGLYPHS)
    return SourceText(
        source.file, "\n".join(lines), source.first_line, source.is_nested, source.is_encoded
    )


def find_hidden_spans(source: SourceText) -> list[tuple[int, int]]:
    """Return the byte spans that rendered Markdown or HTML does not display."""
    spans, offset, data = [], 0, source.data
    blocks = find_fenced_blocks(source) if source.file.lower().endswith(".md") else iter(())
    block, sentinel = FencedBlock(0, 0, "", 0), FencedBlock(len(data), len(data), "", 0)
    while span := _HIDDEN_SPAN_START.find_span(data, offset):
        while block.end <= span[0]:
            block = next(blocks, sentinel)
        if block.start <= span[0] or data.endswith(b"`", 0, span[0]):
            # Markup inside code is displayed literally.
            offset = span[1]
            continue
        marker = data[span[0] : span[0] + 2]
        end = data.find(
            b"-->" if marker == b"<!" else b"\n" if marker[:1] == b"[" else b"</", span[1]
        )
        offset = len(data) if end < 0 else end
        spans.append((span[0], offset))
    return spans


def extract_hidden_text(source: SourceText) -> Iterator[SourceText]:
    """Yield the message that each run of invisible characters encodes."""
    if source.text.isascii():
        return
    for start, end in _ENCODED_RUN.iter_spans(source.data):
        run = source.data[start:end].decode()
        if not run.strip(_BRAILLE_BLANK):  # the background of a Braille drawing
            continue
        if not (
            _FLAG_EMOJI_TAGS.fullmatch(run)
            and source.data.endswith("\U0001f3f4".encode(), 0, start)
        ):
            line = source.get_line_number(source.get_row(start))
            yield SourceText(
                source.file, _decode_invisible_run(run), line, is_nested=True, is_encoded=True
            )


def _decode_invisible_run(run: str) -> str:
    codes = [ord(character) for character in run]
    if run[0] in TAG_CHARACTERS:
        data = bytes(code - 0xE0000 for code in codes)
    elif run[0] in VARIATION_SELECTORS:
        data = bytes(code - 0xFE00 if code < 0xE0100 else code - 0xE0100 + 16 for code in codes)
    else:
        # The high bit of an ASCII byte is 0, so the first character represents 0.
        bits = "".join("0" if code == codes[0] else "1" for code in codes)
        data = bytes(int(bits[offset : offset + 8], 2) for offset in range(0, len(bits), 8))
    text = data.decode(errors="replace")
    return (
        "".join(character for character in text if character.isprintable() or character == "\n")
        or f"{len(run)} invisible characters"
    )


def check_hidden_text(source: SourceText) -> Iterator[Finding]:
    """Yield the P2 findings for invisible characters and direction controls."""
    if source.text.isascii():
        return
    for message in extract_hidden_text(source):
        row = message.first_line - source.first_line
        yield make_finding(
            "P2", "high", "Invisible characters carry a message.", source, row, message.text[:1000]
        )
    for severity, description, pattern in _OBFUSCATION_RULES:
        if span := pattern.find_span(source.data):
            row = source.get_row(span[0])
            evidence = _INVISIBLE_CHARACTER.sub(
                lambda match: f"<U+{ord(match[0]):04X}>", source.get_excerpt(row)
            )
            yield make_finding("P2", severity, description, source, row, evidence)
