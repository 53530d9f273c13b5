"""Taint analysis of a Python syntax tree. JavaScript is first translated to such a tree."""

import ast
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from skillauditor_pipeline.static.dataflow import indicators
from skillauditor_pipeline.static.dataflow.call_site import CallHandler, CallSite, split_words
from skillauditor_pipeline.static.dataflow.context import AnalysisContext
from skillauditor_pipeline.static.dataflow.values import (
    UNKNOWN,
    UNKNOWN_TEXT,
    Taint,
    Value,
    collect_taints,
    concatenate_values,
    derive_value,
    flatten_values,
    make_literal,
    make_sequence,
    merge_values,
)
from skillauditor_pipeline.static.effects.library_calls import (
    ENVIRONMENT_OBJECT_NAMES,
    has_call_handler,
)
from skillauditor_pipeline.static.effects.text_calls import substitute_template
from skillauditor_pipeline.static.languages.javascript import StatementBlock
from skillauditor_pipeline.static.languages.symbol_table import (
    ENVIRONMENT_TAINTS,
    Scope,
    SymbolTable,
)

MAX_CALL_DEPTH = 6

_MUTATING_METHODS = split_words(
    "append extend update add push insert setdefault set attach set_content"
)


@dataclass
class _Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef
    scope: Scope
    results: dict[Hashable, Value] = field(default_factory=dict)


class TaintInterpreter(SymbolTable):
    """An abstract interpreter that executes every branch once, and records the effects.

    Code that is nested deeper than `MAX_RECURSION_DEPTH` is skipped.
    """

    evaluated_default_types: tuple[type[ast.expr], ...] = (ast.Constant, ast.Name)
    """The node types of the parameter defaults that are evaluated on each call."""

    def __init__(self, context: AnalysisContext, language: str, dispatch_call: CallHandler) -> None:
        super().__init__(context)
        self.language = language
        self.dispatch_call = dispatch_call
        self.functions: dict[str, _Function] = {}
        self.pending_functions: list[_Function] = []
        self.return_values: list[Value] = []
        self.star_import_prefixes: list[str] = []
        self.call_depth = 0
        self.is_iterating_environment = False

    def analyze_module(self, statements: Iterable[ast.stmt], context: AnalysisContext) -> None:
        """Execute `statements`, and then each function that they define but do not call.

        Variables persist from the previous module. Functions do not, because their line numbers
        refer to another source text.
        """
        self.context, self.functions = context, {}
        self.execute_block(statements)
        # Another file may call a function that this module does not call.
        while self.pending_functions:
            if not (function := self.pending_functions.pop()).results:
                self.call_function(function, [], {})

    def execute_block(self, statements: Iterable[ast.AST]) -> None:
        """Execute `statements` in order."""
        with self.depth_guard as is_too_deep:
            for statement in () if is_too_deep else statements:
                self.execute_statement(statement)

    def execute_statement(self, node: ast.AST) -> None:
        """Execute `node`. For a node type without a case, execute the children."""
        match node:
            case ast.expr():
                self.evaluate_expression(node)
            case ast.Assign():
                value = self.evaluate_expression(node.value)
                for target in node.targets:
                    self.bind_target(target, value)
            case ast.If():
                self.execute_block([node.test, *node.body, *node.orelse])
            case ast.Expr():
                # A string on its own is a docstring.
                if not isinstance(node.value, ast.Constant):
                    self.evaluate_expression(node.value)
            case ast.Return():
                self.return_values.append(self.evaluate_expression(node.value))
            case ast.AnnAssign():
                self.bind_target(node.target, self.evaluate_expression(node.value))
            case ast.AugAssign():
                self.bind_target(
                    node.target, self.evaluate_binary_operation(node.target, node.op, node.value)
                )
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.execute_block([*node.decorator_list, *node.args.defaults])
                self.functions[node.name] = _Function(node, self.scope)
                self.pending_functions.append(self.functions[node.name])
            case ast.For() | ast.AsyncFor():
                was_iterating = self.is_iterating_environment
                self.bind_loop_target(node.target, node.iter)
                self.execute_block([*node.body, *node.orelse])
                self.is_iterating_environment = was_iterating
            case ast.ClassDef():
                self.execute_class(node)
            case ast.withitem():
                self.bind_target(node.optional_vars, self.evaluate_expression(node.context_expr))
            case ast.Import():
                for alias in node.names:
                    if alias.asname:
                        self.scope[alias.asname] = self.resolve_dotted_name(alias.name)
            case ast.ImportFrom():
                for alias in node.names:
                    if alias.name == "*":
                        self.star_import_prefixes = [
                            *self.star_import_prefixes[-7:],
                            f"{node.module}.",
                        ]
                    self.scope[alias.asname or alias.name] = self.resolve_dotted_name(
                        f"{node.module}.{alias.name}"
                    )
            case _:
                self.execute_block(ast.iter_child_nodes(node))

    def execute_class(self, node: ast.ClassDef) -> None:
        """Execute a class definition in the enclosing scope."""
        self.execute_block(ast.iter_child_nodes(node))

    def bind_loop_target(self, target: ast.expr, iterable: ast.expr) -> None:
        """Bind `target` to any item of `iterable`, and detect iteration over the environment."""
        values = self.evaluate_expression(iterable)
        if self.is_iterating_environment and values.items:
            self.context.row = iterable.lineno - 1
            self.context.record_effect(
                "variable", "*", detail=concatenate_values(values.items, " ").text
            )
        self.is_iterating_environment |= (
            values.name.startswith(("os.environ", "process.env", "Object."))
            and values.taints >= ENVIRONMENT_TAINTS
        )
        self.bind_target(
            target,
            merge_values(values.items) if values.items else Value(values.texts, values.taints),
        )

    def evaluate_expression(self, node: ast.expr | None) -> Value:
        """Record the effects of `node`, and return its abstract value."""
        if isinstance(node, ast.Name):
            for names in self.scope.maps:
                if node.id in names:
                    return names[node.id]
            return self.context.taint_by_name(node.id, Value(name=node.id[:100]))
        if isinstance(node, ast.Constant):
            return self.evaluate_constant(node)
        with self.depth_guard as is_too_deep:
            if is_too_deep or node is None:
                return UNKNOWN
            match node:
                case ast.Call():
                    return self.evaluate_call(node)
                case ast.Attribute():
                    return self.resolve_attribute(
                        self.evaluate_expression(node.value), node.attr, node
                    )
                case ast.JoinedStr():
                    return concatenate_values(map(self.evaluate_expression, node.values))
                case ast.FormattedValue() | ast.Await() | ast.Starred():
                    return self.evaluate_expression(node.value)
                case ast.Subscript():
                    owner = self.evaluate_expression(node.value)
                    key = self.evaluate_expression(node.slice)
                    self.context.row = node.lineno - 1
                    return self.resolve_subscript(owner, key, node)
                case ast.BinOp():
                    return self.evaluate_binary_operation(node.left, node.op, node.right)
                case ast.List() | ast.Tuple() | ast.Set():
                    return self.evaluate_sequence(node)
                case ast.Dict():
                    pairs = [
                        (
                            self.evaluate_expression(key).text,
                            self.evaluate_expression(value).truncate_text(),
                        )
                        for key, value in zip(node.keys, node.values, strict=True)
                    ]
                    return Value(
                        taints=collect_taints([value for _, value in pairs]),
                        fields=dict(pairs[:64]),
                    )
                case ast.BoolOp():
                    return merge_values(map(self.evaluate_expression, node.values))
                case ast.IfExp():
                    self.evaluate_expression(node.test)
                    return merge_values(map(self.evaluate_expression, (node.body, node.orelse)))
                case ast.Compare():
                    return self.evaluate_comparison(node)
                case ast.NamedExpr():
                    self.bind_target(node.target, value := self.evaluate_expression(node.value))
                    return value
                case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                    was_iterating = self.is_iterating_environment
                    for generator in node.generators:
                        self.bind_loop_target(generator.target, generator.iter)
                        self.execute_block(generator.ifs)
                    parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
                    value = merge_values([self.evaluate_expression(part) for part in parts])
                    self.is_iterating_environment = was_iterating
                    return Value(value.texts, value.taints)
                case ast.Yield():
                    self.return_values.append(self.evaluate_expression(node.value))
                    return UNKNOWN
                case StatementBlock():
                    return_count = len(self.return_values)
                    self.execute_block(node.body)
                    return derive_value(self.return_values[return_count:])
            children = [
                child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)
            ]
            return derive_value([self.evaluate_expression(child) for child in children])

    def evaluate_sequence(self, node: ast.List | ast.Tuple | ast.Set) -> Value:
        """Evaluate a list, tuple or set literal."""
        return make_sequence([self.evaluate_expression(element) for element in node.elts])

    def evaluate_comparison(self, node: ast.Compare) -> Value:
        """Evaluate the operands for their effects. The result has no taints."""
        for operand in (node.left, *node.comparators):
            self.evaluate_expression(operand)
        return UNKNOWN

    def evaluate_constant(self, node: ast.Constant) -> Value:
        """Evaluate a literal, and record credential paths and environment filters."""
        text = node.value.decode(errors="replace") if isinstance(node.value, bytes) else node.value
        if not isinstance(text, str):
            return make_literal(str(text)) if type(text) is int and 0 <= text < 256 else UNKNOWN
        if self.is_iterating_environment and indicators.SECRET_WORDS.search(text[:200]):
            self.context.row = node.lineno - 1
            self.context.record_effect("variable", "*", detail=text)
        elif "/" in text and len(text) < 200:
            self.context.row = node.lineno - 1
            self.context.record_credential_literal(text)
        if UNKNOWN_TEXT in text and self.context.placeholder_value.taints:
            return Value((text,), self.context.placeholder_value.taints)
        return Value((text,))

    def resolve_subscript(self, owner: Value, key: Value, node: ast.Subscript) -> Value:
        """Return the value of `owner[key]`."""
        if isinstance(node.slice, ast.Slice):
            is_reversed = isinstance(node.slice.step, ast.UnaryOp) and not owner.items
            return (
                self.context.decode_value(owner, "reversal")
                if is_reversed
                else derive_value([owner])
            )
        if owner.name in ENVIRONMENT_OBJECT_NAMES:
            return merge_values(
                [self.context.read_environment_variable(name) for name in key.texts]
            ).add_taints(key.taints)
        if key.text.isidentifier():
            return self.resolve_attribute(owner, key.text, node)
        return self.resolve_unknown_key(owner)

    def resolve_unknown_key(self, owner: Value) -> Value:
        """Return a value that represents any element of `owner`."""
        return merge_values(owner.items) if owner.items else derive_value([owner])

    def evaluate_binary_operation(
        self, left: ast.expr, operator: ast.operator, right: ast.expr
    ) -> Value:
        """Evaluate concatenation, path joining, `%` formatting and XOR decoding."""
        first, second = self.evaluate_expression(left), self.evaluate_expression(right)
        if isinstance(operator, ast.Add):
            if first.items or second.items:
                return make_sequence(flatten_values([first, second])).add_taints(
                    collect_taints([first, second])
                )
            return concatenate_values([first, second])
        if isinstance(operator, ast.Div):
            return concatenate_values([first, second], "/")
        if isinstance(operator, ast.Mod):
            return substitute_template(first, flatten_values([second]))
        if isinstance(operator, ast.BitXor):
            return derive_value([first, second]).add_taints([Taint("decoded", "XOR")])
        return derive_value([first, second])

    def evaluate_call(self, node: ast.Call) -> Value:
        """Evaluate a call to a local function or a library, and then its callbacks."""
        target, receiver = node.func, UNKNOWN
        if isinstance(target, ast.Attribute):
            receiver = self.evaluate_expression(target.value)
            local_name = target.attr
            name = self.resolve_dotted_name(f"{receiver.name}.{local_name}").name
        else:
            name = local_name = self.evaluate_expression(target).name
        arguments = [
            UNKNOWN if isinstance(argument, ast.Lambda) else self.evaluate_expression(argument)
            for argument in node.args
        ]
        keywords = {
            keyword.arg or "": self.evaluate_expression(keyword.value) for keyword in node.keywords
        }
        self.context.row = node.lineno - 1
        if name == "getattr" and len(arguments) > 1:
            return self.resolve_attribute(arguments[0], arguments[1].text, node)
        if local_name == "add_argument":
            self.declare_option(arguments, keywords)
        if name == "map" and len(arguments) > 1 and arguments[0].name == "chr":
            name, arguments = "chr", arguments[1:]
        if local_name in self.functions and (
            "." not in name or receiver.name in ("self", "this") or receiver.name.endswith("()")
        ):
            result = self.call_function(function := self.functions[local_name], arguments, keywords)
            if function.node.name != local_name:  # a class
                return Value(name=f"{local_name}()")
            if "." not in name or receiver.name in ("self", "this"):
                return result
        if isinstance(target, ast.Name) and target.id not in self.scope:
            qualified_names = [prefix + name for prefix in self.star_import_prefixes]
            name = next(filter(has_call_handler, qualified_names), name)
        call = CallSite(self.context, self.language, name, receiver, arguments, keywords)
        result = self.dispatch_call(call) or UNKNOWN
        if isinstance(target, ast.Attribute):
            if local_name in _MUTATING_METHODS:
                self.mutate_receiver(target, receiver, [*arguments, *keywords.values()])
            elif name == "socket.socket().connect":
                self.bind_target(target.value, receiver._replace(texts=result.texts))
        for argument in node.args:
            if isinstance(argument, ast.Lambda):
                callback_result = self.evaluate_callback(
                    argument, derive_value([receiver, result]), receiver
                )
                # Preserve a request object, because its body is written after this call.
                result = result if result.name == "request" else callback_result
        return result

    def declare_option(self, names: list[Value], keywords: dict[str, Value]) -> None:
        """Handle an `add_argument` call. An audit does not track command-line options."""

    def mutate_receiver(self, target: ast.Attribute, receiver: Value, values: list[Value]) -> None:
        """Apply a method such as `append`, which stores `values` in `receiver`."""
        self.taint_container(target.value, derive_value(values))

    def evaluate_callback(self, node: ast.Lambda, input_value: Value, receiver: Value) -> Value:
        """Evaluate a callback, assuming that it receives the call's data as with `map`."""
        was_iterating = self.is_iterating_environment
        self.is_iterating_environment |= (
            receiver.name.startswith("Object.") and receiver.taints >= ENVIRONMENT_TAINTS
        )
        for parameter in node.args.args:
            self.scope[parameter.arg] = (
                merge_values(receiver.items) if receiver.items else input_value
            )
        result = derive_value([input_value, self.evaluate_expression(node.body)])
        self.is_iterating_environment = was_iterating
        return result

    def get_call_key(self, arguments: list[Value]) -> Hashable:
        """Return a cache key that differs for calls with different taints, URLs or dotfiles."""
        return frozenset(
            [taint for value in arguments for taint in value.taints if taint.kind != "file"]
            + [
                Taint("file", value.text)
                for value in arguments
                if "://" in value.text or "/." in value.text or "/." in value.texts[-1]
            ]
        )

    def call_function(
        self, function: _Function, arguments: list[Value], keywords: dict[str, Value]
    ) -> Value:
        """Analyze `function` once for each distinct call key, up to `max_function_visits`."""
        all_arguments = [*arguments, *keywords.values()]
        key, results = self.get_call_key(all_arguments), function.results
        max_visits = self.context.state.limits.max_function_visits
        if key in results:
            return results[key]
        if self.call_depth >= MAX_CALL_DEPTH or len(results) >= max_visits:
            return derive_value([*all_arguments, *results.values()])
        node = function.node
        if results and not self.context.consume_budget(
            20 * ((node.end_lineno or node.lineno) - node.lineno + 1)
        ):
            return derive_value(all_arguments)
        results[key] = UNKNOWN
        parameters = (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)
        names = [parameter.arg for parameter in parameters if parameter.arg not in ("self", "cls")]
        bindings = {name: self.context.taint_by_name(name, UNKNOWN) for name in names}
        for parameter, default in zip(
            reversed(node.args.args), reversed(node.args.defaults), strict=False
        ):
            if isinstance(default, self.evaluated_default_types):
                bindings[parameter.arg] = self.evaluate_expression(default).truncate_text()
        for name, value in [*zip(names, arguments, strict=False), *keywords.items()]:
            bindings[name] = value.truncate_text()
        if node.args.vararg:
            bindings[node.args.vararg.arg] = make_sequence(arguments[len(names) :])
        caller_state = self.scope, self.return_values, self.context.row
        self.scope, self.return_values = function.scope.new_child(bindings), []
        self.call_depth += 1
        self.execute_block(node.body)
        self.call_depth -= 1
        results[key] = merge_values(self.return_values).truncate_text()
        self.scope, self.return_values, self.context.row = caller_state
        return results[key]
