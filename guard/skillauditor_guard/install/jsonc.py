"""Edits JSON with comments by splicing the text, which preserves all other formatting."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

type JsonPath = Sequence[str | int]

_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = r"//[^\r\n]*|/\*.*?\*/"
_TOKEN = re.compile(rf"{_STRING}|[\[\]{{}}:,]|[^\s\[\]{{}}:,]+")
_WHITESPACE = " \t\r\n"  # any other space is part of a comment


class _Node(NamedTuple):
    item_start: int
    """The offset of the item's key, or of its value if it has no key."""
    start: int
    end: int
    children: dict[str | int, _Node]


def parse_document(text: str) -> Any:
    """Parse `text`. Raise `ValueError` for invalid JSON, or a duplicate key, which is ambiguous."""

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) != len(pairs):
            raise ValueError("a key is repeated")
        return fields

    def reject_constant(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    return json.loads(
        _blank_comments(text), object_pairs_hook=build_object, parse_constant=reject_constant
    )


def has_comments(text: str) -> bool:
    """Return whether `text` contains a comment."""
    return _blank_comments(text) != text


def append_item(text: str, path: JsonPath, value: Any, key: str | None = None) -> str:
    """Append `value` to the array at `path` or, with `key`, to the object at `path`."""
    node = _find_node(text, path)
    last_item = next(reversed(node.children.values()), None)
    outer_indent = _get_indent(text, node.item_start)
    inner_indent = outer_indent + _detect_indent_unit(text)
    item = (f"{json.dumps(key)}: " if key else "") + _serialize_value(text, value, inner_indent)
    item = _detect_newline(text) + inner_indent + item
    # Insert after the last item's trailing comment, so that the comment stays with that item.
    offset = len(text[: node.end - 1].rstrip(_WHITESPACE))
    if last_item:
        return f"{text[: last_item.end]},{text[last_item.end : offset]}{item}{text[offset:]}"
    closing = "" if "\n" in text[offset : node.end] else _detect_newline(text) + outer_indent
    return text[:offset] + item + closing + text[offset:]


def replace_value(text: str, path: JsonPath, value: Any) -> str:
    """Replace the value at `path`."""
    node = _find_node(text, path)
    return (
        text[: node.start]
        + _serialize_value(text, value, _get_indent(text, node.item_start))
        + text[node.end :]
    )


def remove_item(text: str, path: JsonPath) -> str:
    """Remove the item at `path` and its comma. Keep all comments, even those inside the item."""
    parent, uncommented = _find_node(text, path[:-1]), _blank_comments(text)
    node = parent.children[path[-1]]
    before, after = (
        len(uncommented[: node.item_start].rstrip(_WHITESPACE)) - 1,
        len(uncommented) - len(uncommented[node.end :].lstrip(_WHITESPACE)),
    )
    start = len(text[: node.item_start].rstrip(_WHITESPACE))
    comments = [
        match[1]
        for match in _compile_comment_pattern().finditer(text, node.item_start, node.end)
        if match[1]
    ]
    retained = "".join(
        _detect_newline(text) + _get_indent(text, node.item_start) + comment for comment in comments
    )
    if (retained or start - 1 != before) and not text[node.end :].lstrip(" \t,").startswith(
        ("\r", "\n")
    ):
        # Otherwise a line comment would include the following text.
        retained += _detect_newline(text)
    if uncommented[after] == ",":
        return text[:start] + retained + text[node.end : after] + text[after + 1 :]
    if uncommented[before] == ",":
        return text[:before] + text[before + 1 : start] + retained + text[node.end :]
    rest = text[node.end :]
    return (
        text[:start]
        + retained
        + (rest if retained or start - 1 != before else rest.lstrip(_WHITESPACE))
    )


def _compile_comment_pattern() -> re.Pattern[str]:
    return re.compile(rf"{_STRING}|({_COMMENT})", re.DOTALL)


def _blank_comments(text: str) -> str:
    """Replace comments with spaces, which preserves offsets."""
    return _compile_comment_pattern().sub(
        lambda match: re.sub(r"[^\n]", " ", match[0]) if match[1] else match[0], text
    )


def _find_node(text: str, path: JsonPath) -> _Node:
    """Return the node at `path`. `text` must be valid for `parse_document`."""
    tokens = _TOKEN.finditer(_blank_comments(text))

    def parse_node(first: re.Match[str], item_start: int) -> _Node:
        children: dict[str | int, _Node] = {}
        token = first
        while first[0] in ("[", "{") and (token := next(tokens))[0] not in ("]", "}"):
            if token[0] == ",":
                continue
            if first[0] == "[":
                children[len(children)] = parse_node(token, token.start())
            else:
                next(tokens)  # the colon
                children[json.loads(token[0])] = parse_node(next(tokens), token.start())
        return _Node(item_start, first.start(), token.end(), children)

    first_token = next(tokens)
    node = parse_node(first_token, first_token.start())
    for step in path:
        node = node.children[step]
    return node


def _serialize_value(text: str, value: Any, indent: str) -> str:
    serialized = json.dumps(value, indent=_detect_indent_unit(text), ensure_ascii=False)
    return serialized.replace("\n", _detect_newline(text) + indent)


def _get_indent(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _detect_indent_unit(text: str) -> str:
    match = re.search(r'^([ \t]+)"', text, re.MULTILINE)
    return match[1] if match else "  "


def _detect_newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
