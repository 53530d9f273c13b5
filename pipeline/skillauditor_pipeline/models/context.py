"""Selects the files that a model receives, and verifies the model's quotations of them."""

from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from skillauditor.reports.models import Finding, Stage, Unexamined
from skillauditor.skill.identity import Skill
from skillauditor_pipeline.models.prompt_escaping import escape_invisible_characters

TOO_LARGE_MESSAGE = "the skill is too large for the model to read in full"
QUOTE_NOT_FOUND_PREFIX = "[Its quotation is not in the skill.] "

_MIN_QUOTE_LENGTH = 4
_MIN_LINE_QUOTE_LENGTH = 20
_DELIMITER_BYTES = 100


class Location(NamedTuple):
    """A file of the skill, and a 1-based line number."""

    file: str
    line: int


class PromptContext:
    """The complete text files of a skill that fit in `max_bytes`, starting with the main file."""

    def __init__(self, skill: Skill, max_bytes: int) -> None:
        self.texts: dict[str, str] = {}
        self.unexamined: list[Unexamined] = []
        main, remaining_bytes = skill.main, max_bytes
        # Add small files first, so that a padded file cannot displace other files.
        for path in sorted(skill.files, key=lambda p: (p != main, len(skill.files[p]), p)):
            size = len(skill.files[path]) + len(path) + _DELIMITER_BYTES
            if (text := _decode_text(skill.files[path])) is None:
                self.unexamined.append(Unexamined(path, "it is not text"))
            elif size > remaining_bytes:
                self.unexamined.append(Unexamined(path, TOO_LARGE_MESSAGE))
            else:
                self.texts[path] = text
                remaining_bytes -= size

    @property
    def stages(self) -> list[Stage]:
        """A failed stage if a file did not fit, so that the incomplete audit is not cached."""
        is_truncated = any(entry.reason == TOO_LARGE_MESSAGE for entry in self.unexamined)
        return [Stage("reading", semantic=False, failure=TOO_LARGE_MESSAGE)] if is_truncated else []

    @property
    def sections(self) -> dict[str, str]:
        """The file contents, keyed by their labels in the prompt."""
        return {f"file {path}": text for path, text in self.texts.items()} or {"no file": ""}

    def locate_quote(self, quote: str, file: str | None = None) -> Location | None:
        """Return the location of `quote`, ignoring whitespace and searching `file` first."""
        normalized_quote = "".join(escape_invisible_characters(quote).split())
        if len(normalized_quote) < _MIN_QUOTE_LENGTH:
            return None
        for path in sorted(self._normalized_lines, key=lambda path: path != file):
            lines = self._normalized_lines[path]
            if (offset := "".join(lines).find(normalized_quote)) >= 0:
                for line_number, line in enumerate(lines, 1):
                    if (offset := offset - len(line)) < 0:
                        return Location(path, line_number)
        return None

    def is_line_quoted(self, quote: str, location: Location) -> bool:
        """Return whether `quote` covers `_MIN_LINE_QUOTE_LENGTH` characters of the line.

        A shorter line must be covered completely, by a quotation of at least that length.
        """
        normalized_quote = "".join(escape_invisible_characters(quote).split())
        lines = self._normalized_lines.get(location.file, [])
        if len(normalized_quote) < _MIN_LINE_QUOTE_LENGTH or not 0 < location.line <= len(lines):
            return False
        start, length = sum(map(len, lines[: location.line - 1])), len(lines[location.line - 1])
        margin = len(normalized_quote) - min(length, _MIN_LINE_QUOTE_LENGTH)
        window = "".join(lines)[max(start - margin, 0) : start + length + margin]
        return length > 0 and normalized_quote in window

    def verify_evidence(self, finding: Finding) -> Finding:
        """Set the location of `finding`, or remove its evidence if the skill does not contain it.

        The severity is unchanged, so a skill gains nothing by making the model misquote it.
        """
        if location := self.locate_quote(finding.evidence, finding.file):
            return replace(finding, file=location.file, line=location.line)
        return replace(
            finding,
            description=QUOTE_NOT_FOUND_PREFIX + finding.description,
            evidence="",
            file=None,
        )

    @cached_property
    def _normalized_lines(self) -> dict[str, list[str]]:
        return {
            path: ["".join(line.split()) for line in escape_invisible_characters(text).split("\n")]
            for path, text in self.texts.items()
        }


def _decode_text(content: bytes) -> str | None:
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None
