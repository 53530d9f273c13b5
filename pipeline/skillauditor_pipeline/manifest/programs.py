"""Infers the program and shell rules of a draft manifest."""

import posixpath
import re
from collections.abc import Iterator

from skillauditor.permissions import ANY, FORBIDDEN_PROGRAMS, validators
from skillauditor.permissions.frontmatter_grants import parse_allowed_tools
from skillauditor.permissions.model import SHELLS
from skillauditor.skill.frontmatter import parse_metadata
from skillauditor.skill.identity import Skill
from skillauditor_pipeline.manifest.implicit_dependencies import find_implicit_programs
from skillauditor_pipeline.manifest.requirement import Requirement, get_location, try_parse_value
from skillauditor_pipeline.resource_usage import Place, ResourceUsage

_INTERPRETERS = {".py": "python", ".js": "node", ".mjs": "node", ".cjs": "node", ".rb": "ruby"}
_INTERPRETERS |= {".pl": "perl", ".php": "php", ".sh": "bash", ".bash": "bash"}
# Static analysis removes the version from a program's name, so both forms are granted.
_PROGRAM_ALIASES = {"python": ("python", "python3"), "pip": ("pip", "pip3")}
_SHEBANG = re.compile(rb"#![ \t]*(?:\S*/env[ \t]+(?:-S[ \t]+)?)?(\S{1,100})")
_NEEDS_SHELL = re.compile(rb"shell\s{0,3}[=:]\s{0,3}[Tt]rue")


def infer_program_requirements(skill: Skill, usage: ResourceUsage) -> Iterator[Requirement]:
    """Yield a requirement for each program and shell that `skill` runs, with duplicates."""
    bundled_names = {posixpath.basename(path) for path in skill.files}
    programs = [
        (name, location) for name, location in usage.programs.items() if name not in bundled_names
    ]
    for command, location in usage.commands:
        program = command.partition(" ")[0]
        if program not in bundled_names:
            programs += [(name, location) for name in (program, *find_implicit_programs(command))]
    # A manifest replaces `allowed-tools`, so it must include those programs.
    tools = parse_allowed_tools(parse_metadata(skill).fields.get("allowed-tools")).programs
    programs += [(name, Place(skill.main, 1)) for name in tools if name != ANY and "/" not in name]
    if usage.shell:
        programs.append(("sh", usage.shell))
    for path, content in iter_scripts(skill):
        shebang = _SHEBANG.match(content)
        interpreter = posixpath.basename(shebang[1].decode(errors="replace")) if shebang else None
        programs.append((interpreter or _INTERPRETERS[posixpath.splitext(path)[1]], Place(path, 1)))
        if match := _NEEDS_SHELL.search(content):
            programs.append(("sh", get_location(path, content, match.start())))
    for name, location in programs:
        if name in SHELLS or (location.file.endswith(".md") and name not in _INTERPRETERS.values()):
            yield Requirement("shell", "", location)
        if (
            name not in (*SHELLS, ANY)
            and try_parse_value(validators.validate_program_name, name)
            and name[-1] != "."
        ):
            review_reason = "never allowed in the sandbox" if name in FORBIDDEN_PROGRAMS else None
            for alias in _PROGRAM_ALIASES.get(name, (name,)):
                yield Requirement("program", alias, location, review_reason)


def iter_scripts(skill: Skill) -> Iterator[tuple[str, bytes]]:
    """Yield the path and content of each file that has a script suffix or a shebang line."""
    for path, content in sorted(skill.files.items()):
        if posixpath.splitext(path)[1] in _INTERPRETERS or _SHEBANG.match(content):
            yield path, content
