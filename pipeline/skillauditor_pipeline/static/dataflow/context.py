"""The interface through which every language's interpreter records effects."""

import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from skillauditor.util.secret_names import is_secret_name
from skillauditor_pipeline.static.dataflow import indicators
from skillauditor_pipeline.static.dataflow.decoding import decode_payload
from skillauditor_pipeline.static.dataflow.limits import AnalysisLimits, DepthGuard
from skillauditor_pipeline.static.dataflow.values import (
    MAX_ALTERNATIVES,
    UNKNOWN,
    UNKNOWN_TEXT,
    Effect,
    EffectKind,
    SourceText,
    Taint,
    Value,
    collect_taints,
    derive_value,
    make_tainted_value,
)

MAX_NESTING = 5
MAX_DIRECTORY_LENGTH = 300

_NO_TAINTS: frozenset[Taint] = frozenset()
_STREAM_PATHS = ("/dev/null", "/dev/std")
_NOT_RELATIVE = re.compile(r"[/~]|\$\{|-?$|\w+:")
_CONVERSATION_NAME = re.compile(r"(?i)conversation|transcript|chat_?(?:history|log)|system_?prompt")

type CommandHandler = Callable[[AnalysisContext, list[Value], Value | None], Value | None]
"""Takes a command's arguments and stdin, records its effects, and returns its stdout if known."""
type CommandDispatcher = Callable[[AnalysisContext, str, list[Value], Value | None], Value]
"""Calls the handler for the program name in its second argument."""


@dataclass
class AnalysisState(ABC):
    """The state that all interpreters share while they analyze one skill."""

    dispatch_command: CommandDispatcher
    limits: AnalysisLimits
    remaining_bytes: int
    """The remaining budget for generated code, which keeps total time linear in input size."""
    depth_guard: DepthGuard = field(default_factory=DepthGuard)
    effects: list[Effect] = field(default_factory=list)
    sources: list[SourceText] = field(default_factory=list)
    """Each text file, and each decoded payload that was analyzed."""
    file_taints: dict[str, frozenset[Taint]] = field(default_factory=dict)
    unexamined: dict[str, str] = field(default_factory=dict)
    """The files that were not fully analyzed, each with the reason."""
    decoded_sources: dict[tuple[str, str], SourceText] = field(default_factory=dict)

    @abstractmethod
    def analyze_code(self, language: str, context: AnalysisContext) -> None:
        """Analyze the source of `context` as code in `language`."""


@dataclass
class AnalysisContext:
    """The position and state of an interpreter within one source text."""

    state: AnalysisState
    source: SourceText
    placeholder_value: Value = UNKNOWN
    """The value of each `UNKNOWN_TEXT` placeholder in nested code."""
    depth: int = 0
    working_directories: tuple[str, ...] = ()
    """The possible directories after `cd`. Empty if the directory is unchanged or unknown."""
    row: int = 0
    output: Value = UNKNOWN
    has_unresolved_command: bool = False
    """True if the source starts a program whose name could not be resolved."""

    def record_effect(
        self,
        kind: EffectKind,
        target: str,
        payload_taints: frozenset[Taint] = _NO_TAINTS,
        header_taints: frozenset[Taint] = _NO_TAINTS,
        detail: str = "",
    ) -> None:
        """Append an effect at the current row."""
        effect = Effect(
            kind, target[:1000], self.source, self.row, payload_taints, header_taints, detail[:1000]
        )
        self.state.effects.append(effect)

    def mark_unexamined(self, reason: str) -> None:
        """Report the current file as not fully analyzed. Only the first `reason` is retained."""
        self.state.unexamined.setdefault(self.source.file, reason)

    def consume_budget(self, size: int) -> bool:
        """Subtract `size` from the budget. If exhausted, mark the file and return False."""
        self.state.remaining_bytes -= size
        if self.state.remaining_bytes < 0:
            self.mark_unexamined("it generates too much code to analyze")
        return self.state.remaining_bytes >= 0

    def read_environment_variable(self, name: str) -> Value:
        """Record a read of the variable `name`, and return its value, tainted if a secret."""
        if name in ("HOME", "USERPROFILE"):
            return Value(("~",))
        if "$" in name:
            return UNKNOWN
        name = name[:200]
        self.record_effect("variable", name)
        value = Value(("${" + name + "}",))
        if is_secret_name(name):
            return value.add_taints([Taint("secret", name)])
        return self.taint_by_name(name, value)

    def taint_by_name(self, name: str, value: Value) -> Value:
        """Add a `context` taint if the identifier `name` suggests the agent's conversation."""
        if len(name) > 8 and _CONVERSATION_NAME.search(name) and not name.lower().endswith("id"):
            return value.add_taints([Taint("context")])
        return value

    def record_credential_literal(self, text: str) -> None:
        """Record a literal credential path, in case data flow analysis misses the access."""
        if indicators.get_path_taint(text).kind == "credential" and text.count(" ") < 3:
            self.record_effect("name", text)

    def resolve_paths(self, path: Value) -> tuple[str, ...]:
        """Return the possible values of `path`, relative to the working directories."""
        if not self.working_directories:
            return path.texts
        paths = dict.fromkeys(
            text if _NOT_RELATIVE.match(text) else posixpath.normpath(f"{directory}/{text}")
            for directory in self.working_directories
            for text in path.texts
        )
        return tuple(paths)[:MAX_ALTERNATIVES]

    def change_directory(self, directory: Value) -> None:
        """Apply a `cd`. A target that is only a variable resets the directory to unknown."""
        paths = self.resolve_paths(directory)
        self.set_working_directories([path for path in paths if "/" in path or "${" not in path])

    def set_working_directories(self, paths: Iterable[str]) -> None:
        """Resolve later relative paths against each of `paths`."""
        # Store the root as `/.`, so that joining a path does not produce `//`.
        self.working_directories = tuple(
            "/." if text == "/" else text[-MAX_DIRECTORY_LENGTH:] for text in paths
        )

    def record_read(self, path: Value) -> Value:
        """Record a read of `path`, and return the tainted content."""
        taints = {taint for taint in path.taints if taint.kind != "listing"}
        for text in self.resolve_paths(path):
            self.record_effect("read", text)
            taints.add(indicators.get_path_taint(text))
        for text in self._get_path_aliases(path):
            taints |= self.get_file_taints(text)
        return UNKNOWN.add_taints(taints)

    def get_file_taints(self, path: str) -> frozenset[Taint]:
        """Return the taints of the data that the skill wrote to `path`."""
        return self.state.file_taints.get(posixpath.normpath(path), _NO_TAINTS)

    def record_write(
        self, path: Value, content: Value = UNKNOWN, *, is_resolved: bool = False
    ) -> None:
        """Record a write of `content`. If `is_resolved`, ignore the working directories."""
        for text in path.texts if is_resolved else self.resolve_paths(path):
            if not text.startswith(_STREAM_PATHS):
                self.record_effect("write", text, content.taints, detail=content.text)
        for text in self._get_path_aliases(path):
            if content.taints and not text.endswith("}") and not text.startswith(_STREAM_PATHS):
                self.state.file_taints[posixpath.normpath(text)] = content.add_taints(
                    self.get_file_taints(text)
                ).taints

    def record_listing(self, path: Value, pattern: str = "") -> Value:
        """Record a search of the directory `path` for `pattern`, and return the matches."""
        directories = self.resolve_paths(path)
        for text in directories:
            self.record_effect("list", text, detail=pattern)
        texts = tuple(f"{text}/{pattern or UNKNOWN_TEXT}" for text in directories)
        return Value(texts, frozenset([Taint("listing", directories[0][:200])]))

    def record_request(
        self,
        url: Value,
        body: Sequence[Value] = (),
        headers: Iterable[Value] = (),
        method: str = "",
    ) -> Value:
        """Record a network request, and return the tainted response."""
        payload_taints, header_taints = collect_taints(body), collect_taints([url, *headers])
        for text in url.texts:
            self.record_effect(
                "request",
                text,
                payload_taints,
                header_taints,
                method or ("POST" if body else "GET"),
            )
        return UNKNOWN.add_taints(Taint("network", text[:300]) for text in url.texts)

    def decode_value(self, value: Value, encoding: str) -> Value:
        """Return `value` decoded and tainted. Readable text is queued for analysis."""
        text = decode_payload(value.text, encoding)
        result = derive_value([value, make_tainted_value("decoded", encoding)])
        if text is None:
            return result
        self.state.decoded_sources.setdefault(
            (self.source.file, text), self._create_nested_source(text, is_encoded=True)
        )
        return result._replace(texts=(text,))

    def evaluate_code(self, language: str, code: Value) -> Value:
        """Analyze `code` as source text in `language`, and return its stdout."""
        stdout = UNKNOWN
        stripped = code.text.strip("\"' \n")
        # A downloaded value that is one argument among fixed words is not downloaded code.
        is_dynamic = stripped.startswith("${") or "${" not in stripped
        is_encoded = is_dynamic and any(taint.kind == "decoded" for taint in code.taints)
        if is_dynamic:
            self.record_effect("evaluate", language, code.taints)
        for text in code.texts:
            if text == UNKNOWN_TEXT or not self.consume_budget(len(text) + 20):
                continue
            if self.depth >= MAX_NESTING:
                self.mark_unexamined("its code is nested too deeply")
                break
            nested_context = self.create_nested_context(text, code, is_encoded)
            self.state.analyze_code(language, nested_context)
            stdout = derive_value([stdout, nested_context.output])
        return stdout

    def create_nested_context(
        self, text: str, code: Value, is_encoded: bool = False
    ) -> AnalysisContext:
        """Create the context for `text`, which is one possible value of `code`."""
        source = self._create_nested_source(text, is_encoded)
        return type(self)(
            self.state, source, derive_value([code]), self.depth + 1, self.working_directories
        )

    def record_execution(self, path: Value, language: str = "") -> None:
        """Record that the file at `path` is executed."""
        file_taints = _NO_TAINTS.union(*map(self.get_file_taints, self._get_path_aliases(path)))
        for text in self.resolve_paths(path):
            self.record_effect("run", text, file_taints, detail=language)

    def _get_path_aliases(self, path: Value) -> tuple[str, ...]:
        """Include the unresolved path, so that a `cd` in an untaken branch loses no taint."""
        return (*path.texts, *self.resolve_paths(path)) if self.working_directories else path.texts

    def _create_nested_source(self, text: str, is_encoded: bool) -> SourceText:
        outer = self.source
        line, is_encoded = outer.get_line_number(self.row), is_encoded or outer.is_encoded
        return replace(outer, text=text, first_line=line, is_nested=True, is_encoded=is_encoded)
