"""Parsers for the values in the config file.

A settings class declares a config key as a field of type `Annotated[T, parser]`. A parser takes
the TOML value, and returns the field's value or raises `ConfigError`.
"""

from collections.abc import Callable
from typing import Annotated, Any

from skillauditor.errors import ConfigError
from skillauditor.util.text import parse_address, parse_duration, parse_url

type ValueParser = Callable[[Any], Any]


def parse_string(value: Any) -> str:
    """Return a TOML string without surrounding whitespace."""
    if not isinstance(value, str):
        raise ConfigError("expected a string in quotes")
    return value.strip()


def parse_path(value: Any) -> str:
    """Return a path, which `load_config` then resolves against the config file's directory."""
    return parse_string(value)


def parse_url_value(value: Any) -> str:
    """Return an HTTP or WebSocket URL."""
    return parse_url(parse_string(value))


def parse_address_value(value: Any) -> bytes:
    """Return the 20 bytes of a hexadecimal address."""
    return parse_address(parse_string(value))


def parse_duration_value(value: Any) -> int:
    """Return a duration such as `72h` in seconds."""
    return parse_duration(str(value))


def _parse_boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ConfigError("expected true or false")
    return value


def make_integer_parser(minimum: int, maximum: int) -> ValueParser:
    """Return a parser for an integer from `minimum` to `maximum`, inclusive."""

    def parse_integer(value: Any) -> int:
        if type(value) is not int or not minimum <= value <= maximum:
            raise ConfigError(f"expected an integer from {minimum} to {maximum}, without quotes")
        return value

    return parse_integer


def make_list_parser(parse_item: ValueParser) -> ValueParser:
    """Return a parser that turns a TOML array into a tuple, with `parse_item` for each item."""

    def parse_list(value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list):
            raise ConfigError('expected a list, as in ["..."]')
        return tuple(map(parse_item, value))

    return parse_list


Address = Annotated[bytes, parse_address_value]
Boolean = Annotated[bool, _parse_boolean]
ChainId = Annotated[int, make_integer_parser(1, 2**63 - 1)]
Duration = Annotated[int, parse_duration_value]
OptionalPath = Annotated[str | None, parse_path]
OptionalString = Annotated[str | None, parse_string]
Quota = Annotated[int, make_integer_parser(0, 10**6)]
String = Annotated[str, parse_string]
