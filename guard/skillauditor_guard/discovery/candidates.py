"""Finds every directory that a host might load for a skill name, including uncertain matches.

Name conflicts are resolved only for Claude Code. Codex keeps both skills, and Gemini CLI's choice
depends on whether the project is trusted.
"""

import os
from collections.abc import Iterable

from skillauditor.skill.declared_name import normalize_name
from skillauditor_guard.discovery import roots as host_roots
from skillauditor_guard.discovery.names import can_match_name, list_main_files
from skillauditor_guard.discovery.roots import (
    MAX_SEARCH_DEPTH,
    NO_EXTRA_DIRECTORIES,
    ExtraDirectories,
    SearchRoot,
)
from skillauditor_guard.discovery.walker import DirectoryWalker
lazy from skillauditor_guard.discovery.plugins import find_embedded_plugin_roots, find_plugin_roots
lazy from skillauditor_guard.paths import is_within_any


def find_claude_candidates(
    name: str, project: str, extra_directories: ExtraDirectories = NO_EXTRA_DIRECTORIES
) -> list[str]:
    """Return the skill directories that Claude Code might load for `name`."""
    prefix, _, base_name = name.rpartition(":")
    roots, candidates = host_roots.get_claude_roots(project, extra_directories), []
    for root in roots:
        candidates += _search_roots("claude", [root], name, base_name if root.is_nested else name)
        is_match = root.tier != "project" and f"{root.path}/{name}" in candidates
        if is_match and has_standalone_skill(name, [root]):
            return candidates
    command_roots = host_roots.get_claude_roots(project, extra_directories, "commands")
    candidates += _search_roots("claude", command_roots, name, base_name)
    if not has_standalone_skill(name, roots):

        def matches_prefix(plugin: str) -> bool:
            return not prefix or normalize_name(plugin) == normalize_name(prefix.partition(":")[0])

        embedded = [
            root for root in find_embedded_plugin_roots(roots) if matches_prefix(root.prefix)
        ]
        roots = [*find_plugin_roots("claude", matches_prefix, extra_directories), *embedded]
        if prefix:
            roots.append(SearchRoot(os.path.join(project, prefix, ".claude/skills"), "project"))
        candidates += _search_roots("claude", roots, name, base_name)
        if not (prefix and candidates):
            nested_roots = host_roots.find_nested_claude_roots(project)
            candidates += _search_roots("claude", nested_roots, name, base_name)
    return list(dict.fromkeys(candidates))


def has_standalone_skill(name: str, roots: Iterable[SearchRoot]) -> bool:
    """Return whether a root has a readable skill in a directory called exactly `name`.

    Such a skill takes precedence over a plugin's. An unreadable skill shadows nothing.
    """
    is_plain = not {"/", ":"} & set(name) and name[:1] not in ("", ".")
    return is_plain and any(os.access(f"{root.path}/{name}/SKILL.md", os.R_OK) for root in roots)


def find_gemini_candidates(name: str, project: str) -> list[str]:
    """Return the skill directories that Gemini CLI might load for `name`."""
    roots = [*host_roots.get_gemini_roots(project), *find_plugin_roots("gemini")]
    return _search_roots("gemini", roots, name)


def find_codex_candidates(
    names: list[str], project: str, extra_roots: Iterable[str] = ()
) -> list[str]:
    """Return the skill directories that Codex might load for any of `names`.

    All parents of `project` are searched, since a flag that the hook cannot see can move the
    project root. `extra_roots` are searched as well.
    """
    # Codex prefixes the name of any skill that has a plugin manifest in an ancestor directory.
    spellings = [*names, *(name.rpartition(":")[2] for name in names)]
    plugins = {normalize_name(name.partition(":")[0]) if ":" in name else "" for name in names}
    cache = [f"{host_roots.get_codex_home()}/plugins/cache"]
    uncached = [path for path in extra_roots if not is_within_any(path, cache)]
    roots = host_roots.get_codex_roots(project, include_all_parents=True)
    roots += find_plugin_roots(
        "codex", lambda name: "" in plugins or normalize_name(name) in plugins
    )
    roots += [SearchRoot(path, "external", MAX_SEARCH_DEPTH) for path in uncached]
    return _search_roots("codex", roots, *spellings)


def _search_roots(host: str, roots: Iterable[SearchRoot], *names: str) -> list[str]:
    targets, walker = set(map(normalize_name, names)), DirectoryWalker()
    matches = (
        path
        for root in roots
        for path in walker.find_skill_directories(host, root)
        if normalize_name(os.path.basename(path)) in targets
        or (
            _can_match_command(root, path, targets)
            if root.is_commands_directory
            else can_match_name(path, targets)
        )
        or (not root.max_depth and normalize_name(root.prefix) in targets)
        # Codex names a skill that declares no name after the symlink's target.
        or (host == "codex" and os.path.islink(path) and _get_target_name(path) in targets)
    )
    return list(dict.fromkeys(matches))


def _can_match_command(root: SearchRoot, path: str, targets: set[str]) -> bool:
    name = root.get_command_name(path)
    is_named = normalize_name(name) in targets or normalize_name(root.prefix + name) in targets
    return is_named or any(can_match_name(path, targets, main) for main in list_main_files(path))


def _get_target_name(path: str) -> str:
    return normalize_name(os.path.basename(os.path.realpath(path)))
