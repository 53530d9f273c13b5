"""Parses the permissions in `allowed-tools` and in Skillware's `env_vars`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from skillauditor.permissions import validators
from skillauditor.permissions.model import ANY, Permissions, sort_unique
from skillauditor.permissions.paths import is_path_covered, normalize_path_rule
from skillauditor.permissions.sensitive_paths import classify_path
from skillauditor.util.invisible import requires_escape

_TOOL = re.compile(r"([^\s,()]+)(?:\(([^()]*)\))?")
_READ_TOOLS = ("Read", "Glob", "Grep")
_WRITE_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")


def parse_allowed_tools(declared: object) -> Permissions:
    """Return the programs and workspace paths in `allowed-tools`, ignoring all other entries."""
    items = declared if isinstance(declared, list) else [declared]
    text = " ".join(item for item in items if isinstance(item, str))
    read: list[str] = []
    write: list[str] = []
    programs = []
    for tool, scope in _TOOL.findall(text)[: validators.MAX_ENTRIES]:
        with suppress(ValueError):
            if tool == "Bash":
                programs.append(
                    validators.validate_program_name(re.split(r"[:\s]", scope.strip())[0] or ANY)
                )
            elif tool in _READ_TOOLS + _WRITE_TOOLS and not any(map(requires_escape, scope)):
                rule = normalize_path_rule(scope.strip()[: validators.MAX_ENTRY_LENGTH] or ".")
                if is_path_covered("$WORKSPACE", rule) and not classify_path(rule, "write"):
                    (read if tool in _READ_TOOLS else write).append(rule)
    return Permissions(
        read=sort_unique(read),
        write=sort_unique(write),
        programs=sort_unique(programs),
        shell=bool(programs),
    )


def parse_env_vars(declared: object) -> Permissions:
    """Parse a list of names, or a mapping whose entries are required by default.

    Raises `ManifestError` if a name is invalid.
    """
    options: Mapping[str, Any] = declared if isinstance(declared, dict) else {}
    names = validators.parse_entries(
        list(options) if options is declared else declared,
        "env_vars",
        validators.validate_variable_name,
    )
    optional = [
        name
        for name, entry in options.items()
        if isinstance(entry, dict) and str(entry.get("required")).lower() in ("false", "no", "off")
    ]
    return Permissions(
        env=names, required_env=tuple(name for name in names if name not in optional)
    )
