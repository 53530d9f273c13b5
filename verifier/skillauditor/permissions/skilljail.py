"""Parses SkillJail's manifest: `skilljail.yaml`, or `permissions:` in the frontmatter."""

from typing import Any

import yaml

from skillauditor.permissions import validators
from skillauditor.permissions.hosts import normalize_host_rule
from skillauditor.permissions.model import ManifestError, Permissions, sort_unique
from skillauditor.permissions.paths import normalize_path_rule
from skillauditor.permissions.sensitive_paths import SENSITIVE_CLASSES
from skillauditor.skill.frontmatter import InvalidYamlError, compose_yaml

SECTIONS = ("version", "fs", "net", "exec", "env", "declare")
MIN_REASON_LENGTH = 8


def parse_permissions(data: bytes) -> Permissions:
    """Parse a SkillJail manifest file. Raises `ManifestError` if it is invalid."""
    document = _load_yaml(validators.decode_manifest(data).encode())
    if isinstance(document, dict) and list(document) == ["permissions"]:
        document = document["permissions"]
    return _convert_document(document)


def parse_frontmatter_permissions(source: bytes) -> Permissions | None:
    """Parse the `permissions` block, or return None if it is absent or another tool's.

    Raises `ManifestError` if the block is invalid.
    """
    block = validators.require_mapping(_load_yaml(source), "the frontmatter").get("permissions")
    if not isinstance(block, dict):
        return None
    has_env_pass = isinstance(block.get("env"), dict) and "pass" in block["env"]
    is_skilljail = has_env_pass or block.keys() & {"fs", "net", "exec", "declare"}
    return _convert_document(block) if is_skilljail else None


def _convert_document(document: object) -> Permissions:
    sections = validators.require_mapping(document, "the manifest", *SECTIONS)
    if sections.get("version", "1") != "1":
        raise ManifestError("version must be 1")
    fs = validators.require_mapping(sections.get("fs"), "fs", "read", "write")
    net = validators.require_mapping(sections.get("net"), "net", "allow")
    execution = validators.require_mapping(sections.get("exec"), "exec", "allow", "shell")
    env = validators.require_mapping(sections.get("env"), "env", "pass")
    if not isinstance(shell := execution.get("shell", False), bool):
        raise ManifestError("exec.shell must be true or false")
    return Permissions(
        read=validators.parse_entries(fs.get("read"), "fs.read", normalize_path_rule),
        write=validators.parse_entries(fs.get("write"), "fs.write", normalize_path_rule),
        hosts=validators.parse_entries(net.get("allow"), "net.allow", normalize_host_rule),
        programs=validators.parse_entries(
            execution.get("allow"), "exec.allow", validators.validate_program_name
        ),
        shell=shell,
        env=validators.parse_entries(
            env.get("pass"), "env.pass", validators.validate_variable_name
        ),
        declared=sort_unique(
            map(_parse_declaration, validators.require_list(sections.get("declare"), "declare"))
        ),
        source="skilljail",
    )


def _parse_declaration(item: object) -> str:
    entry = validators.require_mapping(item, "an entry of declare", "class", "why")
    name, reason = entry.get("class"), entry.get("why")
    if not isinstance(name, str) or name not in SENSITIVE_CLASSES:
        raise ManifestError(f"declare: class must be one of {', '.join(SENSITIVE_CLASSES)}")
    if not isinstance(reason, str) or len(reason.strip()) < MIN_REASON_LENGTH:
        raise ManifestError(
            f"declare: {name} needs a why of at least {MIN_REASON_LENGTH} characters"
        )
    return name


def _load_yaml(source: bytes) -> Any:
    try:
        return _convert_node(compose_yaml(source))
    except InvalidYamlError as error:
        raise ManifestError(f"it is not valid YAML: {error}") from error


def _convert_node(node: yaml.Node | None) -> Any:
    """Keep scalars as strings, except booleans and null: `~` is a path and `NO` a variable."""
    if isinstance(node, yaml.MappingNode):
        return validators.require_unique_keys(
            (_convert_node(key), _convert_node(value)) for key, value in node.value
        )
    if isinstance(node, yaml.SequenceNode):
        return [_convert_node(item) for item in node.value]
    if node is None or (node.tag.endswith(":null") and node.value != "~"):
        return None
    if node.tag.endswith(":bool"):
        return {"true": True, "false": False}.get(node.value.lower(), node.value)
    return node.value
