"""Translation of JavaScript to a Python syntax tree, preserving only the data flow."""

import ast
import re

from tree_sitter import Node

from skillauditor_pipeline.static.dataflow.call_site import split_words
from skillauditor_pipeline.static.dataflow.context import AnalysisContext
from skillauditor_pipeline.static.dataflow.decoding import decode_backslash_escapes
from skillauditor_pipeline.static.languages import parsing

_FUNCTION_TYPES = split_words(
    "arrow_function function_expression function_declaration method_definition"
)
_STATEMENT_TYPES = ("statement_block", "assignment_expression", "augmented_assignment_expression")
# The JavaScript grammar recovers from most TypeScript syntax, but drops the initializer of a
# variable that has a type annotation.
_TYPE_ANNOTATION = re.compile(rb"(\b(?:const|let|var) \w{1,60})(: [\w<>\[\]|,. ]{1,80})(?==)")
_PROCESS_ARGV = re.compile(r"process\.argv(?:\.slice\([\d, ]*\))?")
_IDENTIFIER_TYPES = ("identifier", "this", "import", "shorthand_property_identifier")


class StatementBlock(ast.expr):
    """Statements in a position where Python allows only an expression, such as a callback."""

    _fields = ("body",)

    def __init__(self, body: list[ast.stmt]) -> None:
        self.body = body


def translate_to_python_ast(context: AnalysisContext) -> tuple[ast.Module, bool]:
    """Return the tree for the source of `context`, and whether the whole source parsed.

    Raises `ParseBudgetError` if parsing takes too much work.
    """
    data = _TYPE_ANNOTATION.sub(lambda match: match[1] + b" " * len(match[2]), context.source.data)
    root = parsing.parse_syntax_tree(parsing.JAVASCRIPT, data)
    return ast.Module(_Translator(context).to_statements(root), []), not root.has_error


class _Translator:
    def __init__(self, context: AnalysisContext) -> None:
        self.source, self.depth_guard = context.source, context.state.depth_guard

    def get_text(self, node: Node | None) -> str:
        data = self.source.data[node.start_byte : node.end_byte] if node else b""
        return data.decode(errors="replace")

    def get_field_text(self, node: Node, field: str) -> str:
        return self.get_text(node.child_by_field_name(field))

    def set_location[Tree: ast.expr | ast.stmt](self, tree: Tree, node: Node) -> Tree:
        tree.lineno = self.source.get_row(node.start_byte) + 1
        tree.end_lineno = self.source.get_row(node.end_byte) + 1
        return tree

    def to_statements(self, node: Node | None) -> list[ast.stmt]:
        if node is None or node.type == "comment":
            return []
        get_field = node.child_by_field_name
        with self.depth_guard as is_too_deep:
            if is_too_deep:
                return []
            match node.type:
                case "function_declaration" | "method_definition":
                    return [self.translate_function(self.get_text(get_field("name")), node)]
                case "variable_declarator":
                    return self.translate_assignment(get_field("name"), get_field("value"))
                case "assignment_expression":
                    return self.translate_assignment(get_field("left"), get_field("right"))
                case "augmented_assignment_expression":
                    method = ast.Attribute(self.to_expression(get_field("left")), "append")
                    call = ast.Call(method, [self.to_expression(get_field("right"))], [])
                    return [ast.Expr(self.set_location(call, node))]
                case "return_statement":
                    return [ast.Return(self.to_expression(next(iter(node.named_children), None)))]
                case "for_in_statement":
                    target, iterable = (
                        self.to_expression(get_field("left")),
                        self.to_expression(get_field("right")),
                    )
                    return [ast.For(target, iterable, self.to_statements(get_field("body")), [])]
                case "import_statement":
                    return self.translate_import(node, self.get_text(get_field("source"))[1:-1])
                case "call_expression" | "new_expression" | "member_expression" | "string":
                    return [ast.Expr(self.to_expression(node))]
            return [
                statement
                for child in node.named_children
                for statement in self.to_statements(child)
            ]

    def translate_import(self, node: Node, module: str) -> list[ast.stmt]:
        def make_require_call() -> ast.expr:
            name = self.set_location(ast.Constant(module), node)
            return self.set_location(ast.Call(ast.Name("require"), [name], []), node)

        if node.type == "identifier":
            return [ast.Assign([ast.Name(self.get_text(node))], make_require_call())]
        if node.type == "import_specifier":
            name = self.get_field_text(node, "name")
            member = self.set_location(ast.Attribute(make_require_call(), name), node)
            return [ast.Assign([ast.Name(self.get_field_text(node, "alias") or name)], member)]
        if node.type == "string":
            return [ast.Expr(make_require_call())]
        with self.depth_guard as is_too_deep:
            children = [] if is_too_deep else node.named_children
            return [item for child in children for item in self.translate_import(child, module)]

    def translate_assignment(self, target: Node | None, value: Node | None) -> list[ast.stmt]:
        if target is None or value is None:
            return []
        if value.type in _FUNCTION_TYPES:
            return [self.translate_function(self.get_text(target), value)]
        if target.type == "array_pattern" and _PROCESS_ARGV.fullmatch(self.get_text(value)):
            return [self.translate_argv_element(child, value) for child in target.named_children]
        if target.type != "object_pattern":
            return [ast.Assign([self.to_expression(target)], self.to_expression(value))]
        statements: list[ast.stmt] = [ast.Assign([ast.Name("{}")], self.to_expression(value))]
        for child in target.named_children:
            key = child.child_by_field_name("key") or child.child_by_field_name("left") or child
            member = self.set_location(ast.Attribute(ast.Name("{}"), self.get_text(key)), child)
            statements.append(
                ast.Assign(
                    [ast.Name(self.get_text(child.child_by_field_name("value") or key))], member
                )
            )
        return statements

    def translate_argv_element(self, element: Node, arguments: Node) -> ast.stmt:
        """Translate one element of `[input, output = "out.css"] = process.argv.slice(2)`."""
        value: ast.expr = self.set_location(ast.Attribute(ast.Name("process"), "argv"), arguments)
        if default := element.child_by_field_name("right"):
            value = ast.BoolOp(ast.Or(), [value, self.to_expression(default)])
        name = self.get_text(element.child_by_field_name("left") or element).lstrip(".")
        return ast.Assign([ast.Name(name)], value)

    def translate_parameters(self, node: Node) -> ast.arguments:
        parameters = node.child_by_field_name("parameters")
        nodes = (
            parameters.named_children if parameters else node.children_by_field_name("parameter")
        )
        elements = [
            element
            for parameter in nodes
            for element in (
                parameter.named_children if parameter.type == "array_pattern" else [parameter]
            )
        ]
        names = [
            self.get_text(parameter.child_by_field_name("left") or parameter)
            for parameter in elements
            if parameter.type != "ERROR"
        ]
        rest = ast.arg(names.pop()[3:]) if names and names[-1].startswith("...") else None
        return ast.arguments([], [ast.arg(name) for name in names], rest, [], [], None, [])

    def translate_body(self, node: Node) -> list[ast.stmt]:
        body = node.child_by_field_name("body")
        if body and body.type not in _STATEMENT_TYPES:
            return [ast.Return(self.to_expression(body))]
        return self.to_statements(body)

    def translate_function(self, name: str, node: Node) -> ast.stmt:
        return self.set_location(
            ast.FunctionDef(name, self.translate_parameters(node), self.translate_body(node), []),
            node,
        )

    def to_expression(self, node: Node | None) -> ast.expr:
        return self.set_location(self.translate_node(node), node) if node else ast.Constant(None)

    def translate_node(self, node: Node) -> ast.expr:
        def translate_field(name: str) -> ast.expr:
            return self.to_expression(node.child_by_field_name(name))

        if node.type in _IDENTIFIER_TYPES:
            return ast.Name(self.get_text(node))
        children = [child for child in node.named_children if child.type != "comment"]
        with self.depth_guard as is_too_deep:
            if is_too_deep:
                return StatementBlock([])
            match node.type:
                case kind if kind in _FUNCTION_TYPES:
                    return ast.Lambda(
                        self.translate_parameters(node),
                        StatementBlock(body=self.translate_body(node)),
                    )
                case "string" | "regex":
                    return ast.Constant(decode_backslash_escapes(self.get_text(node)[1:-1]))
                case "string_fragment" | "escape_sequence" | "property_identifier":
                    return ast.Constant(decode_backslash_escapes(self.get_text(node)))
                case "number":
                    text = self.get_text(node)
                    return ast.Constant(int(text) if text.isdecimal() and len(text) < 4 else None)
                case "template_string":
                    return ast.JoinedStr([self.to_expression(child) for child in children])
                case "spread_element" if children:
                    return ast.Starred(self.to_expression(children[0]))
                case "array" | "array_pattern":
                    return ast.List([self.to_expression(child) for child in children])
                case "object":
                    return self.translate_object(children)
                case "member_expression":
                    return ast.Attribute(
                        translate_field("object"), self.get_field_text(node, "property")
                    )
                case "subscript_expression":
                    return ast.Subscript(translate_field("object"), translate_field("index"))
                case "call_expression" | "new_expression":
                    argument_list = node.child_by_field_name("arguments")
                    arguments = [
                        self.to_expression(child)
                        for child in (argument_list.named_children if argument_list else [])
                        if child.type != "comment"
                    ]
                    callee = "function" if node.type == "call_expression" else "constructor"
                    return ast.Call(translate_field(callee), arguments, [])
                case "binary_expression":
                    operator = self.get_field_text(node, "operator")
                    left, right = translate_field("left"), translate_field("right")
                    if operator in ("||", "??"):
                        return ast.BoolOp(ast.Or(), [left, right])
                    return ast.BinOp(left, ast.Add() if operator == "+" else ast.Sub(), right)
                case "ternary_expression":
                    test, body, orelse = map(
                        translate_field, ("condition", "consequence", "alternative")
                    )
                    return ast.IfExp(test, body, orelse)
            if len(children) == 1:
                return self.translate_node(children[0])
            return StatementBlock(body=self.to_statements(node) if children else [])

    def translate_object(self, entries: list[Node]) -> ast.expr:
        mapping = ast.Dict([], [])
        for entry in entries:
            key = self.get_text(entry.child_by_field_name("key") or entry)[:100].strip("\"'")
            value = entry.child_by_field_name("value") if entry.type == "pair" else entry
            mapping.keys.append(self.set_location(ast.Constant(key), entry))
            mapping.values.append(self.to_expression(value))
        return mapping
