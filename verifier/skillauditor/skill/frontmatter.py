"""Parse a skill's YAML metadata as plain data, without constructing objects or running code."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import yaml

from skillauditor.skill.identity import Skill
from skillauditor.util.text import escape_unprintable

MAX_FRONTMATTER_BYTES = 64 * 1024
MAX_NESTING_DEPTH = 32

_BLOCK = re.compile(
    rb"(?:\xef\xbb\xbf)?[\r\n]*---[ \t]*\r?\n(.*?)^---[ \t]*(?:\r?\n|\Z)[\r\n]*", re.S | re.M
)
_PLAIN_LINE = re.compile(r"^([A-Za-z][\w-]*):[ \t]*(.*)", re.M)


class InvalidYamlError(ValueError):
    """YAML that is malformed, or that exceeds a limit."""


class FrontmatterBlock(NamedTuple):
    """A file's frontmatter."""

    yaml: bytes
    body_offset: int
    """The offset in the file at which the body starts."""


class SkillMetadata(NamedTuple):
    """The fields that a skill declares, and why they could not be parsed as YAML, if so."""

    fields: Mapping[str, Any]
    """Scalars are text, exactly as written: `version: 1.10` is not the number 1.1."""
    error: str | None = None

    def get_text(self, key: str) -> str | None:
        """Return the text of the top-level `key`, or else of `key` under `metadata`."""
        metadata = self.fields.get("metadata")
        value = self.fields.get(key) or (metadata.get(key) if isinstance(metadata, dict) else None)
        return value.strip() or None if isinstance(value, str) else None


def find_frontmatter(content: bytes) -> FrontmatterBlock | None:
    """Find the frontmatter within the first `MAX_FRONTMATTER_BYTES` of `content`."""
    match = _BLOCK.match(content, 0, MAX_FRONTMATTER_BYTES)
    return FrontmatterBlock(match[1], match.end()) if match else None


def compose_yaml(source: bytes) -> yaml.Node | None:
    """Parse `source` into a YAML node tree.

    Raises:
        InvalidYamlError: `source` is malformed, too large or too deep, or has aliases, which can
            expand without bound.
    """
    if len(source) > MAX_FRONTMATTER_BYTES:
        raise InvalidYamlError(f"it is over {MAX_FRONTMATTER_BYTES // 1024} KiB")
    try:
        depth = 0
        for event in yaml.parse(source, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if isinstance(event, yaml.AliasEvent) or depth > MAX_NESTING_DEPTH:
                raise InvalidYamlError("it uses aliases or is nested too deeply")
        node: yaml.Node | None = yaml.compose(source, yaml.CSafeLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or getattr(error, "reason", "it is malformed")
        raise InvalidYamlError(
            escape_unprintable(f"{problem} (line {mark.line + 1})" if mark else problem)
        ) from error
    return node


def load_mapping(source: bytes) -> dict[str, Any]:
    """Parse a YAML mapping, with every scalar as text.

    Raises:
        InvalidYamlError: `compose_yaml` rejects `source`, or `source` is not a mapping.
    """
    fields = _convert_node(compose_yaml(source)) or {}
    if not isinstance(fields, dict):
        raise InvalidYamlError("it is not a list of keys and values")
    return fields


def parse_metadata(skill: Skill) -> SkillMetadata:
    """Parse the frontmatter of SKILL.md, or a Skillware bundle's manifest."""
    source = skill.files[skill.main]
    if skill.main != "manifest.yaml":
        block = find_frontmatter(source)
        if block is None:
            return SkillMetadata(
                {}, "it has no frontmatter in UTF-8 between --- lines, within 64 KiB"
            )
        # Pad with blank lines, so that an error gives the line number in the file.
        source = b"\n" * (source.count(b"\n", 0, source.index(b"---")) + 1) + block.yaml
    try:
        return SkillMetadata(load_mapping(source))
    except InvalidYamlError as error:
        # Hosts still load such skills. The usual cause is a colon: `description: Use for: tables`.
        lines = _PLAIN_LINE.findall(source[:MAX_FRONTMATTER_BYTES].decode(errors="replace"))
        fields = {key: value.strip().strip("\"'") for key, value in lines}
        return SkillMetadata(fields, f"its frontmatter is not valid YAML: {error}")


def _convert_node(node: yaml.Node | None) -> Any:
    if isinstance(node, yaml.MappingNode):
        return {str(_convert_node(key)): _convert_node(value) for key, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return [_convert_node(item) for item in node.value]
    return None if node is None or node.tag.endswith(":null") else node.value
