"""Parses a descriptor's format keys: signatures with names, such as `f((uint8 a)[] items)`."""

import re
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple


class Parameter(NamedTuple):
    """A named parameter or struct member."""

    name: str
    base_type: str  # an elementary ABI type, or "tuple"
    members: tuple[Parameter, ...] = ()
    is_array: bool = False

    @property
    def abi_type(self) -> str:
        """The canonical ABI type, such as `(uint8)[]`."""
        element = _format_types(self.members) if self.base_type == "tuple" else self.base_type
        return f"{element}[]" if self.is_array else element


class Signature(NamedTuple):
    """A function or an EIP-712 struct, with its named parameters."""

    name: str
    parameters: tuple[Parameter, ...]

    @property
    def canonical_text(self) -> str:
        """The text that a selector hashes."""
        return self.name + _format_types(self.parameters)


def parse_signature(key: str) -> Signature:
    """Parse a format key of a shipped descriptor."""
    tokens = deque(re.findall(r"\w+|\[\]|[^\s,]", key))
    return Signature(tokens.popleft(), _parse_parameters(tokens))


def _parse_parameters(tokens: deque[str]) -> tuple[Parameter, ...]:
    tokens.popleft()  # (
    parameters = []
    while tokens[0] != ")":
        members = _parse_parameters(tokens) if tokens[0] == "(" else ()
        base = "tuple" if members else tokens.popleft()
        if is_array := tokens[0] == "[]":
            tokens.popleft()
        parameters.append(Parameter(tokens.popleft(), base, members, is_array))
    tokens.popleft()
    return tuple(parameters)


def _format_types(parameters: Iterable[Parameter]) -> str:
    return f"({','.join(parameter.abi_type for parameter in parameters)})"
