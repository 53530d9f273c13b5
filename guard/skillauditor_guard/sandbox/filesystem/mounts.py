"""Builds the command's file system as bubblewrap arguments."""

import os
from functools import cached_property
from typing import Literal, NamedTuple

from skillauditor_guard.paths import find_nearest_ancestor, is_within_any, iter_ancestors
from skillauditor_guard.sandbox.errors import SandboxError
from skillauditor_guard.sandbox.filesystem.grants import GrantResolver
from skillauditor_guard.sandbox.filesystem.programs import ProgramAllowlist
from skillauditor_guard.sandbox.paths import SYSTEM_DIRECTORIES, PathRoots
from skillauditor_guard.sandbox.protected_paths.rules import REASON_INTERNAL, PathProtection
from skillauditor_guard.sandbox.protected_paths.scanner import ProtectedPathScanner

MAX_MOUNTS = 2000

# The entries of /etc that ordinary programs read. None contains a secret.
_ETC_ENTRIES = """
    alternatives ca-certificates crypto-policies debian_version fonts gnutls group inputrc
    ld.so.cache locale.alias localtime magic mime.types nsswitch.conf os-release papersize passwd
    perl pki/ca-trust pki/tls/cert.pem pki/tls/certs pki/tls/openssl.cnf protocols services
    ssl/cert.pem ssl/certs ssl/openssl.cnf terminfo timezone
"""
_ETC_PREFIXES = ("python3", "java-")

MountKind = Literal["read", "write", "private", "empty", "hidden", "link", "kernel"]


class Mount(NamedTuple):
    """One mount. `source` is a host path, a symlink target or a bubblewrap option."""

    kind: MountKind
    source: str = ""


class MountTable:
    """The sandbox's mounts, keyed by mount point."""

    def __init__(
        self,
        path_roots: PathRoots,
        grants: GrantResolver,
        scanner: ProtectedPathScanner,
        programs: ProgramAllowlist,
        scratch_directory: str,
    ) -> None:
        """Build the table. `scratch_directory` has `skill`, `hosts` and an unreadable `blank`."""
        self.entries = {"/proc": Mount("kernel", "--proc"), "/dev": Mount("kernel", "--dev")}
        self.entries |= dict.fromkeys(("/tmp", "/dev/shm"), Mount("private"))
        self.entries |= {path: Mount(access, path) for path, access in grants.roots.items()}
        self.pinned_directories: dict[str, tuple[str, PathProtection]] = {}
        """Directories that cannot be renamed, each with a protected path that it contains."""
        etc = [
            *_ETC_ENTRIES.split(),
            *(name for name in os.listdir("/etc") if name.startswith(_ETC_PREFIXES)),
        ]
        for path in (*SYSTEM_DIRECTORIES, *(f"/etc/{name}" for name in etc)):
            if os.path.exists(path) and not find_nearest_ancestor(path, grants.roots):
                self._expose_path(path)
        self.entries.setdefault("/etc/hosts", Mount("read", f"{scratch_directory}/hosts"))
        for path, protection in sorted(scanner.protected_mounts.items()):
            if self.get_mount_kind(path) == "hidden" or is_within_any(path, [path_roots.skill]):
                continue
            if protection.is_hidden:
                self.entries[path] = Mount(
                    "hidden", "" if os.path.isdir(path) else f"{scratch_directory}/blank"
                )
            elif self.get_mount_kind(path) == "write":
                self.entries[path] = Mount("read", path)
        for path in sorted(programs.required_paths):
            kind = self.get_mount_kind(path)
            if kind not in ("read", "hidden") and not (kind == "write" and os.path.islink(path)):
                self._expose_path(path)
        self.entries = {
            point: mount
            for point, mount in self.entries.items()
            if not is_within_any(point, [path_roots.skill])
        }
        self.entries[path_roots.skill] = Mount("read", f"{scratch_directory}/skill")
        for path in sorted({path_roots.home, path_roots.workspace} - {"/", "/tmp"}):
            if self.get_mount_kind(path) in ("private", "empty"):
                self.entries[path] = Mount("empty")
        self._pin_directories(grants, scanner)

    def get_mount_kind(self, path: str) -> MountKind:
        """Return the kind of the innermost mount that contains `path`."""
        mount = find_nearest_ancestor(path, self.entries)
        return self.entries[mount].kind if mount else "empty"

    @cached_property
    def write_grant_ancestors(self) -> set[str]:
        """Each write grant and the directories above it."""
        return {
            ancestor
            for path, mount in self.entries.items()
            if mount.kind == "write"
            for ancestor in iter_ancestors(path)
        }

    def list_writable_paths(self) -> list[str]:
        """Return the paths that Landlock must allow writes to."""
        return [
            "/dev",
            *(path for path, mount in self.entries.items() if mount.kind in ("write", "private")),
        ]

    def build_bubblewrap_arguments(self) -> list[str]:
        """Return the mount options. Raise `SandboxError` if there are over `MAX_MOUNTS`."""
        if len(self.entries) + len(self.pinned_directories) > MAX_MOUNTS:
            raise SandboxError(f"the manifest's paths need over {MAX_MOUNTS:,} mounts; grant less")
        arguments, read_only = [], ["/proc", "/"]
        for path, (kind, source) in sorted(self.entries.items()):
            if kind == "kernel":
                arguments += [source, path]
            elif kind == "link":
                arguments += ["--symlink", source, path]
            elif kind == "write":
                # A mount point cannot be renamed, even under another mount. Mounting the grant
                # again on top keeps it one file system, so that renames within it work.
                pins = sorted(pin for pin in self.pinned_directories if is_within_any(pin, [path]))
                for target in [path, *pins, path] if pins else [path]:
                    arguments += ["--bind", target, target]
            elif source:
                arguments += ["--ro-bind", source, path]
            else:
                arguments += ["--tmpfs", path]
                read_only += [] if kind == "private" else [path]
        return arguments + [word for path in read_only for word in ("--remount-ro", path)]

    def _expose_path(self, path: str) -> None:
        if os.path.islink(path) and not path.startswith("/etc/"):
            self.entries[path] = Mount("link", os.readlink(path))
        else:
            self.entries[path] = Mount("read", path)

    def _pin_directories(self, grants: GrantResolver, scanner: ProtectedPathScanner) -> None:
        protections = {
            path: scanner.protected_mounts.get(path, PathProtection(REASON_INTERNAL, False))
            for path in self.entries
        }
        protections |= {
            path: protection for path, (_, protection) in scanner.protected_symlinks.items()
        }
        for path, protection in protections.items():
            for directory in iter_ancestors(os.path.dirname(path)):
                if self.get_mount_kind(directory) == "write" and directory not in grants.roots:
                    self.pinned_directories.setdefault(directory, (path, protection))
