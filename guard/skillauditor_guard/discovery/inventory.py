"""Lists every skill that the hosts would load, with its name and the skill that shadows it."""

import os
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from skillauditor_guard.discovery import roots as host_roots
from skillauditor_guard.discovery.bundled_roots import find_bundled_roots
from skillauditor_guard.discovery.names import list_main_files, read_declared_name
from skillauditor_guard.discovery.plugins import find_embedded_plugin_roots, find_plugin_roots
from skillauditor_guard.discovery.roots import NO_EXTRA_DIRECTORIES, ExtraDirectories, SearchRoot
from skillauditor_guard.discovery.walker import DirectoryWalker
lazy from skillauditor_guard.paths import is_within_any

HOSTS = ("claude", "codex", "gemini", "cursor", "copilot", "openclaw", "skillware")

_ROOT_GETTERS = {
    "codex": host_roots.get_codex_roots,
    "gemini": host_roots.get_gemini_roots,
    "cursor": host_roots.get_cursor_roots,
    "copilot": host_roots.get_copilot_roots,
    "openclaw": host_roots.get_openclaw_roots,
}
_NON_SHADOWING_HOSTS = ("codex", "cursor")
_GEMINI_NAME_TRANSLATION = str.maketrans(dict.fromkeys(':\\/<>*?"|', "-"))


class DiscoveredSkill(NamedTuple):
    """A skill as one host sees it."""

    host: str
    tier: str
    """`bundled`, `project`, `user` or `external`."""
    name: str
    """The name that the host uses."""
    path: str
    """The path that the host uses, with symlinks unresolved."""
    shadowed_by: str | None
    """The path of the skill that the host loads instead."""
    loose_files: tuple[str, ...] = ()
    """If `path` is itself a search root, the files that also make it a skill."""


def discover_skills(
    project: str,
    hosts: Iterable[str] = HOSTS,
    *,
    project_only: bool = False,
    extra_directories: ExtraDirectories = NO_EXTRA_DIRECTORIES,
    include_nested: bool = True,
    is_leaf: Callable[[str], bool] | None = None,
    get_name: Callable[[str], str | None] = read_declared_name,
) -> list[DiscoveredSkill]:
    """Return the skills of each host, in order of precedence.

    A caller that reads each skill anyway can pass `is_leaf` and `get_name` to avoid disk reads.
    `include_nested` walks the project for Claude Code skills in subdirectories.
    """
    project, walker, skills = os.path.abspath(project), DirectoryWalker(is_leaf), []
    get_skill_name = cache(lambda path: get_name(path) or os.path.basename(path))
    for host in hosts:
        roots = _get_all_roots(host, project, extra_directories, include_nested)
        if project_only:
            *_, project_root = host_roots.iter_project_directories(project)
            roots = [root for root in roots if root.tier == "project"]
            roots = [root for root in roots if is_within_any(root.path, [project_root])]
        winners: dict[str, str] = {}
        seen: set[str] = set()
        for root in roots:
            paths = [path for path in walker.find_skill_directories(host, root) if path not in seen]
            seen.update(paths)
            get_host_name = _select_name_getter(host, root, get_skill_name)
            for path, name in zip(paths, map(get_host_name, paths), strict=True):
                if root.prefix and (not root.is_nested or name in winners):
                    name = f"{root.prefix}:{name}"
                winner = path if host in _NON_SHADOWING_HOSTS else winners.setdefault(name, path)
                is_winner = winner == path or os.path.realpath(winner) == os.path.realpath(path)
                skill = DiscoveredSkill(host, root.tier, name, path, None if is_winner else winner)
                if path == root.path and root.max_depth:
                    files = ["skill.py"] if host == "skillware" else list_main_files(path)
                    skill = skill._replace(loose_files=tuple(files))
                skills.append(skill)
    return skills


def find_loose_skill_files(skills: Iterable[DiscoveredSkill]) -> dict[str, set[str]]:
    """Return the loose skill files of each search root, keyed by the root's real path."""
    files: dict[str, set[str]] = {}
    for skill in skills:
        if skill.loose_files:
            files.setdefault(os.path.realpath(skill.path), set()).update(skill.loose_files)
    return files


def get_movable_paths(path: str, loose_files: dict[str, set[str]]) -> list[str]:
    """Return the paths to move so that the skill at `path`, and no other skill, is hidden."""
    names = sorted(loose_files.get(os.path.realpath(path), ()))
    return [f"{path}/{name}" for name in names] or [path]


def _get_all_roots(
    host: str, project: str, extra_directories: ExtraDirectories, include_nested: bool
) -> list[SearchRoot]:
    roots = _ROOT_GETTERS[host](project) if host in _ROOT_GETTERS else []
    if host == "claude":
        roots = host_roots.get_claude_roots(project, extra_directories)
        nested = sorted(host_roots.find_nested_claude_roots(project)) if include_nested else []
        roots += [*find_embedded_plugin_roots(roots), *nested]
        roots += host_roots.get_claude_roots(project, extra_directories, "commands")
    roots += find_plugin_roots(host, extra_directories=extra_directories)
    roots += find_bundled_roots(host, project)
    user_paths = {root.path for root in roots if root.tier == "user"}
    return [root for root in roots if root.tier != "project" or root.path not in user_paths]


def _select_name_getter(
    host: str, root: SearchRoot, get_skill_name: Callable[[str], str]
) -> Callable[[str], str]:
    """Return the function with which `host` derives a skill's name from its path under `root`."""
    if root.is_commands_directory:
        return root.get_command_name
    if host == "skillware":
        return lambda path: os.path.relpath(path, root.path)
    if host == "claude" and (root.is_nested or not root.prefix):
        return os.path.basename
    if host == "gemini":
        return lambda path: get_skill_name(path).translate(_GEMINI_NAME_TRANSLATION)
    return get_skill_name
