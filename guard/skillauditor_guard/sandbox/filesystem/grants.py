"""Resolves a manifest's path rules to the files and directories to mount."""

import os
from collections.abc import Iterator
from contextlib import suppress

from skillauditor.permissions import Access, Permissions, expand_path_rule, is_glob, is_path_covered
from skillauditor_guard.paths import find_nearest_ancestor, is_within_any
from skillauditor_guard.sandbox.denials import DenialLog
from skillauditor_guard.sandbox.filesystem.placeholders import MountPlaceholders
from skillauditor_guard.sandbox.paths import (
    KERNEL_DIRECTORIES,
    SYSTEM_DIRECTORIES,
    PathRoots,
    resolve_symlink_chain,
)
from skillauditor_guard.sandbox.protected_paths.rules import ProtectedPaths


class GrantResolver:
    """Collects in `roots` the paths to mount, with their access mode."""

    def __init__(
        self,
        path_roots: PathRoots,
        protected_paths: ProtectedPaths,
        denials: DenialLog,
        placeholders: MountPlaceholders,
    ) -> None:
        self._path_roots, self._protections = path_roots, protected_paths
        self._denials, self._placeholders = denials, placeholders
        self.roots: dict[str, Access] = {}
        self.file_ids: dict[str, tuple[int, int]] = {}
        """The device and inode of each root, which the launcher compares with the mounted ones."""

    def resolve_grants(self, permissions: Permissions) -> None:
        """Add a root for each granted path that no other root already covers."""
        rules_by_access: tuple[tuple[Access, tuple[str, ...]], ...]
        rules_by_access = ("write", permissions.write), ("read", permissions.read)
        for access, rules in rules_by_access:
            paths = {path: rule for rule in rules for path in self._expand_rule(rule)}
            for path in sorted(paths):
                if not find_nearest_ancestor(path, self.roots):
                    self._grant(access, path, paths[path])

    def _expand_rule(self, rule: str) -> Iterator[str]:
        if (
            rule.partition("/")[0] in ("$SKILL", "$TMP")
            or rule == "/tmp"
            or is_within_any(rule, KERNEL_DIRECTORIES)
        ):
            return
        first, *parts = rule.split("/")
        base = expand_path_rule(first, self._path_roots.variables).rstrip("/")
        while parts and not is_glob(parts[0]):
            base += "/" + parts.pop(0)
        if not parts:
            yield base or "/"
            return
        pending = [(base, 1)]
        while pending:
            directory, depth = pending.pop()
            with suppress(OSError), os.scandir(directory or "/") as entries:
                for entry in entries:
                    if entry.is_symlink() or is_within_any(entry.path, KERNEL_DIRECTORIES):
                        continue
                    if is_path_covered("/".join(parts), entry.path[len(base) + 1 :]):
                        yield entry.path
                    elif entry.is_dir() and (depth < len(parts) or "**" in parts):
                        pending.append((entry.path, depth + 1))

    def _grant(self, access: Access, path: str, rule: str) -> None:
        if is_within_any(path, [self._path_roots.skill]) or (
            access == "read" and is_within_any(path, SYSTEM_DIRECTORIES)
        ):
            return
        if path == "/" or (
            access == "write" and is_within_any(path, (*SYSTEM_DIRECTORIES, "/etc"))
        ):
            self._denials.record_denial(
                "grant", rule, "it includes the system's files; name other directories"
            )
            return
        protection = self._protections.get_effective_protection(path)
        if protection and (protection.is_hidden or access == "write"):
            if not protection.is_hidden:
                self._grant("read", path, rule)
            return  # the supervisor reports any access to it
        if (real_path := resolve_symlink_chain(path)[-1]) != path:
            if not find_nearest_ancestor(real_path, self.roots) and not is_within_any(
                real_path, SYSTEM_DIRECTORIES
            ):
                protection = self._protections.get_effective_protection(real_path)
                remedy = self._denials.suggest_remedy(access, real_path, protection)
                target = self._path_roots.format_manifest_path(real_path)
                self._denials.record_denial("grant", f"{rule}, a link to {target}", remedy)
            return
        try:
            if access == "write":
                self._placeholders.create_placeholder(path)
            status = os.lstat(path)
        except OSError as error:
            if access == "write":
                self._denials.record_denial(
                    "grant", rule, f"it cannot be created: {error.strerror}"
                )
            return
        if os.path.isdir(path) or os.path.isfile(path):
            self.roots[path] = access
            self.file_ids[path] = status.st_dev, status.st_ino
