"""Undo `gh skill`, which serializes each SKILL.md's frontmatter again and adds its own keys.

A model reads the file as text, so equal values are not enough: the new text must also contain no
words outside the values.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import yaml

from skillauditor.skill import frontmatter
from skillauditor.skill.frontmatter import InvalidYamlError

_REQUIRED_KEYS = {"github-repo", "github-ref", "github-tree-sha", "github-path"}
# cli/cli, internal/skills/frontmatter: the keys that gh writes or deletes.
_GH_KEYS = {
    *_REQUIRED_KEYS,
    *("github-repo-id", "github-pinned", "github-owner", "github-sha", "local-path"),
}
_REF = (
    r"[0-9a-f]{7,64}|(refs/heads/)?(main|master|trunk)"
    r"|(refs/tags/)?v?\d{1,8}(\.\d{1,8}){0,3}(-(alpha|beta|rc)(\.?\d{1,4})?)?"
)
# Values that cannot carry words. Any other value must equal the report's source.
_WORDLESS_VALUES = {
    "github-repo-id": r"\d{1,19}",
    "github-tree-sha": r"([0-9a-f]{40}|[0-9a-f]{64})?",
    "github-ref": _REF,
    "github-pinned": _REF,
}
_REPOSITORY_URL = re.compile(r"(?:https|ssh)://(?:git@)?([^/:]+)(?::\d+)?/(.+?)(?:\.git)?/?")
_ESCAPED_ASCII = re.compile(rb"\\(x|u00|U000000)[2-7]")
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,30})(\.\d{0,30})?([eE][-+]?\d{1,3})?", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d{1,6})?Z)?", re.ASCII)
_KEYWORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), "true"),
    **dict.fromkeys(("false", "False", "FALSE"), "false"),
}


def undo_rewrite(
    content: bytes, audited_header: bytes, sources: Sequence[Mapping[str, str]]
) -> tuple[list[bytes], list[str]]:
    """Return what `content` may have been before `gh skill` rewrote it, and the rejected keys.

    A key is rejected if its value could carry words and does not equal the report's source. The
    first list is empty unless `content` differs from `audited_header` only by gh's own keys.
    """
    current = frontmatter.find_frontmatter(content)
    # Some hosts ignore frontmatter that does not start at offset 0, and gh writes it there.
    if current is None or not content.startswith((b"---\n", b"---\r\n")):
        return [], []
    body = content[current.body_offset :]
    audited = frontmatter.find_frontmatter(audited_header + body)
    # The header comes from a report, so it must not be able to supply part of the body.
    if (audited.body_offset if audited else 0) != len(audited_header):
        return [], []
    try:
        fields, gh_keys = _split_gh_keys(frontmatter.compose_yaml(current.yaml))
        audited_fields, audited_keys = _split_gh_keys(
            frontmatter.compose_yaml(audited.yaml if audited else b"")
        )
        new_keys = {
            key: node
            for key, node in gh_keys.items()
            if key not in audited_keys or _parse_value(node) != _parse_value(audited_keys[key])
        }
    except InvalidYamlError:
        return [], []
    if not gh_keys or fields != audited_fields or not _has_only_values(current.yaml):
        return [], []
    rejected_keys = min(
        (
            sorted(key for key, node in new_keys.items() if not _is_accepted(key, node, source))
            for source in (*sources, {})
        ),
        key=len,
    )
    originals = [audited_header + body, audited_header + body.removesuffix(b"\n")]
    return originals, rejected_keys or sorted(_REQUIRED_KEYS - gh_keys.keys())


def _is_accepted(key: str, node: yaml.Node, source: Mapping[str, str]) -> bool:
    if not isinstance(node, yaml.ScalarNode):
        return False
    value: str = node.value
    if key in _WORDLESS_VALUES and re.fullmatch(_WORDLESS_VALUES[key], value, re.ASCII):
        return True
    match key:
        case "github-repo" if url := _REPOSITORY_URL.fullmatch(source.get("url", "")):
            return value.isascii() and value.lower() == f"https://{url[1]}/{url[2]}".lower()
        case "github-path":
            return (value or ".") == source.get("path")
        case "github-ref" | "github-pinned" if ref := source.get("ref"):
            name = re.sub(r"^refs/(heads|tags)/", "", ref)
            return value in (name, f"refs/heads/{name}", f"refs/tags/{name}")
        case _:
            return False


def _has_only_values(source: bytes) -> bool:
    """Return whether `source` has no comment, tag, anchor, directive or escaped ASCII letter."""
    hash_sign_count = 0
    for event in yaml.parse(source, yaml.CSafeLoader):
        if any(getattr(event, attribute, None) for attribute in ("tag", "anchor", "explicit")):
            return False
        hash_sign_count += getattr(event, "value", "").count("#")
    return hash_sign_count == source.count(b"#") and not _ESCAPED_ASCII.search(source)


def _split_gh_keys(root: yaml.Node | None) -> tuple[dict[str, Any], dict[str, yaml.Node]]:
    """Split the frontmatter into the skill's values and the keys that gh writes."""
    fields = _parse_mapping(root) if root else {}
    section = fields.pop("metadata", None)
    metadata = (
        _parse_mapping(section) if section and _parse_value(section) != ("keyword", None) else {}
    )
    gh_keys = {key: metadata.pop(key) for key in _GH_KEYS if key in metadata}
    values = {key: _parse_value(node) for key, node in fields.items()}
    return {
        **values,
        "metadata": {key: _parse_value(node) for key, node in metadata.items()},
    }, gh_keys


def _parse_mapping(node: yaml.Node) -> dict[str, yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        raise InvalidYamlError("not a mapping")
    entries = {key.value: value for key, value in node.value if isinstance(key, yaml.ScalarNode)}
    if len(entries) != len(node.value) or "<<" in entries:
        raise InvalidYamlError("a key is repeated, merged or not text")
    return entries


def _parse_value(node: yaml.Node) -> object:
    """Parse `node` as gh does: `1.0` is `1`, `yes` is text, and `"true"` is not true."""
    if isinstance(node, yaml.MappingNode):
        return {key: _parse_value(value) for key, value in _parse_mapping(node).items()}
    if isinstance(node, yaml.SequenceNode):
        return [_parse_value(item) for item in node.value]
    text = node.value
    if not getattr(node, "style", None):
        if text in _KEYWORDS:
            return "keyword", _KEYWORDS[text]
        if _NUMBER.fullmatch(text):
            return "number", Decimal(text)
        if _DATE.fullmatch(text) and (timestamp := _parse_timestamp(text)):
            return "time", timestamp
    return "text", text


def _parse_timestamp(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text).replace(tzinfo=UTC)
    except ValueError:
        return None
