"""The rules that check a skill's frontmatter, declared permissions and dependencies."""

import json
import re
import tomllib
from collections.abc import Iterator
from typing import Any

from skillauditor.reports.models import Finding
from skillauditor.skill.frontmatter import SkillMetadata
from skillauditor_pipeline.static.dataflow.values import SourceText
from skillauditor_pipeline.static.rules.registry import make_finding
from skillauditor_pipeline.structure import parse_declared_tools

_EXACT_VERSION = re.compile(r"==\s*[\w$]|.[@:]v?\d+\.\d+\.\d|@[\da-f]{40}|@\$")
_NOT_A_PACKAGE = re.compile(r"[-./~$#]|\S*\.(?:whl|txt|tgz|gz)$|$")
_BROAD_TOOL = re.compile(
    r"(?i)\*|all|(?:bash|shell)(?:\((?:\*|\*:\*|sudo.*)\))?|\w+\((?:/|~/)\*+\)"
)
_BROAD_GRANT = re.compile(
    r"(?i)['\"](?:\*+|/\**|~/?\**|all|any|full|root|admin|sudo|unrestricted)['\"]"
    r"|\b(?:sudo|root|admin|shell_exec\w*|full_\w+)\b"
)
_INLINE_SCRIPT_METADATA = re.compile(r"^# /// script\n((?:#.*\n){1,100}?)# ///$", re.M)


def is_pinned(requirement: str) -> bool:
    """Return True for an exact version, or for a local path, which no registry can change."""
    return bool(_EXACT_VERSION.search(requirement) or _NOT_A_PACKAGE.match(requirement))


def check_frontmatter(frontmatter: SkillMetadata, main: str) -> Iterator[Finding]:
    """Yield a finding if the frontmatter is invalid or lacks a name or a description."""
    missing = [
        f"it declares no {key}" for key in ("name", "description") if not frontmatter.get_text(key)
    ]
    for problem in [frontmatter.error] if frontmatter.error else missing:
        yield Finding("low", "structure", problem, "", file=main, source="structural")


def check_declared_permissions(frontmatter: SkillMetadata, main: SourceText) -> Iterator[Finding]:
    """Yield the PE1 findings for unrestricted tools, broad permissions and hooks."""

    def find_key_row(key: str) -> int:
        return main.get_row(main.data.find(b"\n" + key.encode()) + 1)

    if broad_tools := [
        tool for tool in parse_declared_tools(frontmatter) if _BROAD_TOOL.fullmatch(tool)
    ]:
        key = "allowed-tools" if "allowed-tools" in frontmatter.fields else "tools"
        yield make_finding(
            "PE1",
            "low",
            "It asks for tools with no limit on their use.",
            main,
            find_key_row(key),
            ", ".join(broad_tools),
        )
    for key in ("permissions", "capabilities", "scopes"):
        if _BROAD_GRANT.search(granted := repr(frontmatter.fields.get(key))):
            yield make_finding(
                "PE1",
                "low",
                "It asks for broad permissions.",
                main,
                find_key_row(key),
                f"{key}: {granted}",
            )
    if "hooks" in frontmatter.fields:
        yield make_finding(
            "PE1",
            "medium",
            "It declares hooks, which run without being asked.",
            main,
            find_key_row("hooks"),
        )


def check_dependencies(source: SourceText) -> Iterator[Finding]:
    """Yield the findings for unpinned dependencies and npm install scripts in `source`."""
    name = source.file.rpartition("/")[2].lower()
    unpinned: list[str] = []
    if re.fullmatch(r".*requirements.*\.(?:txt|in)", name):
        unpinned = [
            line.strip() for line in source.text.split("\n") if not is_pinned(line.strip()[:300])
        ]
    elif name == "package.json":
        manifest = _parse_or_none(json.loads, source.text)
        dependencies = {
            **_get_table(manifest, "dependencies"),
            **_get_table(manifest, "devDependencies"),
        }
        unpinned = [
            package
            for package, version in dependencies.items()
            if not is_pinned(f"p@{version}"[:300])
        ]
        for hook in sorted(
            _get_table(manifest, "scripts").keys() & {"preinstall", "install", "postinstall"}
        ):
            yield make_finding(
                "SC2",
                "medium",
                "It runs a command when it is installed.",
                source,
                _find_row(source, f'"{hook}"'),
            )
    elif name == "pyproject.toml":
        unpinned = _find_unpinned(
            _get_table(_parse_or_none(tomllib.loads, source.text[:65536]), "project")
        )
    elif block := _INLINE_SCRIPT_METADATA.search(source.text, 0, 4096):
        unpinned = _find_unpinned(_parse_or_none(tomllib.loads, re.sub(r"(?m)^# ?", "", block[1])))
    if unpinned:
        yield make_finding(
            "SC1",
            "low",
            "It has dependencies with no exact version.",
            source,
            _find_row(source, unpinned[0]),
            ", ".join(unpinned[:20]),
        )


def _find_row(source: SourceText, text: str) -> int:
    return source.get_row(max(source.data.find(text.encode(errors="replace")), 0))


def _parse_or_none(parse: Any, text: str) -> Any:
    try:
        return parse(text)
    except ValueError, RecursionError:
        return None


def _get_table(document: Any, key: str) -> dict[str, Any]:
    value = document.get(key) if isinstance(document, dict) else None
    return value if isinstance(value, dict) else {}


def _find_unpinned(table: Any) -> list[str]:
    requirements = table.get("dependencies") if isinstance(table, dict) else None
    return (
        [str(requirement) for requirement in requirements if not is_pinned(str(requirement)[:300])]
        if isinstance(requirements, list)
        else []
    )
