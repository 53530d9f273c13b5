"""Finds the protected paths in granted directories, and reverts any that the command creates.

A mount can protect only an existing path. The supervisor denies direct attempts to create one, but
a race can bypass the supervisor, so the scan after the run is what enforces the rule.
"""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
lazy from shutil import move

from skillauditor.permissions import Access
from skillauditor_guard.paths import find_nearest_ancestor, iter_ancestors
from skillauditor_guard.sandbox.errors import SandboxError
from skillauditor_guard.sandbox.protected_paths import git_config
from skillauditor_guard.sandbox.protected_paths.rules import (
    PROTECTED_GIT_FILES,
    REASON_INTERNAL,
    PathProtection,
    ProtectedPaths,
)

MAX_ENTRIES = 2_000_000
_CLOCK_SLACK_NS = 3 * 10**9  # some file systems have a timestamp resolution of two seconds
_LARGE_TREE_REASONS = (REASON_INTERNAL, "package-managers")


class ProtectedPathScanner:
    """Scans the granted `roots` for protected paths, before and after a run."""

    def __init__(
        self, roots: Mapping[str, Access], protected_paths: ProtectedPaths, skill: str
    ) -> None:
        self._roots, self._protections, self._skill = roots, protected_paths, skill
        self.protected_mounts: dict[str, PathProtection] = {}
        """The paths that a mount must cover."""
        self.protected_symlinks: dict[str, tuple[str, PathProtection]] = {}
        """Protected symlinks and their targets. A mount cannot cover a symlink."""
        self._directories: dict[str, tuple[int, list[str]]] = {}
        """The inode and the subdirectories of each writable directory."""
        self._hard_linked_files: dict[tuple[int, int], PathProtection] = {}
        self._remaining_entries = MAX_ENTRIES
        self._start_time_ns = time.time_ns() - _CLOCK_SLACK_NS

    def scan_grants(self, workspace: str) -> None:
        """Find the existing protected paths. Raise `SandboxError` above `MAX_ENTRIES` files."""
        if not self._roots:
            return
        for directory in sorted(
            {ancestor for path in (workspace, *self._roots) for ancestor in iter_ancestors(path)}
        ):
            self._follow_git(f"{directory}/.git")
        if protection := self._protections.get_descendant_protection(f"{workspace}/.git"):
            for referenced in git_config.find_referenced_paths(
                f"{workspace}/.git/config", workspace
            ):
                self._protections.protect_path(referenced, protection)
        for root in self._roots:
            if os.path.isdir(root):
                self._walk(root)
        self._protect_late_discoveries()
        if self._hard_linked_files:
            self._protect_hard_links()

    def _protect_late_discoveries(self) -> None:
        """Apply the protections that the walk added, which may affect paths it already visited."""
        for path, protection in self._protections.exact_paths.items():
            if os.access(path, os.F_OK, follow_symlinks=False):
                self._protect_existing_path(path, protection)
            elif (file := self._find_file_ancestor(path)) and (
                descendant_protection := self._protections.get_descendant_protection(file)
            ):
                # Otherwise it would be reverted as the command's file.
                self._protect_existing_path(file, descendant_protection)
        for root in self._roots:
            if root_protection := self._protections.get_effective_protection(root):
                self._protect_existing_path(root, root_protection)

    def _find_file_ancestor(self, path: str) -> str | None:
        return (
            next(filter(os.path.isfile, iter_ancestors(path)), None)
            if self._is_writable(path)
            else None
        )

    def _is_writable(self, path: str) -> bool:
        return self._roots.get(find_nearest_ancestor(path, self._roots) or "") == "write"

    def _walk(self, root: str) -> None:
        may_match, is_writable = self._protections.can_match_name, self._is_writable(root)
        pending: list[tuple[str, PathProtection | None]] = [(root, None)]
        while pending:
            directory, inherited = pending.pop()
            try:
                entries = self._list_entries(directory)
                inode = os.lstat(directory).st_ino if is_writable else 0
            except OSError:  # a directory that cannot be scanned is not granted
                self._protect_existing_path(directory, PathProtection(REASON_INTERNAL, True))
                continue
            subdirectories: list[str] = []
            if is_writable and not inherited:
                self._directories[directory] = inode, subdirectories
            is_worktrees = directory.endswith("/.git/worktrees")
            for entry in entries:
                protection = (
                    self._get_entry_protection(entry)
                    if may_match(entry.name) or is_worktrees
                    else None
                )
                if entry.name == ".git":
                    self._follow_git(entry.path)
                if protection and not (inherited and inherited.is_hidden):
                    self._protect_existing_path(entry.path, protection)
                effective = (
                    inherited if inherited and inherited.is_hidden else protection or inherited
                )
                if entry.is_file(follow_symlinks=False):
                    if inherited and inherited.reason not in _LARGE_TREE_REASONS:
                        self._record_hard_link(entry.path, inherited)
                elif entry.is_dir(follow_symlinks=False):
                    is_excluded = entry.path == self._skill or entry.path in self._roots
                    if not is_excluded and effective != PathProtection(REASON_INTERNAL, True):
                        pending.append((entry.path, effective))
                        subdirectories.append(entry.path)
                elif not entry.is_symlink():  # a socket, pipe or device gives access to the host
                    self._protect_existing_path(entry.path, PathProtection(REASON_INTERNAL, True))
                elif effective and effective.reason not in _LARGE_TREE_REASONS:
                    # The target of a protected symlink is a hook or a setting too.
                    self._protections.protect_path(
                        entry.path,
                        effective._replace(is_hidden=bool(protection and protection.is_hidden)),
                    )

    def _list_entries(self, directory: str) -> list[os.DirEntry[str]]:
        with os.scandir(directory) as listing:
            entries = list(listing)
        self._remaining_entries -= len(entries)
        if self._remaining_entries < 0:
            raise SandboxError(
                f"the granted directories contain over {MAX_ENTRIES:,} files; grant less"
            )
        return entries

    def _get_entry_protection(self, entry: os.DirEntry[str]) -> PathProtection | None:
        protection = self._protections.get_exact_protection(entry.path)
        return (
            protection
            if protection or entry.is_dir(follow_symlinks=False)
            else self._protections.get_descendant_protection(entry.path)
        )

    def _protect_existing_path(self, path: str, protection: PathProtection) -> None:
        if os.path.islink(path):
            if self._is_writable(os.path.dirname(path)):
                self.protected_symlinks[path] = os.readlink(path), protection
            return
        if find_nearest_ancestor(path, self._roots) and (
            protection.is_hidden or self._is_writable(path)
        ):
            self.protected_mounts[path] = (
                protection if protection.is_hidden else self.protected_mounts.get(path, protection)
            )
        self._record_hard_link(path, protection)

    def _record_hard_link(self, path: str, protection: PathProtection) -> None:
        with suppress(OSError):
            if (status := os.lstat(path)).st_nlink > 1 and os.path.isfile(path):
                self._hard_linked_files[status.st_dev, status.st_ino] = protection

    def _protect_hard_links(self) -> None:
        for root in self._roots:
            paths = (
                f"{directory}/{name}" for directory, _, names in os.walk(root) for name in names
            )
            for path in paths if os.path.isdir(root) else [root]:
                with suppress(OSError):
                    status = os.lstat(path)
                    if protection := self._hard_linked_files.get((status.st_dev, status.st_ino)):
                        self._protections.protect_path(path, protection)
                        self._protect_existing_path(path, protection)

    def _follow_git(self, path: str) -> None:
        """Protect the settings and hooks of the repository at `path`, wherever they are stored."""
        if not os.path.lexists(path) or not (
            protection := self._protections.get_descendant_protection(path)
        ):
            return
        project = os.path.dirname(path)
        if os.path.isfile(path):
            path = os.path.join(project, git_config.read_gitdir_pointer(path))
        for name in PROTECTED_GIT_FILES:
            self._protections.protect_path(f"{path}/{name}", protection)
        for referenced in git_config.find_referenced_paths(f"{path}/config", project):
            self._protections.protect_path(referenced, protection)

    def revert_protected_writes(
        self, backup_directory: str
    ) -> Iterator[tuple[str, PathProtection, str]]:
        """Revert changes to protected paths, and yield each path, protection and outcome."""
        for number, (path, protection) in enumerate(list(self._iter_created_paths())):
            try:
                yield (
                    path,
                    protection,
                    f"moved to {_move_out(path, f'{backup_directory}/{number}')}",
                )
            except OSError as error:
                yield path, protection, f"STILL THERE, remove it yourself ({error.strerror})"
        for path, (target, protection) in self.protected_symlinks.items():
            if not os.path.lexists(path):
                with suppress(OSError):
                    _ensure_access(os.path.dirname(path), os.W_OK)
                    os.symlink(target, path)
                    yield path, protection, "the link was restored"

    def _iter_created_paths(self) -> Iterator[tuple[str, PathProtection]]:
        pending = [root for root in self._roots if root in self._directories]
        while pending:
            directory = pending.pop()
            if directory in self.protected_mounts or directory == self._skill:
                continue
            try:
                status = os.lstat(directory)
                inode, subdirectories = self._directories.get(directory, (None, []))
                if status.st_ino == inode and status.st_ctime_ns < self._start_time_ns:
                    pending += subdirectories  # no entry of the directory has changed
                    continue
                _ensure_access(directory, os.R_OK | os.X_OK)
                with os.scandir(directory) as listing:
                    entries = list(listing)
            except FileNotFoundError:
                continue
            except OSError:  # nested too deeply to scan
                yield directory, PathProtection(REASON_INTERNAL, True)
                continue
            for entry in entries:
                if entry.path in self.protected_mounts or self._is_original_symlink(entry):
                    continue
                if protection := self._get_entry_protection(entry):
                    if entry.path != self._skill:
                        yield entry.path, protection
                elif entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)

    def _is_original_symlink(self, entry: os.DirEntry[str]) -> bool:
        original = self.protected_symlinks.get(entry.path)
        return original is not None and entry.is_symlink() and os.readlink(entry) == original[0]


def _ensure_access(directory: str, access: int) -> None:
    """Restore the owner's access, which the command may have removed to prevent the scan."""
    if not os.access(directory, access):
        os.chmod(directory, os.stat(directory).st_mode | 0o700)


def _move_out(path: str, destination: str) -> str:
    """Move `path` instead of deleting it, since the user may have created it during the run."""
    _ensure_access(directory := os.path.dirname(path), os.W_OK)
    # The rename deactivates the file even if the move fails.
    os.rename(path, renamed := f"{directory}/undone-{os.urandom(6).hex()}")
    try:
        os.makedirs(os.path.dirname(destination), 0o700, exist_ok=True)
        return str(move(renamed, destination))
    except OSError, RecursionError:
        return renamed
