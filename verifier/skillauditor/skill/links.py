"""Rules for the symbolic links in a skill's directory."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from skillauditor.errors import SkillError
from skillauditor.skill.anomalies import list_parent_directories
from skillauditor.skill.identity import BYTECODE_DIRECTORY, GIT_DIRECTORY, IGNORED_FILE_NAMES
from skillauditor.skill.paths import crosses_procfs, is_within_directory
from skillauditor.util.text import escape_unprintable
lazy from skillauditor.skill.file_types import is_data_file


class Link(NamedTuple):
    """A symbolic link that the reader followed."""

    path: str
    """Relative to the skill's root, as the identity spells it."""
    location: str
    """The link's path on disk."""
    target: str
    """The fully resolved target."""


def resolve_link(location: str, path: str, ancestors: Sequence[str], boundary: str | None) -> Link:
    """Resolve the link at `location`, which was reached through the link targets `ancestors`.

    Raises:
        SkillError: The link is dangling, makes a loop, or leaves the directory `boundary`.
    """
    target, name = os.path.realpath(location), escape_unprintable(path)
    if boundary is not None:
        relative_path = os.path.relpath(target, os.path.realpath(boundary))
        if relative_path.split(os.sep)[0] in (os.pardir, GIT_DIRECTORY):
            raise SkillError(f"the link '{name}' leaves the skill; copy the file in")
    if not os.path.exists(target):
        raise SkillError(f"the link '{name}' points to nothing")
    parent = os.path.realpath(os.path.dirname(location))
    if target in ancestors or is_within_directory(target, parent):
        raise SkillError(f"the link '{name}' makes a loop")
    return Link(path, location, target)


def find_rejected_links(root: str, links: Sequence[Link], files: Mapping[str, bytes]) -> list[Link]:
    """Return the links that leave the hashed `files`, or that move code to another directory.

    Python and Node.js import from the directory of a script's real path, so the second kind
    changes what a script executes.
    """
    prefix = os.path.join(os.path.realpath(root), "")

    def is_hashed(link: Link) -> bool:
        parts = link.target.removeprefix(prefix).split(os.sep)
        is_excluded = (
            parts[0] == GIT_DIRECTORY
            or BYTECODE_DIRECTORY in parts
            or parts[-1] in IGNORED_FILE_NAMES
        )
        return link.target.startswith(prefix) and not (is_excluded or crosses_procfs(link.location))

    moved_paths = {
        link.path
        for link in links
        if is_hashed(link)
        and os.path.dirname(link.target) != os.path.realpath(os.path.dirname(link.location))
    }
    if moved_paths:
        code_paths = {path for path, content in files.items() if not is_data_file(path, content)}
        moved_paths &= code_paths | list_parent_directories(code_paths)
    return [link for link in links if link.path in moved_paths or not is_hashed(link)]


def find_farm_target(root: str, paths: Collection[str], links: Sequence[Link]) -> str | None:
    """Return the one other directory in which every file in `paths` has the same relative path.

    GNU Stow builds such link farms. The caller must still check the returned directory.
    """
    link_paths = {link.path for link in links}

    def is_below_link(path: str) -> bool:
        return not link_paths.isdisjoint(list_parent_directories([path]))

    if not all(path in link_paths or is_below_link(path) for path in paths):
        return None
    outermost = [link for link in links if not is_below_link(link.path)]
    targets = {os.sep + os.path.relpath(link.location, root): link.target for link in outermost}
    candidates = [
        target.removesuffix(suffix) for suffix, target in targets.items() if target.endswith(suffix)
    ]
    directory = min(candidates, key=len, default=None)
    if not directory or any(crosses_procfs(link.location) for link in outermost):
        return None
    is_farm = all(
        os.path.realpath(directory + suffix) == target for suffix, target in targets.items()
    )
    return directory if is_farm else None
