"""The entries of a draft manifest."""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

from skillauditor.permissions import validators
from skillauditor.util.invisible import requires_escape
from skillauditor_pipeline.resource_usage import Place

RequirementKind = Literal["read", "write", "host", "program", "shell", "env"]

WORKSPACE = "$WORKSPACE"


class Requirement(NamedTuple):
    """A permission that a skill needs, and the location that shows the need."""

    kind: RequirementKind
    value: str
    location: Place
    review_reason: str | None = None
    """If set, the draft does not grant this requirement, and a reviewer must decide."""
    sensitive_classes: tuple[str, ...] = ()
    is_heuristic: bool = False
    """Whether the requirement is a guess rather than an observed use."""


def try_parse_value(parse: Callable[[str], str], text: str) -> str | None:
    """Return `parse(text)`, or None if `text` would not be a valid manifest entry."""
    max_length = validators.MAX_ENTRY_LENGTH - len(WORKSPACE) - 1
    with suppress(ValueError):
        if text.strip() and len(text) <= max_length and not any(map(requires_escape, text)):
            return parse(text.strip())
    return None


def get_location(path: str, content: bytes, offset: int) -> Place:
    """Return the file and line number of the byte at `offset` in `content`."""
    return Place(path, content.count(b"\n", 0, offset) + 1)
