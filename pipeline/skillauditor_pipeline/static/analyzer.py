"""Analysis of every file of a skill, with the handlers and limits that the caller passes in.

An audit passes `AUDIT_HANDLERS` and `AUDIT_LIMITS`. Permission inference passes the extended
versions in `inference.registry`.
"""

import logging
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from skillauditor.skill.identity import Skill
from skillauditor_pipeline.static.dataflow.call_site import CallHandler
from skillauditor_pipeline.static.dataflow.context import (
    AnalysisContext,
    AnalysisState,
    CommandDispatcher,
)
from skillauditor_pipeline.static.dataflow.decoding import extract_payloads
from skillauditor_pipeline.static.dataflow.limits import AnalysisLimits
from skillauditor_pipeline.static.dataflow.values import SourceText
from skillauditor_pipeline.static.effects import commands, library_calls
from skillauditor_pipeline.static.languages import fallback, javascript, markdown, notebooks, python
from skillauditor_pipeline.static.languages.ast_interpreter import TaintInterpreter
from skillauditor_pipeline.static.languages.parsing import ParseBudgetError
from skillauditor_pipeline.static.languages.shell import ShellInterpreter
from skillauditor_pipeline.static.rules.binaries import decode_text_file
from skillauditor_pipeline.static.rules.hidden_text import extract_hidden_text

MAX_TEXT_BYTES = 4 * 2**20
MAX_CODE_BYTES = 512 * 2**10
MAX_ENCODING_LAYERS = 4

_DATA_SUFFIXES = (".md", ".mdx", ".json", ".yaml", ".yml", ".toml", ".xml", ".xsd", ".csv", ".html")
_LANGUAGE_NAMES = {"python": "Python", "javascript": "JavaScript", "shell": "shell"}

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class HandlerRegistry:
    """The handlers that determine which effects an analysis records."""

    dispatch_command: CommandDispatcher
    dispatch_call: CallHandler
    context_class: type[AnalysisContext]
    ast_interpreter_class: type[TaintInterpreter]
    shell_interpreter_class: type[ShellInterpreter]
    has_commands: Callable[[str], bool]
    """Decides whether a Markdown block without a language label is analyzed as shell code."""
    file_handlers: tuple[Callable[[AnalysisContext], None], ...] = ()
    """Additional analyses of each text file."""


AUDIT_HANDLERS = HandlerRegistry(
    dispatch_command=commands.dispatch_command,
    dispatch_call=library_calls.dispatch_call,
    context_class=AnalysisContext,
    ast_interpreter_class=TaintInterpreter,
    shell_interpreter_class=ShellInterpreter,
    has_commands=markdown.has_risky_command,
)
AUDIT_LIMITS = AnalysisLimits(
    budget_multiplier=1, max_function_visits=4, max_shell_function_revisits=3, max_program_names=1
)


def analyze_skill(skill: Skill, handlers: HandlerRegistry, limits: AnalysisLimits) -> AnalysisState:
    """Record the effects of all code in `skill`. A file that exceeds a limit is unexamined."""
    size = sum(min(len(content), MAX_TEXT_BYTES) for content in skill.files.values())
    budget = (100_000 + 3 * size) * limits.budget_multiplier
    analyzer = _Analyzer(handlers.dispatch_command, limits, budget, handlers=handlers)
    for path, content in sorted(skill.files.items()):
        analyzer.analyze_file(path, content)
    analyzer.analyze_executed_files()
    analyzer.analyze_payloads()
    logger.debug("recorded %d effects in %d files", len(analyzer.effects), len(skill.files))
    return analyzer


@dataclass(kw_only=True)
class _Analyzer(AnalysisState):
    handlers: HandlerRegistry
    file_languages: dict[str, str | None] = field(default_factory=dict)

    def create_context(self, source: SourceText) -> AnalysisContext:
        return self.handlers.context_class(self, source)

    def analyze_file(self, path: str, content: bytes) -> None:
        text = decode_text_file(content[:MAX_TEXT_BYTES])
        if text is None:
            self.unexamined[path] = "it is not text"
            return
        if len(content) > MAX_TEXT_BYTES:
            self.unexamined[path] = "it is over 4 MiB"
        self.sources.append(source := SourceText(path, text))
        language = self.file_languages[path] = markdown.detect_file_language(path, text)
        if language:
            self.analyze_code(language, self.create_context(source), is_whole_file=True)
        else:
            self.analyze_document(source, may_be_code=not path.lower().endswith(_DATA_SUFFIXES))
        for handler in self.handlers.file_handlers:
            handler(self.create_context(source))
        if not language and "\r" in text and "\n" not in text:
            # A lone CR ends a line in Markdown but not in a shell, so analyze both readings.
            self.analyze_document(SourceText(path, text.replace("\r", "\n")), may_be_code=False)

    def analyze_document(self, source: SourceText, *, may_be_code: bool) -> None:
        """Analyze the code blocks in `source` and, if `may_be_code`, the whole text as code."""
        blocks = None
        if source.file.lower().endswith(".ipynb") and not source.is_nested:
            if (blocks := notebooks.extract_notebook_code(source)) is None:
                self.create_context(source).mark_unexamined("it does not parse as a notebook")
        elif may_be_code and (language := markdown.guess_language(source.text)):
            self.analyze_code(language, self.create_context(source))
        elif may_be_code and (source.is_encoded or "." not in posixpath.basename(source.file)):
            self.analyze_code("shell", self.create_context(replace(source, is_in_prose=True)))
        # The blocks of a document share an interpreter, so that imports apply to later blocks.
        interpreters: dict[str, TaintInterpreter] = {}
        for language, code in (
            markdown.extract_code_blocks(source, self.handlers.has_commands)
            if blocks is None
            else blocks
        ):
            self.analyze_code(language, self.create_context(code), interpreters)

    def analyze_executed_files(self) -> None:
        """Analyze each file that is passed to an interpreter, in that interpreter's language."""
        sources_by_name: dict[str, list[SourceText]] = {}
        for source in self.sources:
            if not source.file.endswith(".json"):
                sources_by_name.setdefault(posixpath.basename(source.file), []).append(source)
        visited = set()
        for effect in self.effects:
            if effect.kind != "run" or not (language := effect.detail):
                continue
            if ((name := posixpath.basename(effect.target)), language) not in visited:
                visited.add((name, language))
                for source in sources_by_name.get(name, ()):
                    if self.file_languages[source.file] != language:
                        self.analyze_code(language, self.create_context(source))

    def analyze_payloads(self) -> None:
        """Decode and analyze encoded payloads, up to `MAX_ENCODING_LAYERS` deep."""
        layer, visited = list(self.sources), set()
        for _ in range(MAX_ENCODING_LAYERS):
            payloads = [
                payload
                for source in layer
                for payload in (*extract_payloads(source), *extract_hidden_text(source))
            ]
            layer = []
            for source in [*payloads, *self.decoded_sources.values()]:
                context, key = self.create_context(source), (source.file, source.text)
                if key not in visited and context.consume_budget(len(source.text)):
                    visited.add(key)
                    layer.append(source)
                    if not source.text.lstrip().startswith(("{", "<")):
                        self.analyze_document(source, may_be_code=True)
            self.sources += layer
        for source in layer:
            self.unexamined.setdefault(source.file, "it has too many layers of encoding")

    def analyze_code(
        self,
        language: str,
        context: AnalysisContext,
        interpreters: dict[str, TaintInterpreter] | None = None,
        *,
        is_whole_file: bool = False,
    ) -> None:
        """Interpret the source of `context`, and scan it line by line if part is skipped."""
        source = context.source
        if len(source.data) > MAX_CODE_BYTES:
            context.mark_unexamined("it has over 512 KiB of code")
            return
        overflow_count = self.depth_guard.overflow_count
        try:
            is_parsed = self.interpret_code(
                language, context, {} if interpreters is None else interpreters
            )
        except (RecursionError, MemoryError, ParseBudgetError) as error:
            logger.debug("failed to parse %r as %s: %r", source.file, language, error)
            context.mark_unexamined("its code is too complex to analyze")
        else:
            if self.depth_guard.overflow_count > overflow_count:
                context.mark_unexamined("its code is nested too deeply")
            elif is_parsed:
                return
        # Examples in documents are often fragments, so only a script's syntax error is reported.
        if is_whole_file:
            context.mark_unexamined(f"not all of it parses as {_LANGUAGE_NAMES[language]}")
        if language != "shell":
            fallback.analyze_lines(context)
        elif not source.is_in_prose and not source.is_nested:
            for _, command in markdown.extract_code_blocks(source):
                if command.is_in_prose:
                    self.analyze_code("shell", self.create_context(command))

    def interpret_code(
        self, language: str, context: AnalysisContext, interpreters: dict[str, TaintInterpreter]
    ) -> bool:
        """Run the interpreter for `language`, and return True if the whole source parsed."""
        if language == "shell":
            return self.handlers.shell_interpreter_class(context).analyze_script()
        if language == "other":
            fallback.analyze_lines(context)
            return True
        module: python.ChunkedModule | None = None
        if language == "javascript":
            tree, is_fully_parsed = javascript.translate_to_python_ast(context)
        else:
            module = python.ChunkedModule(context.source.text)
        # An interpreter that raises is discarded, with the names that earlier blocks bound. Pop
        # it only after the steps above, so that a failure in them does not lose those names.
        interpreter = interpreters.pop(language, None) or self.handlers.ast_interpreter_class(
            context, language, self.handlers.dispatch_call
        )
        interpreter.analyze_module(module or tree.body, context)
        interpreters[language] = interpreter
        return module.is_fully_parsed if module else is_fully_parsed
