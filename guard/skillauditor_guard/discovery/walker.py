"""Finds the skill directories under a search root, to the depth that its host searches."""

import os
from collections.abc import Callable, Iterator

from skillauditor_guard.discovery.names import list_main_files
from skillauditor_guard.discovery.roots import SearchRoot, list_subdirectory_paths


class DirectoryWalker:
    """Searches roots, and caches the listings because hosts share directories.

    `is_leaf` returns whether a skill contains no other skill. A caller that reads each skill anyway
    can pass it to avoid listing that skill's directory.
    """

    def __init__(self, is_leaf: Callable[[str], bool] | None = None) -> None:
        self._is_leaf = is_leaf
        self._listings: dict[str, tuple[bool, list[str], list[str]]] = {}
        self._results: dict[tuple[object, ...], list[str]] = {}

    def find_skill_directories(self, host: str, root: SearchRoot) -> list[str]:
        """Return the directories under `root` that `host` treats as skills."""
        if root.is_commands_directory:
            return list(filter(list_main_files, walk_directories(root.path)))
        if root.max_depth > 2:
            return self._search_recursively(root, allow_nested=host != "openclaw")
        main_file = "skill.py" if host == "skillware" else "SKILL.md"
        include_root = host == "gemini" or root.tier == "external" or bool(root.prefix)
        if (key := (root.path, root.max_depth, main_file)) not in self._results:
            level, skills = [root.path], []
            for _ in range(root.max_depth):
                level = [path for parent in level for path in list_subdirectory_paths(parent)]
                skills += [path for path in level if self._has_main_file(path, main_file)]
            self._results[key] = skills
        is_root_skill = include_root and self._has_main_file(root.path, main_file)
        return [root.path] * is_root_skill + self._results[key]

    def _has_main_file(self, directory: str, main_file: str) -> bool:
        if main_file == "SKILL.md" and directory in self._listings:
            return self._listings[directory][0]
        return os.path.isfile(f"{directory}/{main_file}")

    def _search_recursively(self, root: SearchRoot, *, allow_nested: bool) -> list[str]:
        if (key := (root.path, root.max_depth, allow_nested)) in self._results:
            return self._results[key]
        skills = self._results[key] = []
        # Breadth first, so that a directory with two paths is walked from the shallower one.
        queue, followed = [(root.path, 0)], set()
        for directory, depth in queue:
            listing = self._listings.get(directory) or self._list_directory(directory)
            is_skill, directories, links = listing
            if is_skill:
                skills.append(directory)
            if depth < root.max_depth and (allow_nested or not (is_skill and depth)):
                for path in directories:
                    queue.append((path, depth + 1))
                for link in links:
                    if (real_path := os.path.realpath(link)) not in followed:
                        followed.add(real_path)
                        queue.append((link, depth + 1))
                    elif not depth:  # an alias, which a quarantine must move too
                        queue.append((link, root.max_depth))
        return skills

    def _list_directory(self, directory: str) -> tuple[bool, list[str], list[str]]:
        """Return whether `directory` is a skill, and its visible subdirectories and symlinks."""
        if self._is_leaf and os.path.isfile(f"{directory}/SKILL.md") and self._is_leaf(directory):
            return self._listings.setdefault(directory, (True, [], []))
        is_skill, directories, links = False, [], []
        try:
            with os.scandir(directory) as entries:
                for entry in entries:
                    name = entry.name
                    if entry.is_dir(follow_symlinks=False):
                        if name[0] != ".":
                            directories.append(entry.path)
                    elif entry.is_symlink() and os.path.isdir(entry):
                        if name[0] != ".":
                            links.append(entry.path)
                    elif name == "SKILL.md":
                        is_skill = True
                    elif name.lower() == "skill.md":  # for case-insensitive file systems
                        is_skill = os.path.isfile(f"{directory}/SKILL.md")
        except OSError, ValueError:
            is_skill = os.path.isfile(f"{directory}/SKILL.md")
        directories.sort()
        links.sort()
        self._listings[directory] = listing = is_skill, directories, links
        return listing


def walk_directories(root: str) -> Iterator[str]:
    """Yield `root` and every directory below it, including hidden and symlinked ones."""
    queue, visited = [root] if os.path.isdir(root) else [], set()
    for directory in queue:
        yield directory
        if (real_path := os.path.realpath(directory)) not in visited:
            visited.add(real_path)
            queue += list_subdirectory_paths(directory)
