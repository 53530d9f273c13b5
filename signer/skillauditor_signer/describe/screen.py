"""Renders decoded arguments. Only the subset of ERC-7730 that the descriptors use is supported."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from eth_utils.address import to_checksum_address

from skillauditor.util.text import escape_unprintable, to_hex
from skillauditor_signer.describe.signatures import Parameter, parse_signature
from skillauditor_signer.errors import SigningError

_EPOCH = datetime.fromtimestamp(0, UTC)


class Screen(NamedTuple):
    """A title and labeled values for the operator to review."""

    intent: str
    fields: list[tuple[str, str]]


def render_screen(descriptor: Mapping[str, Any], key: str, values: Sequence[Any]) -> Screen:
    """Render `values` in the format `key`. Raise `SigningError` unless it covers each argument."""
    signature, layout = parse_signature(key), descriptor["display"]["formats"][key]
    arguments, covered = (
        set(_list_argument_paths(signature.parameters)),
        set(_list_field_paths(layout["fields"])),
    )
    if missing := ", ".join(sorted(arguments - covered)):
        raise SigningError(f"the descriptor of {signature.name} neither shows nor hides {missing}")
    if unknown := ", ".join(sorted(covered - arguments)):
        raise SigningError(f"the descriptor of {signature.name} names no argument in {unknown}")
    enums = descriptor["metadata"].get("enums", {})
    lines = _render_fields(
        layout["fields"], dict(_index_by_path(signature.parameters, values)), enums
    )
    return Screen(layout["intent"], list(lines))


def _list_argument_paths(parameters: Sequence[Parameter], prefix: str = "") -> Iterator[str]:
    for parameter in parameters:
        path = prefix + parameter.name + (".[]" if parameter.is_array else "")
        if parameter.members:
            yield from _list_argument_paths(parameter.members, f"{path}.")
        else:
            yield path


def _list_field_paths(fields: Sequence[Any], prefix: str = "") -> Iterator[str]:
    for field in fields:
        if "fields" in field:
            yield from _list_field_paths(field["fields"], f"{prefix}{field['path']}.")
        else:
            yield prefix + field["path"]


def _index_by_path(
    parameters: Sequence[Parameter], values: Sequence[Any], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Yield each path with its type and value. A batch yields one such mapping for each item."""
    for parameter, value in zip(parameters, values, strict=True):
        path = prefix + parameter.name
        if parameter.members and parameter.is_array:
            yield f"{path}.[]", [dict(_index_by_path(parameter.members, item)) for item in value]
        elif parameter.members:
            yield from _index_by_path(parameter.members, value, f"{path}.")
        else:
            yield path, (parameter.abi_type, value)


def _render_fields(
    fields: Sequence[Any], values: Mapping[str, Any], enums: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    for field in fields:
        if field.get("visible") == "never":
            continue
        if field["path"] not in values:
            raise SigningError(f"cannot show the descriptor's path {field['path']}")
        argument = values[field["path"]]
        if "fields" in field:
            for item in argument:
                yield from _render_fields(field["fields"], item, enums)
        else:
            abi_type, value = argument
            yield field["label"], _format_field(field, abi_type, value, enums)


def _format_field(
    field: Mapping[str, Any], abi_type: str, value: Any, enums: Mapping[str, Any]
) -> str:
    match field.get("format"), field.get("params"):
        case "raw", None:
            return _format_raw(abi_type, value)
        case "date", {"encoding": "timestamp"}:
            return _format_date(value)
        case "enum", {"$ref": reference}:
            texts: dict[str, str] = enums.get(reference.removeprefix("$.metadata.enums."), {})
            if text := texts.get(str(value)):
                return text
            raise SigningError(f"the descriptor has no text for {field['path']} {value}")
    raise SigningError(f"cannot show {field['path']} in the format {field.get('format')}")


def _format_raw(abi_type: str, value: Any) -> str:
    if abi_type == "address":
        return to_checksum_address(value)
    if abi_type == "bool":
        return "true" if value else "false"
    if abi_type == "string":
        # Never truncated, and with backslashes doubled, so that no two strings look the same.
        text = value.replace("\\", "\\\\")
        return escape_unprintable(text, len(text))
    return to_hex(value) if isinstance(value, bytes) else str(value)


def _format_date(seconds: int) -> str:
    try:
        return f"{_EPOCH + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S}Z"
    except OverflowError:
        return f"after the year 9999 (Unix time {seconds})"
