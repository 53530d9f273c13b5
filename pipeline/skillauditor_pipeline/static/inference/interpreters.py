"""Subclasses of the context and the interpreters that track paths and arguments more precisely."""

import ast
from collections.abc import Hashable, Iterable
from typing import override

from tree_sitter import Node

from skillauditor_pipeline.static.dataflow.call_site import CallHandler
from skillauditor_pipeline.static.dataflow.context import AnalysisContext
from skillauditor_pipeline.static.dataflow.values import (
    COMMAND_LINE_VALUE,
    UNKNOWN,
    Value,
    flatten_values,
    make_literal,
    make_sequence,
    merge_values,
)
from skillauditor_pipeline.static.effects.commands import analyze_command
from skillauditor_pipeline.static.effects.library_calls import ENVIRONMENT_OBJECT_NAMES
from skillauditor_pipeline.static.inference.argument_parsers import ParsedOptions
from skillauditor_pipeline.static.inference.inline_code import COMMON_PROGRAMS
from skillauditor_pipeline.static.inference.path_access import record_home_paths, record_probes
from skillauditor_pipeline.static.languages.ast_interpreter import TaintInterpreter
from skillauditor_pipeline.static.languages.shell import ShellInterpreter

_DIRECTORY_VARIABLES = {
    "XDG_CONFIG_HOME": "~/.config", "XDG_DATA_HOME": "~/.local/share", "PWD": ".",
    "XDG_STATE_HOME": "~/.local/state", "XDG_CACHE_HOME": "/tmp/.cache", "TMPDIR": "/tmp",
}  # fmt: skip
_ARGUMENT_VARIABLES = frozenset([*"123456789@*", "OPTARG"])


class InferenceContext(AnalysisContext):
    """A context that resolves standard directory variables, and records each `cd` as a probe."""

    @override
    def read_environment_variable(self, name: str) -> Value:
        if name in _DIRECTORY_VARIABLES:
            return make_literal(_DIRECTORY_VARIABLES[name])
        return super().read_environment_variable(name)

    @override
    def change_directory(self, directory: Value) -> None:
        paths = self.resolve_paths(directory)
        for path in paths:
            if "${" not in path and path != ".":
                self.record_effect("probe", path)
        self.set_working_directories(paths)


class InferenceAstInterpreter(TaintInterpreter):
    """An interpreter that also tracks constructors, command-line options and argument lists."""

    evaluated_default_types = (ast.expr,)

    def __init__(self, context: AnalysisContext, language: str, dispatch_call: CallHandler) -> None:
        super().__init__(context, language, dispatch_call)
        self.options = ParsedOptions()
        self.candidate_commands: list[tuple[int, list[Value]]] = []
        """The row and items of each list that resembles a command."""

    @override
    def analyze_module(self, statements: Iterable[ast.stmt], context: AnalysisContext) -> None:
        self.candidate_commands = []
        super().analyze_module(statements, context)
        # A command whose program is unknown may be any of the candidates.
        for row, words in self.candidate_commands if context.has_unresolved_command else ():
            context.row = row
            analyze_command(context, words, None)

    @override
    def execute_class(self, node: ast.ClassDef) -> None:
        self.functions.pop("__init__", None)
        super().execute_class(node)
        if constructor := self.functions.get("__init__"):
            self.functions[node.name] = constructor

    @override
    def bind_target(self, target: ast.expr | None, value: Value) -> None:
        record_home_paths(self.context, value)
        super().bind_target(target, value)

    @override
    def resolve_unbound_attribute(self, owner: Value, name: str) -> Value:
        if owner.name in ("self", "cls") and name in self.scope:  # a class attribute
            return self.scope[name]
        value = self.options.resolve_attribute(owner, name)
        return value or super().resolve_unbound_attribute(owner, name)

    @override
    def evaluate_comparison(self, node: ast.Compare) -> Value:
        left, right, *_ = map(self.evaluate_expression, [node.left, *node.comparators])
        if right.name in ENVIRONMENT_OBJECT_NAMES:
            self.context.row = node.lineno - 1
            for name in left.texts:
                self.context.read_environment_variable(name)
        return UNKNOWN

    @override
    def evaluate_sequence(self, node: ast.List | ast.Tuple | ast.Set) -> Value:
        items: list[Value] = []
        for element in node.elts:
            value = self.evaluate_expression(element)
            items += value.items if value.items and isinstance(element, ast.Starred) else [value]
        if len(items) > 1 and items[0].text in COMMON_PROGRAMS:
            self.candidate_commands.append((node.lineno - 1, items[:64]))
        return make_sequence(items)

    @override
    def resolve_subscript(self, owner: Value, key: Value, node: ast.Subscript) -> Value:
        return owner if owner.name == "argv" else super().resolve_subscript(owner, key, node)

    @override
    def resolve_unknown_key(self, owner: Value) -> Value:
        if owner.fields:
            return merge_values(owner.fields.values())
        return super().resolve_unknown_key(owner)

    @override
    def declare_option(self, names: list[Value], keywords: dict[str, Value]) -> None:
        self.options.declare_option(names, keywords)

    @override
    def mutate_receiver(self, target: ast.Attribute, receiver: Value, values: list[Value]) -> None:
        if target.attr in ("append", "extend", "push") and receiver.items:
            self.bind_target(target.value, make_sequence(flatten_values([receiver, *values])))
        else:
            super().mutate_receiver(target, receiver, values)

    @override
    def get_call_key(self, arguments: list[Value]) -> Hashable:
        return tuple([item.text[:200] for value in arguments for item in (value, *value.items)])


class InferenceShellInterpreter(ShellInterpreter):
    """A shell interpreter that also tracks script arguments, globs and file tests."""

    @override
    def bind_loop_variable(self, node: Node, name: str, values: list[Value]) -> None:
        super().bind_loop_variable(node, name, values)
        self.set_row(node)
        record_probes(self.context, [value for value in values if "*" in value.text])

    @override
    def execute_unary_expression(self, node: Node, stdin: Value | None) -> Value:
        operator = node.child_by_field_name("operator")
        if not operator or operator.type != "test_operator":
            return super().execute_unary_expression(node, stdin)
        words = [make_literal("test"), make_literal(self.get_text(operator))]
        words += map(self.evaluate_word, node.named_children[1:])
        self.set_row(node)
        analyze_command(self.context, words, None)
        return UNKNOWN

    @override
    def set_variable(self, node: Node, name: str, value: Value, is_append: bool) -> None:
        if not is_append and value.text == COMMAND_LINE_VALUE.text and name in self.variables:
            value = merge_values([self.variables[name], value])  # an option and its default
        super().set_variable(node, name, value, is_append)
        self.set_row(node)
        record_home_paths(self.context, value)

    @override
    def read_unset_variable(self, name: str) -> Value:
        if name in _ARGUMENT_VARIABLES:
            return COMMAND_LINE_VALUE
        return super().read_unset_variable(name)

    @override
    def execute_words(self, words: list[Value], stdin: Value | None) -> Value:
        if words[0].text == "shift" and "@" in self.variables:
            self.variables["@"] = make_sequence(self.variables["@"].items[1:])
        return super().execute_words(words, stdin)

    @override
    def get_call_key(self, arguments: list[Value], stdin: Value | None) -> Hashable | None:
        return tuple(argument.text for argument in arguments)
