"""Abstract values, taints, source texts and effects: the data model of the analysis."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, islice, product
from typing import Literal, NamedTuple

UNKNOWN_TEXT = "${_}"
"""The placeholder for a part of a string that is known only at run time."""

# These limits keep the cost of each data flow step constant.
MAX_TEXT_LENGTH = 4096
MAX_ALTERNATIVES = 12
MAX_TAINTS = 24

TaintKind = Literal[
    "code", "context", "credential", "decoded", "dotenv", "environment",
    "file", "listing", "machine", "network", "secret",
]  # fmt: skip
EffectKind = Literal[
    "request", "variable", "program", "read", "write", "list", "delete",
    "run", "evaluate", "install", "name", "remote shell", "probe", "home",
]  # fmt: skip


class Taint(NamedTuple):
    """The origin of data, such as a credential file. `name` is a path, URL or variable."""

    kind: TaintKind
    name: str = ""


class Value(NamedTuple):
    """The abstract value of an expression: its possible strings and its taints."""

    texts: tuple[str, ...] = (UNKNOWN_TEXT,)
    taints: frozenset[Taint] = frozenset()
    name: str = ""
    """The dotted name of the expression, such as `requests.Session().post`."""
    items: tuple[Value, ...] = ()
    fields: Mapping[str, Value] | None = None

    @property
    def text(self) -> str:
        """Return the first possible string."""
        return self.texts[0]

    def add_taints(self, taints: Iterable[Taint]) -> Value:
        """Return a copy that also has `taints`."""
        return self._replace(taints=_limit_taints(self.taints.union(taints)))

    def truncate_text(self) -> Value:
        """Limit the text to `MAX_TEXT_LENGTH`, before the value is stored for repeated use."""
        if len(self.text) <= MAX_TEXT_LENGTH:
            return self
        return self._replace(texts=(self.text[:MAX_TEXT_LENGTH] + UNKNOWN_TEXT,))


UNKNOWN = Value()
COMMAND_LINE_VALUE = Value(("${_given}",))
"""A command-line argument. Unlike `UNKNOWN`, it is retained when merged with a default."""


def make_literal(text: str) -> Value:
    """Return the value of a string literal."""
    return Value((text,))


def make_tainted_value(kind: TaintKind, name: str = "") -> Value:
    """Return an unknown value with one taint."""
    return Value(taints=frozenset([Taint(kind, name)]))


def _limit_taints(taints: frozenset[Taint]) -> frozenset[Taint]:
    if len(taints) <= MAX_TAINTS:
        return taints
    # Retain one taint of each kind, so that padding cannot displace a credential taint.
    ordered = sorted(taints)
    return frozenset(
        [*ordered[: MAX_TAINTS // 2], *{taint.kind: taint for taint in ordered}.values()]
    )


def collect_taints(values: Iterable[Value]) -> frozenset[Taint]:
    """Return the union of the taints of `values`, limited by `MAX_TAINTS`."""
    if not (taint_sets := [value.taints for value in values if value.taints]):
        return UNKNOWN.taints
    return taint_sets[0] if len(taint_sets) == 1 else _limit_taints(frozenset().union(*taint_sets))


def remove_secret_taints(taints: frozenset[Taint]) -> frozenset[Taint]:
    """Return `taints` without those of kind `secret`."""
    return frozenset([taint for taint in taints if taint.kind != "secret"])


def derive_value(values: Iterable[Value]) -> Value:
    """Return an unknown value that has the taints of `values`."""
    taints = collect_taints(values)
    return Value(taints=taints) if taints else UNKNOWN


def concatenate_values(values: Iterable[Value], separator: str = "") -> Value:
    """Join `values` with `separator`, for up to `MAX_ALTERNATIVES` combinations of strings."""
    parts = list(values)
    if len(parts) == 1:
        return parts[0]
    choices = islice(product(*[part.texts for part in parts]), MAX_ALTERNATIVES)
    return Value(
        tuple([separator.join(choice)[:MAX_TEXT_LENGTH] for choice in choices]),
        collect_taints(parts),
    )


def merge_values(values: Iterable[Value]) -> Value:
    """Return a value that may be any of `values`."""
    parts = list(values)
    if len(parts) == 1:
        return parts[0]
    texts = dict.fromkeys(text for part in parts for text in part.texts if text != UNKNOWN_TEXT)
    return Value(tuple(islice(texts, MAX_ALTERNATIVES)) or (UNKNOWN_TEXT,), collect_taints(parts))


def flatten_values(values: Iterable[Value]) -> list[Value]:
    """Replace each sequence in `values` with its items."""
    return [item for value in values for item in value.items or [value]]


def make_sequence(values: Iterable[Value]) -> Value:
    """Return the value of a list. Only the first 64 items are retained, but all taints are."""
    items = tuple([value.truncate_text() for value in values])
    return Value(taints=collect_taints(items), items=items[:64])


@dataclass(frozen=True, eq=False)
class SourceText:
    """A text and its location in the skill. A row is a line's zero-based index in `text`."""

    file: str
    text: str = field(repr=False)
    first_line: int = 1
    is_nested: bool = False
    """True if the text is the value of an expression, so every row maps to `first_line`."""
    is_encoded: bool = False
    is_in_prose: bool = False
    """True for a command in prose or data, as opposed to a script or a code block."""
    has_warning_prefix: bool = False
    """True if the preceding words warn against running the command."""

    @cached_property
    def data(self) -> bytes:
        """Return the text as UTF-8."""
        return self.text.encode(errors="replace")

    @cached_property
    def _lines(self) -> list[bytes]:
        return self.data.split(b"\n")

    @cached_property
    def _line_end_offsets(self) -> list[int]:
        return list(accumulate([len(line) + 1 for line in self._lines]))

    def get_row(self, offset: int) -> int:
        """Return the row that contains the byte `offset`."""
        return bisect_right(self._line_end_offsets, offset)

    def get_line_number(self, row: int) -> int:
        """Return the line number of `row` in the file."""
        return self.first_line if self.is_nested else self.first_line + row

    def get_excerpt(self, row: int) -> str:
        """Return the line at `row`, joined with up to three continuation lines."""
        words: list[str] = []
        for line in self._lines[row : row + 4]:
            words += line[:1000].decode(errors="replace").split()
            if not words or not words[-1].endswith(("\\", "(", ",", "[", "{", "|")):
                break
        return " ".join(words)


class Effect(NamedTuple):
    """An operation that the skill's code may perform, such as a read or a request."""

    kind: EffectKind
    target: str
    """A URL, variable, program, path or package."""
    source: SourceText
    row: int
    payload_taints: frozenset[Taint] = frozenset()
    """The taints of the data that is sent, written or executed."""
    header_taints: frozenset[Taint] = frozenset()
    """The taints of a request's headers, authentication and URL."""
    detail: str = ""
    """A program's arguments, a request's method, a script's language or the text written."""
