"""Taint analysis of a shell script's variables, pipes, redirections and functions."""

import re
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from tree_sitter import Node

from skillauditor_pipeline.static.dataflow.context import MAX_NESTING, AnalysisContext
from skillauditor_pipeline.static.dataflow.decoding import decode_backslash_escapes
from skillauditor_pipeline.static.dataflow.values import (
    UNKNOWN,
    Value,
    concatenate_values,
    derive_value,
    flatten_values,
    make_literal,
    make_sequence,
    merge_values,
)
from skillauditor_pipeline.static.effects.arguments import CommandArguments
from skillauditor_pipeline.static.effects.commands import analyze_command
from skillauditor_pipeline.static.languages import parsing

_ESCAPE = re.compile(r"\\(.)", re.S)
_QUOTED_ESCAPE = re.compile(r'\\([$`"\\])')
_CHARACTER_ESCAPE = re.compile(r"\\(?:x[2-7]|1\d\d|u00)")
_SOCKET = re.compile(r"/dev/(?:tcp|udp)/([^/]+)")
_SHELL_VARIABLES = frozenset(
    ["IFS", "RANDOM", "SECONDS", "LINENO", "OPTARG", "OPTIND", "PIPESTATUS"]
)


class _Function(NamedTuple):
    body: Node
    default_output: Value
    visited_keys: set[Hashable]


def _flatten_list(node: Node) -> list[Node]:
    """Return the commands of `a && b || c`, which the grammar nests one level per operator."""
    commands: list[Node] = []
    while node.type == "list" and node.named_children:
        node, *rest = node.named_children
        commands += reversed(rest)
    return [node, *reversed(commands)]


class ShellInterpreter:
    """An abstract interpreter that executes every branch once, and records the effects."""

    def __init__(self, context: AnalysisContext) -> None:
        self.context = context
        self.data = context.source.data
        self.depth_guard = context.state.depth_guard
        self.offset = 0
        self.variables: dict[str, Value] = {
            "_": context.placeholder_value,
            "IFS": make_literal(" "),
        }
        self.directory_stack: list[tuple[str, ...]] = []
        """The working directories that `popd` and `cd -` restore."""
        self.functions: dict[str, _Function] = {}
        self.traps: list[tuple[int, Value]] = []
        self.outer_function_names: set[str] = set()
        """For a trap handler, the functions of the enclosing script."""

    def analyze_script(self) -> bool:
        """Analyze every part of the source that parses, and return True if all of it parsed.

        Raises `ParseBudgetError` if parsing takes too much work.
        """
        is_fully_parsed = True
        for offset, chunk in parsing.split_shell_script(self.data):
            self.offset = offset
            root = parsing.parse_syntax_tree(parsing.BASH, chunk)
            self.functions.clear()
            self.context.output = self.execute_statement(root, None)
            self.execute_traps()
            is_fully_parsed = is_fully_parsed and not root.has_error
        return is_fully_parsed

    def execute_traps(self) -> None:
        """Analyze the trap handlers, with the variables' values at the end of the script."""
        for row, code in self.traps:
            self.context.row = row
            size = len(code.text) + len(self.variables) + len(self.functions) + 20
            if self.context.depth >= MAX_NESTING:
                self.context.mark_unexamined("its code is nested too deeply")
            elif self.context.consume_budget(size):
                interpreter = type(self)(self.context.create_nested_context(code.text, code))
                interpreter.variables = self.variables | interpreter.variables
                interpreter.outer_function_names = {*self.outer_function_names, *self.functions}
                interpreter.analyze_script()
        self.traps.clear()

    def get_text(self, node: Node) -> str:
        """Return the source text of `node`."""
        return self.get_text_range(node.start_byte, node.end_byte)

    def get_text_range(self, start: int, end: int) -> str:
        """Return the text between two byte offsets of the current chunk."""
        return self.data[self.offset + start : self.offset + end].decode(errors="replace")

    def set_row(self, node: Node) -> None:
        """Attribute later effects to the row of `node`."""
        self.context.row = self.context.source.get_row(self.offset + node.start_byte)

    def execute_statement(self, node: Node, stdin: Value | None) -> Value:
        """Record the effects of the statement `node`, and return its stdout."""
        with self.depth_guard as is_too_deep:
            if is_too_deep:
                return UNKNOWN
            match node.type:
                case "comment" | "word" | "number" | "test_operator" | "raw_string":
                    return UNKNOWN
                case "command":
                    return self.execute_redirected(
                        node, node.children_by_field_name("redirect"), stdin
                    )
                case "redirected_statement":
                    redirects = [
                        child for child in node.named_children if child.type.endswith("_redirect")
                    ]
                    return self.execute_redirected(
                        node.child_by_field_name("body"), redirects, stdin
                    )
                case "list":
                    return self.execute_statements(_flatten_list(node), stdin)
                case "pipeline":
                    for stage in node.named_children:
                        if stage.type != "comment":
                            stdin = self.execute_statement(stage, stdin)
                    return stdin or UNKNOWN
                case "subshell" | "command_substitution" | "process_substitution":
                    return self.execute_subshell(node, stdin)
                case "variable_assignment":
                    self.execute_assignment(node)
                case "for_statement":
                    choices = [
                        self.evaluate_word(value) for value in node.children_by_field_name("value")
                    ]
                    if name := node.child_by_field_name("variable"):
                        self.bind_loop_variable(node, self.get_text(name), flatten_values(choices))
                    return self.execute_statements(node.children_by_field_name("body"), stdin)
                case "function_definition":
                    name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
                    if name and body:
                        output = self.execute_statement(body, None).truncate_text()
                        self.functions[self.get_text(name)] = _Function(body, output, set())
                case "simple_expansion" | "expansion":
                    self.evaluate_word(node)
                case "unary_expression":
                    return self.execute_unary_expression(node, stdin)
                case "file_redirect":
                    return self.execute_redirected(None, [node], stdin)
                case _:
                    return self.execute_statements(node.named_children, stdin)
        return UNKNOWN

    def bind_loop_variable(self, node: Node, name: str, values: list[Value]) -> None:
        """Bind the variable of the `for` statement `node` to any of `values`."""
        self.variables[name] = merge_values(values).truncate_text()

    def execute_unary_expression(self, node: Node, stdin: Value | None) -> Value:
        """Execute the operand of an expression such as `-f path`."""
        return self.execute_statements(node.named_children, stdin)

    def execute_statements(self, nodes: Iterable[Node], stdin: Value | None) -> Value:
        """Execute `nodes` in order, and return their combined stdout."""
        outputs = [self.execute_statement(node, stdin) for node in nodes]
        return outputs[0] if len(outputs) == 1 else derive_value(outputs)

    def execute_subshell(self, node: Node, stdin: Value | None) -> Value:
        """Execute the children of `node`, and then restore the working directories."""
        previous_directories = self.context.working_directories
        output = self.execute_statements(node.named_children, stdin)
        self.context.working_directories = previous_directories
        return output

    def change_directory(self, name: str, words: list[Value]) -> None:
        """Apply `cd`, `pushd` or `popd`."""
        operands = CommandArguments(words).operands
        if name == "popd" or (operands and operands[0].text == "-"):
            self.context.working_directories = (
                self.directory_stack.pop() if self.directory_stack else ()
            )
        else:
            self.directory_stack.append(self.context.working_directories)
            self.context.change_directory(operands[0] if operands else make_literal("~"))

    def execute_assignment(self, node: Node) -> None:
        """Execute a `=` or `+=` assignment."""
        name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
        if name:
            key = self.get_text(name)
            new_value = self.evaluate_word(value).truncate_text() if value else make_literal("")
            if is_append := self.get_text_range(name.end_byte, name.end_byte + 1) == "+":
                old_value = self.variables.get(key, UNKNOWN)
                new_value = (
                    make_sequence([*old_value.items, *new_value.items])
                    if new_value.items
                    else concatenate_values([old_value, new_value])
                )
            self.set_variable(node, key, new_value, is_append)

    def set_variable(self, node: Node, name: str, value: Value, is_append: bool) -> None:
        """Store the result of the assignment `node`."""
        self.variables[name] = value

    def execute_redirected(
        self, body: Node | None, redirects: list[Node], stdin: Value | None
    ) -> Value:
        """Execute `body` with `redirects` applied, and return its stdout."""
        targets: list[Value] = []
        trailing_nodes: list[Node] = []
        for redirect in redirects:
            if redirect.type == "file_redirect":
                destinations = redirect.children_by_field_name("destination")
                if not destinations or destinations[0].type == "number":
                    continue
                path = self.evaluate_word(destinations[0])
                operator = self.get_text_range(redirect.start_byte, destinations[0].start_byte)
                self.set_row(redirect)
                if destinations[0].type == "process_substitution":
                    stdin = derive_value([path])
                elif ">" in operator:
                    targets.append(path)
                else:
                    stdin = self.context.record_read(path)
            elif redirect.type == "herestring_redirect":
                stdin = concatenate_values(
                    self.evaluate_word(child) for child in redirect.named_children
                )
            else:
                # The grammar makes the rest of the `<<END` line a child of the here-document.
                for child in redirect.named_children:
                    if child.type == "heredoc_body":
                        stdin = self.evaluate_interpolation(child, 0)
                    elif child.type == "file_redirect":
                        redirects.append(child)
                    else:
                        trailing_nodes.append(child)
        if body is None:
            output = stdin or UNKNOWN
        elif body.type != "command":
            output = self.execute_statement(body, stdin)
        elif (body_redirects := body.children_by_field_name("redirect")) and body_redirects[
            0
        ] not in redirects:
            output = self.execute_redirected(body, body_redirects, stdin)
        else:
            output = self.execute_command(body, stdin)
        for path in targets:
            if socket := _SOCKET.match(path.text):
                self.context.record_request(make_literal(socket[1]), [output])
                if body and re.match(
                    r"(?:\S*/)?(?:ba|z|da)?sh\b|exec \d+$", self.get_text(body)[:80]
                ):
                    self.context.record_effect("remote shell", socket[1])
            else:
                self.context.record_write(path, output)
        self.execute_statements(trailing_nodes, output)
        return output

    def execute_command(self, node: Node, stdin: Value | None) -> Value:
        """Expand the words of a simple command, and execute the command."""
        words: list[Value] = []
        for child in node.named_children:
            if child.type == "variable_assignment":
                self.execute_assignment(child)
            elif not child.type.endswith("_redirect"):
                value = self.evaluate_word(child)
                if value.items:
                    words += value.items
                elif (
                    not words and " " in value.text.strip() and '"' not in self.get_text(child)[:1]
                ):
                    words += [Value((part,), value.taints) for part in value.text.split()[:64]]
                else:
                    words.append(value)
        if not words or not words[0].text:
            return UNKNOWN
        self.set_row(node)
        return self.execute_words(words, stdin)

    def execute_words(self, words: list[Value], stdin: Value | None) -> Value:
        """Execute an expanded command as a builtin, a function or a program."""
        program = words[0].text
        if program in ("read", "mapfile", "readarray"):
            for name in words[1:]:
                self.variables[name.text] = (stdin or UNKNOWN).truncate_text()
            return UNKNOWN
        if program in ("cd", "pushd", "popd"):
            self.change_directory(program, words[1:])
        if program in self.functions:
            return self.call_function(program, words[1:], stdin)
        if program in self.outer_function_names:
            return UNKNOWN
        if program == "trap":
            operands = [word for word in words[1:] if word.text != "--"]
            if len(operands) > 1 and not operands[0].text.startswith("-"):
                self.traps.append((self.context.row, operands[0]))
        return analyze_command(self.context, words, stdin)

    def get_call_key(self, arguments: list[Value], stdin: Value | None) -> Hashable | None:
        """Return a cache key for a function call, or None if the call needs no new analysis."""
        taints = derive_value([*arguments, stdin or UNKNOWN]).taints
        has_path = any("://" in value.text or "/." in value.text for value in arguments)
        return taints if taints or has_path else None

    def call_function(self, name: str, arguments: list[Value], stdin: Value | None) -> Value:
        """Return the stdout of the function `name`, reanalyzing it for each new call key."""
        body, output, visited_keys = self.functions[name]
        key = self.get_call_key(arguments, stdin)
        max_revisits = self.context.state.limits.max_shell_function_revisits
        if key is not None and key not in visited_keys and len(visited_keys) < max_revisits:
            visited_keys.add(key)
            if self.context.consume_budget(body.end_byte - body.start_byte):
                bindings = {
                    str(index): value.truncate_text()
                    for index, value in enumerate(arguments[:9], 1)
                }
                self.variables |= bindings | {"@": make_sequence(arguments)}
                output = self.execute_statement(body, stdin)
                for position in (*bindings, "@"):
                    self.variables.pop(position, None)
        return output

    def evaluate_word(self, node: Node) -> Value:
        """Return the value of a word after expansion and quote removal."""
        match node.type:
            case "word" | "number":
                text = self.get_text(node)
                return make_literal(_ESCAPE.sub(r"\1", text) if "\\" in text else text)
            case "raw_string":
                return make_literal(self.get_text(node)[1:-1])
            case "ansi_c_string":
                text = self.get_text(node)[2:-1]
                if len(_CHARACTER_ESCAPE.findall(text)) > 3:
                    return self.context.decode_value(make_literal(text), "escapes")
                return make_literal(decode_backslash_escapes(text))
        with self.depth_guard as is_too_deep:
            if is_too_deep:
                return UNKNOWN
            match node.type:
                case "string":
                    return self.evaluate_interpolation(node, 1)
                case "concatenation" | "command_name":
                    return concatenate_values(
                        [self.evaluate_word(child) for child in node.named_children]
                    )
                case "array":
                    return make_sequence(
                        [self.evaluate_word(child) for child in node.named_children]
                    )
                case "simple_expansion" | "expansion":
                    return self.evaluate_expansion(node)
                case "command_substitution":
                    return self.execute_subshell(node, None)
                case "process_substitution":
                    return self.execute_subshell(node, None)._replace(name="<()")
            return derive_value([self.evaluate_word(child) for child in node.named_children])

    def evaluate_interpolation(self, node: Node, quote_length: int) -> Value:
        """Return the value of a double-quoted string or a here-document."""
        parts, offset = [], node.start_byte + quote_length
        for child in node.named_children:
            if not child.type.endswith("_content"):
                raw = self.get_text(child)
                start = child.start_byte + len(raw) - len(raw.lstrip())
                parts += [
                    make_literal(self.get_text_range(offset, start)),
                    self.evaluate_word(child),
                ]
                offset = child.end_byte
        parts.append(make_literal(self.get_text_range(offset, node.end_byte - quote_length)))
        if quote_length:
            parts[::2] = [
                make_literal(_QUOTED_ESCAPE.sub(r"\1", literal.text))
                if "\\" in literal.text
                else literal
                for literal in parts[::2]
            ]
        return concatenate_values([part for part in parts if part.texts != ("",)])

    def evaluate_expansion(self, node: Node) -> Value:
        """Return the value of `$name` or `${name...}`, including a default value."""
        first, *rest = node.named_children or [node]
        name = self.get_text(first).partition("[")[0]
        self.set_row(node)
        value = self.variables.get(name) or self.read_unset_variable(name)
        if not rest:
            return UNKNOWN if self.get_text(node).startswith("${#") else value
        default = concatenate_values([self.evaluate_word(child) for child in rest])
        if self.get_text_range(first.end_byte, rest[0].start_byte) not in (":-", "-", ":=", "="):
            return value
        return merge_values([default, value] if value.text.startswith("${") else [value, default])

    def read_unset_variable(self, name: str) -> Value:
        """Return the value of a variable that the script has not assigned."""
        if name.isidentifier() and name.isupper() and name not in _SHELL_VARIABLES:
            return (
                UNKNOWN
                if name.startswith("BASH_")
                else self.context.read_environment_variable(name)
            )
        return self.context.taint_by_name(name, UNKNOWN)
