"""Finds the skills that a Claude Code subagent preloads."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

from skillauditor.skill.declared_name import normalize_name
from skillauditor_guard.discovery.names import can_match_name
from skillauditor_guard.discovery.plugins import (
    coerce_to_dict,
    find_claude_plugins,
    get_component_paths,
    get_list,
)
from skillauditor_guard.discovery.roots import ExtraDirectories, get_claude_roots, read_file_prefix
from skillauditor_guard.discovery.walker import walk_directories
lazy from skillauditor.skill.frontmatter import InvalidYamlError, load_mapping, parse_metadata
lazy from skillauditor.skill.identity import Skill

DEFAULT_SUBAGENT = "general-purpose"


def get_fork_agent(skill: bytes) -> str | None:
    """Return the subagent in which a SKILL.md with `context: fork` runs, or None."""
    fields = _parse_fields(skill)
    return str(fields.get("agent") or DEFAULT_SUBAGENT) if fields.get("context") == "fork" else None


def find_preloaded_skills(
    agent: str,
    project: str,
    extra_directories: ExtraDirectories,
    inline_definitions: Iterable[str] = (),
) -> list[str]:
    """Return the names in the `skills` field of every definition that may match `agent`.

    `inline_definitions` are the JSON values of `--agents`.
    """
    prefix, _, base_name = agent.rpartition(":")
    plugin_name = normalize_name(prefix.partition(":")[0])
    targets = {normalize_name(agent), normalize_name(base_name)}
    sources = [root.path for root in get_claude_roots(project, extra_directories, "agents")]
    for plugin in find_claude_plugins(
        lambda name: not prefix or normalize_name(name) == plugin_name, extra_directories
    ):
        sources += get_component_paths(plugin, "agents")
    definitions = [
        _parse_fields(read_file_prefix(f"{directory}/{file}"))
        for directory, file in _iter_definition_files(sources)
        if normalize_name(file[:-3]) in targets or can_match_name(directory, targets, file)
    ]
    for text in inline_definitions:
        with suppress(ValueError):
            agents = coerce_to_dict(json.loads(text))
            definitions += [
                coerce_to_dict(agents[name]) for name in agents if normalize_name(name) in targets
            ]
    values = [str(value) for fields in definitions for value in get_list(fields, "skills")]
    names = (name.strip("[]'\"") for value in values for name in value.replace(",", " ").split())
    return list(dict.fromkeys(filter(None, names)))


def _iter_definition_files(sources: Iterable[str]) -> Iterator[tuple[str, str]]:
    for source in sources:
        if os.path.isfile(source):
            yield os.path.split(source)
        for directory in walk_directories(source):
            with suppress(OSError):  # the host cannot list it either
                yield from [
                    (directory, name) for name in os.listdir(directory) if name.endswith(".md")
                ]


def _parse_fields(definition: bytes) -> dict[str, Any]:
    metadata = parse_metadata(Skill.from_files({"SKILL.md": definition}))
    if metadata.error:  # the host tolerates an invalid description, and still reads `skills`
        _, key, rest = definition.partition(b"\nskills:")
        first, *lines = rest.split(b"\n")
        continuation = takewhile(lambda line: line[:1] in b" \t-" and line[:3] != b"---", lines)
        with suppress(InvalidYamlError):
            return load_mapping(b"\n".join([key + first, *continuation]))
    return dict(metadata.fields)
