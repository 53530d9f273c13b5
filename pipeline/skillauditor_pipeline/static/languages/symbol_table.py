"""The variable bindings of a Python or JavaScript program."""

import ast
import re
from collections import ChainMap

from skillauditor_pipeline.static.dataflow.context import AnalysisContext
from skillauditor_pipeline.static.dataflow.values import UNKNOWN_TEXT, Taint, Value
from skillauditor_pipeline.static.effects.library_calls import ENVIRONMENT_OBJECT_NAMES

_IGNORED_PREFIX = re.compile(r"(?:builtins|__builtins__|globalThis|global|window|(fs)\.promises)\.")
ENVIRONMENT_TAINTS = frozenset([Taint("environment")])
Scope = ChainMap[str, Value]


class SymbolTable:
    """The abstract values of variables and instance attributes."""

    def __init__(self, context: AnalysisContext) -> None:
        self.context = context
        self.scope: Scope = ChainMap({})
        self.instance_attributes: dict[str, Value] = {}
        self.depth_guard = context.state.depth_guard

    def bind_target(self, target: ast.expr | None, value: Value) -> None:
        """Assign `value` to `target`, unpacking tuples and lists."""
        match target:
            case ast.Name():
                value = value.truncate_text()
                if value.text == UNKNOWN_TEXT and not value.items:
                    value = self.context.taint_by_name(target.id, value)
                self.scope[target.id] = value
            case ast.Attribute(value=ast.Name(id="self" | "this")):
                self.instance_attributes[target.attr] = value.truncate_text()
            case ast.Tuple() | ast.List():
                has_same_length = len(value.items) == len(target.elts)
                with self.depth_guard as is_too_deep:
                    for index, element in enumerate([] if is_too_deep else target.elts):
                        self.bind_target(
                            element,
                            value.items[index]
                            if has_same_length
                            else Value(value.texts, value.taints),
                        )
            case ast.Subscript() | ast.Attribute():
                self.taint_container(target.value, value)

    def taint_container(self, container: ast.expr, value: Value) -> None:
        """Add the taints of `value` to the variable or attribute that holds `container`."""
        if not value.taints:
            return
        while isinstance(container, ast.Subscript | ast.Attribute):
            attributes = self.instance_attributes
            if isinstance(container, ast.Attribute) and container.attr in attributes:
                attributes[container.attr] = attributes[container.attr].add_taints(value.taints)
                return
            container = container.value
        if isinstance(container, ast.Name):
            name = container.id
            if bindings := next((names for names in self.scope.maps if name in names), None):
                bindings[name] = bindings[name].add_taints(value.taints)._replace(fields=None)

    def resolve_dotted_name(self, name: str, taints: frozenset[Taint] = frozenset()) -> Value:
        """Return the value of a dotted name, without prefixes such as `builtins.`."""
        if prefix := _IGNORED_PREFIX.match(name := name[:150]):
            name = ("fs." if prefix[1] else "") + name[prefix.end() :]
        return Value(
            taints=ENVIRONMENT_TAINTS if name in ENVIRONMENT_OBJECT_NAMES else taints, name=name
        )

    def resolve_attribute(self, owner: Value, name: str, node: ast.expr) -> Value:
        """Return the value of `owner.name`, and record a read of `process.env`."""
        if owner.fields and name in owner.fields:
            return owner.fields[name]
        if owner.name in ("self", "this") and name in self.instance_attributes:
            return self.instance_attributes[name]
        if owner.name == "process.env":
            self.context.row = node.lineno - 1
            return self.context.read_environment_variable(name)
        return self.resolve_unbound_attribute(owner, name)

    def resolve_unbound_attribute(self, owner: Value, name: str) -> Value:
        """Return the value of an attribute for which no assignment was seen."""
        return self.resolve_dotted_name(f"{owner.name}.{name}", owner.taints)
