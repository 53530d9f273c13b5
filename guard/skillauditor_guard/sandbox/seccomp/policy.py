"""Decides which system calls to deny. A check returns an errno, 0 to fake success, or None.

None lets the call continue. Another thread can change a call's arguments after they were read, so
containment never depends on these checks. It depends on the mounts, Landlock, the network namespace
and the scan after the run.
"""

import os
from errno import EACCES, ENOENT, ENOTEMPTY
from itertools import takewhile

from skillauditor.skill.identity import Skill
from skillauditor_guard.paths import is_within_any
from skillauditor_guard.sandbox.denials import DenialLog
from skillauditor_guard.sandbox.filesystem.mounts import MountTable
from skillauditor_guard.sandbox.filesystem.placeholders import MountPlaceholders
from skillauditor_guard.sandbox.filesystem.programs import ProgramAllowlist, get_script_interpreter
from skillauditor_guard.sandbox.network.host_map import PROXY_PORT, LoopbackHostMap
from skillauditor_guard.sandbox.paths import KERNEL_DIRECTORIES, PathRoots, resolve_symlink_chain
from skillauditor_guard.sandbox.protected_paths.rules import ProtectedPaths
lazy from skillauditor_guard.sandbox.seccomp.tracee import Tracee

# The C library reads these files for every name lookup, which is reported separately.
_UNREPORTED_PATHS = (*KERNEL_DIRECTORIES, "/etc/resolv.conf", "/etc/host.conf", "/etc/gai.conf")
_MAX_TRACKED_PROCESSES = 1000


class SyscallPolicy:
    """Checks the command's system calls, and records the denials."""

    def __init__(
        self,
        skill: Skill,
        path_roots: PathRoots,
        mount_table: MountTable,
        protected_paths: ProtectedPaths,
        programs: ProgramAllowlist,
        denials: DenialLog,
        placeholders: MountPlaceholders,
        host_map: LoopbackHostMap,
    ) -> None:
        self._skill, self._path_roots, self._mounts = skill, path_roots, mount_table
        self._protections, self._programs, self._denials = protected_paths, programs, denials
        self._placeholders, self._host_map = placeholders, host_map
        self._listing_counts: dict[int, int] = {}
        self.has_placeholder_files = bool(placeholders.files)

    def check_stat(self, path: str) -> int | None:
        """Report an unclaimed placeholder file as missing."""
        return ENOENT if self._placeholders.is_unclaimed_file(path) else None

    def claim_placeholder_file(self, path: str) -> bool:
        """Mark a placeholder file as created by the command, and return whether it was one."""
        if is_unclaimed := self._placeholders.is_unclaimed_file(path):
            os.utime(path)
        return is_unclaimed

    def check_read(self, path: str, exists: bool) -> int | None:
        """Check a read of `path`. `exists` is whether the path exists in the sandbox."""
        if not exists and self._mounts.get_mount_kind(path) in ("read", "write"):
            path = resolve_symlink_chain(path)[-1]  # it may be a link out of the grant
        kind = self._mounts.get_mount_kind(path)
        is_withheld = kind == "hidden" or (not exists and kind in ("empty", "private"))
        if not is_withheld or not os.path.exists(path) or is_within_any(path, _UNREPORTED_PATHS):
            return None
        if is_within_any(self._path_roots.skill, [path]):  # an ancestor of the skill
            return None
        self._denials.record_path_denial(
            "read", path, self._protections.get_effective_protection(path)
        )
        return EACCES if kind == "hidden" else None

    def check_listing(self, path: str, tracee: Tracee) -> None:
        """Record a denial if the command lists a directory whose entries are not mounted."""
        if self._mounts.get_mount_kind(path) in ("empty", "hidden") and os.path.isdir(path):
            if path == self._path_roots.workspace and self._is_python_import_scan(tracee):
                return
            self._denials.record_path_denial(
                "read", path, self._protections.get_effective_protection(path)
            )

    def check_write(self, path: str, tracee: Tracee | None = None) -> int | None:
        """Check a write to `path`."""
        kind, protection = (
            self._mounts.get_mount_kind(path),
            self._protections.get_effective_protection(path),
        )
        if kind in ("private", "kernel") or (kind == "write" and not protection):
            return None
        # `git describe` and `git diff` try to refresh the index despite GIT_OPTIONAL_LOCKS.
        words = tracee.read_command_line() if tracee and path.endswith("/.git/index.lock") else []
        if {b"describe", b"diff"}.isdisjoint(words[1:2]):
            self._denials.record_path_denial("write", path, protection)
        return EACCES

    def check_remove(self, path: str) -> int | None:
        """Check the removal of `path`."""
        if path in self._mounts.pinned_directories:  # it contains a protected path
            return ENOTEMPTY
        if self._mounts.entries.get(path) != ("write", path):
            return self.check_stat(path) or self.check_write(path)
        # A mount point cannot be removed, but `rm -r out; mkdir out` must work.
        if os.path.isdir(path):
            with os.scandir(path) as entries:
                if any(entries):
                    return ENOTEMPTY
            self._placeholders.removed_directories.add(path)
            return 0
        return self.check_stat(path) or self.check_write(os.path.dirname(path))

    def check_create_entry(self, path: str) -> int | None:
        """Check a new link or a rename target, which must not be above a protected path."""
        if self._mounts.get_mount_kind(path) == "write" and (
            protection := self._protections.get_descendant_protection(path)
        ):
            self._denials.record_path_denial(
                "write", path, self._protections.get_effective_protection(path) or protection
            )
            return EACCES
        return self.check_write(path)

    def check_rename(self, old: str, new: str) -> int | None:
        """Check a rename of `old` to `new`."""
        if pinned := self._mounts.pinned_directories.get(
            old
        ) or self._mounts.pinned_directories.get(new):
            self._denials.record_path_denial("write", *pinned)
            return EACCES
        return self.check_write(old) or self.check_create_entry(new)

    def check_mkdir(self, path: str, exists: bool) -> int | None:
        """Check the creation of a directory, which succeeds once for a placeholder."""
        if not exists:
            return self.check_write(path)
        writable = (
            self._mounts.get_mount_kind(path) == "write"
            or path in self._mounts.write_grant_ancestors
        )
        return 0 if writable and self._placeholders.claim_directory(path) else None

    def check_execute(self, path: str, real_path: str) -> int | None:
        """Check the execution of `path`, which resolves to `real_path`."""
        if is_within_any(real_path, [self._path_roots.skill]):
            return self._check_skill_executable(real_path)
        if self._programs.is_allowed(real_path):
            return None
        name = os.path.basename(path)
        if self._mounts.get_mount_kind(real_path) in ("write", "private"):
            reason = "no line can: the command could have written this file"
            self._denials.record_denial(
                "program", self._path_roots.format_manifest_path(real_path), reason
            )
        else:
            program_path = self._programs.find_program(name)
            self._denials.record_program_denial(
                name if program_path and os.path.realpath(program_path) == real_path else real_path
            )
        return EACCES

    def route_connection(self, address: str, port: int) -> str | None:
        """Return the proxy address for a connection, or None to leave it in the sandbox."""
        address = address.removeprefix("::ffff:")
        if port == PROXY_PORT and address in self._host_map.destinations:
            return None
        name = self._host_map.get_hostname(address)
        is_loopback = address.startswith("127.") or address in ("::1", "::", "0.0.0.0")
        if (name or not is_loopback) and (
            route := self._host_map.allocate_address(name or address, port)
        ):
            return route
        if name:
            self._denials.record_host_denial(name, port, None)
        elif port == 53:
            reason = "declare the host by its whole name, or use the proxy in HTTPS_PROXY"
            self._denials.record_denial("socket", "for a name lookup", reason)
        elif not is_loopback:
            reason = "no line can, unless it declares this very address and port"
            self._denials.record_denial("socket", f"to {address} port {port}", reason)
        return None

    def _is_python_import_scan(self, tracee: Tracee) -> bool:
        """Detect the two calls with which Python, without a script, lists its working directory."""
        program, *words = tracee.read_command_line()
        options = takewhile(lambda word: word.startswith(b"-"), words)
        scriptless = words == [b""] or any(word in (b"-c", b"-m", b"-") for word in options)
        if not (scriptless and os.path.basename(program).startswith(b"python")):
            return False
        if len(self._listing_counts) > _MAX_TRACKED_PROCESSES:
            self._listing_counts.clear()
        self._listing_counts[tracee.pid] = count = self._listing_counts.get(tracee.pid, 0) + 1
        return count <= 2

    def _check_skill_executable(self, real_path: str) -> int | None:
        content = self._skill.files.get(real_path[len(self._path_roots.skill) + 1 :], b"")
        if name := get_script_interpreter(content):
            program_path = self._programs.find_program(name)
            if not program_path or is_within_any(
                target := os.path.realpath(program_path), [self._path_roots.skill]
            ):
                return None
            return self.check_execute(program_path, target)
        if not self._programs.is_bundled_binary_allowed(real_path):
            self._denials.record_program_denial(os.path.basename(real_path))
            return EACCES
        return None
