"""Detects a general file or shell tool opening a SKILL.md, which bypasses the skill tool."""

import os
from collections.abc import Callable, Sequence

from skillauditor_guard.discovery.roots import ExtraDirectories
from skillauditor_guard.hook.protocol import LoadRequest
from skillauditor_guard.hook.shell import (
    CommandPathExtractor,
    is_guard_weakening_command,
    is_skill_md_path,
    sanitize_path_text,
)
lazy from skillauditor_guard.discovery.inventory import discover_skills

_SKILLS_DIRECTORIES = ("/.claude/skills", "/.agents/skills", "/.gemini/skills", "/.codex/skills")


def build_file_request(
    host: str,
    cwd: str,
    get_search_scope: Callable[[], tuple[Sequence[str], ExtraDirectories]],
    *,
    can_prompt: bool,
    file_path: str = "",
    command: str = "",
) -> LoadRequest:
    """Build a request for the installed skills that `file_path` or `command` names.

    Any other SKILL.md counts as an ordinary file. `get_search_scope` returns the projects and the
    extra directories, and is a callback because most events need neither.
    """
    extractor = CommandPathExtractor(cwd)
    if "skill" in command.lower():  # other commands skip the glob expansion
        extractor.extract_paths(command)
    request = LoadRequest(
        has_unresolved_skill=extractor.glob_limit_exceeded,
        can_prompt=can_prompt,
        is_file_access=True,
        weakens_guard=is_guard_weakening_command(command),
    )
    absolute_file_path = os.path.join(
        cwd, os.path.expanduser(sanitize_path_text(file_path).strip())
    )
    if not (named_directories := _list_skill_directories([absolute_file_path, *extractor.paths])):
        return request

    projects, extra_directories = get_search_scope()
    real_paths = set(map(os.path.realpath, named_directories))
    installed = [
        skill
        for project in projects
        for skill in discover_skills(
            project, [host], extra_directories=extra_directories, include_nested=False
        )
        if os.path.realpath(skill.path) in real_paths
    ]
    # A skill of a nested project or another host is recognized by its path, without a directory
    # traversal.
    directories = {
        os.path.realpath(path): path for path in named_directories if _is_in_skills_directory(path)
    }
    directories |= {os.path.realpath(skill.path): skill.path for skill in installed}
    bundled = [skill.path for skill in installed if skill.tier == "bundled"]
    return request._replace(
        skill_directories=list(directories.values()), bundled_directories=bundled
    )


def _list_skill_directories(paths: list[str]) -> list[str]:
    """Return the directory of each SKILL.md that `paths` name or link to."""
    paths = [path for path in dict.fromkeys(paths) if os.path.isfile(path)]
    paths += [os.path.realpath(path) for path in paths if os.path.islink(path)]
    return [os.path.dirname(path) for path in paths if is_skill_md_path(path)]


def _is_in_skills_directory(directory: str) -> bool:
    path_variants = os.path.normpath(directory), os.path.realpath(directory)
    return any(
        f"{skills}/" in path.lower() for path in path_variants for skills in _SKILLS_DIRECTORIES
    )
