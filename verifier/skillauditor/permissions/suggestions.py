"""Suggests the manifest entry that would allow a denied operation."""

import json
from typing import Literal

from skillauditor.permissions.model import Permissions
from skillauditor.permissions.paths import is_path_covered
from skillauditor.permissions.sensitive_paths import FORBIDDEN_PROGRAMS, classify_path

PermissionKind = Literal["read", "write", "host", "program", "shell", "env", "class"]

_SKILLJAIL_KEYS = {
    "read": ("fs", "read"),
    "write": ("fs", "write"),
    "host": ("net", "allow"),
    "program": ("exec", "allow"),
    "env": ("env", "pass"),
}
_ISNAD_KEYS = {
    "read": ("filesystem", "read"),
    "write": ("filesystem", "write"),
    "host": ("network", "allowlist"),
    "env": ("environment_variables", "optional"),
}


def suggest_manifest_entry(permissions: Permissions, kind: PermissionKind, value: str = "") -> str:
    """Return an ASCII manifest line that grants `value`, or the reason that no line can.

    `value` is a path rule, `host`, `host:port` or a name. The line uses SkillJail's syntax if there
    is no manifest, or if the manifest's format cannot express the grant.
    """
    if kind == "program" and value.rpartition("/")[2] in FORBIDDEN_PROGRAMS:
        return "no line can allow this program"
    if kind == "write" and is_path_covered("$SKILL", value):
        return "no line can: a skill's own files are read-only"
    if kind == "host":
        value = value.removesuffix(":443") if value.endswith(":443") else value.removesuffix(":80")
    quoted = json.dumps(value) if permissions.source == "isnad" else quote_yaml_string(value)
    undeclared_classes = []
    if kind == "read" or kind == "write":
        if rule := next(
            (rule for rule in permissions.denied if is_path_covered(rule, value)), None
        ):
            return f'remove {json.dumps(rule)} from "restricted"'
        undeclared_classes = [
            name for name in classify_path(value, kind) if name not in permissions.declared
        ]
    if permissions.source == "isnad":
        if kind == "program" or kind == "shell":
            return f"allowed-tools: {json.dumps(f'Bash({value}:*)' if value else 'Bash')}"
        if kind == "class":
            return f'"filesystem": a path inside the class {quoted}, named outright'
        return '"{}": {{"{}": [{}]}}'.format(*_ISNAD_KEYS[kind], quoted)
    if permissions.source == "skillware" and kind == "env":
        return f"env_vars: {{{quoted}: {{required: false}}}}"
    if kind == "shell":
        return "exec: {shell: true}"
    if kind == "class":
        return _format_declarations([value])
    line = "{}: {{{}: [{}]}}".format(*_SKILLJAIL_KEYS[kind], quoted)
    return f"{{{line}, {_format_declarations(undeclared_classes)}}}" if undeclared_classes else line


def quote_yaml_string(text: str) -> str:
    """Quote `text` as an ASCII YAML string. JSON's surrogate pairs are not valid YAML."""
    return '"' + text.encode("unicode_escape").decode().replace('"', '\\"') + '"'


def _format_declarations(names: list[str]) -> str:
    entries = (f'{{class: {json.dumps(name)}, why: "say why it is needed"}}' for name in names)
    return f"declare: [{', '.join(entries)}]"
