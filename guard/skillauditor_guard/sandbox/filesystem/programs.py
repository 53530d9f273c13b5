"""Finds the declared programs, and the files that each needs to start."""

import os
import sys
from contextlib import suppress
from struct import error as struct_error
from struct import unpack_from

from skillauditor.permissions import ANY, FORBIDDEN_PROGRAMS, Permissions
from skillauditor.permissions.model import SHELLS
from skillauditor_guard.paths import find_nearest_ancestor, is_within_any
from skillauditor_guard.sandbox.paths import SYSTEM_DIRECTORIES, resolve_symlink_chain
from skillauditor_guard.sandbox.protected_paths.rules import ProtectedPaths

_DEFAULT_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
# Directories of the helper programs that these programs execute in normal use.
_HELPERS = {
    "git": ("lib/git-core", "libexec/git-core"),
    **dict.fromkeys(("cc", "c++", "gcc", "g++"), ("lib/gcc", "libexec/gcc")),
}
# A conda prefix has its own OpenSSL, which reads these instead of /etc/ssl. None holds a key.
_OPENSSL_FILES = ("cacert.pem", "cert.pem", "certs", "openssl.cnf")
_PT_INTERP = 3


class ProgramAllowlist:
    """The programs that the command may execute."""

    def __init__(self, permissions: Permissions, protected_paths: ProtectedPaths) -> None:
        self._protections = protected_paths
        # Skip version managers' shims, which need the manager and a shell.
        user_path = [
            path
            for path in os.get_exec_path()
            if path.startswith("/") and not path.endswith("/shims")
        ]
        self._search_directories = list(dict.fromkeys([*user_path, *_DEFAULT_PATH]))
        self._used_directories = set(_DEFAULT_PATH)
        self._declared = permissions.programs
        self.allows_any_program = ANY in permissions.programs
        self.executable_paths = {
            path for path in SYSTEM_DIRECTORIES if self.allows_any_program and os.path.isdir(path)
        }
        self.loader_paths: set[str] = set()
        """Interpreters that only the kernel may start, on behalf of an allowed program."""
        self.required_paths: set[str] = set()
        """The files, symlinks and directories to mount read-only."""
        self.launcher_python = resolve_symlink_chain(sys.executable)[-1]
        self._expose_path(self.launcher_python)
        self._add_interpreters(self.launcher_python)
        self._add_loader("/usr/bin/env")
        for name in (*permissions.programs, *(SHELLS if permissions.shell else ())):
            self.allow_program(name)
        if permissions.shell:
            self.allow_program("/bin/sh")

    @property
    def search_path(self) -> str:
        """The value of PATH in the sandbox."""
        return os.pathsep.join(
            directory
            for directory in self._search_directories
            if directory in self._used_directories
        )

    def find_program(self, name: str) -> str | None:
        """Return the path of the executable `name` on the host, or None."""
        for path in (
            [name]
            if "/" in name
            else [f"{directory}/{name}" for directory in self._search_directories]
        ):
            if os.access(path, os.X_OK) and os.path.isfile(path):
                return path
        return None

    def is_allowed(self, real_path: str) -> bool:
        """Return whether the command may execute `real_path`."""
        name = os.path.basename(real_path)
        is_loader = name.startswith("ld-") and ".so" in name  # a loader can run any file
        return (
            bool(find_nearest_ancestor(real_path, self.executable_paths))
            and not is_loader
            and name not in FORBIDDEN_PROGRAMS
        )

    def is_bundled_binary_allowed(self, path: str) -> bool:
        """Return whether the manifest declares the skill's own binary at `path`."""
        return self.allows_any_program or os.path.basename(path) in self._declared

    def allow_program(self, name: str) -> None:
        """Allow `name` with its helpers and interpreters, unless it is forbidden or hidden."""
        if os.path.basename(name) in FORBIDDEN_PROGRAMS or not (path := self.find_program(name)):
            return
        real_path = resolve_symlink_chain(path)[-1]
        if (
            protection := self._protections.get_effective_protection(real_path)
        ) and protection.is_hidden:
            return
        self._used_directories.add(os.path.dirname(path))
        self._expose_path(path)
        if real_path not in self.executable_paths:
            self.executable_paths.add(real_path)
            prefix = os.path.dirname(os.path.dirname(real_path))
            helpers = [f"{prefix}/{helper}" for helper in _HELPERS.get(os.path.basename(name), ())]
            self.executable_paths.update(
                resolve_symlink_chain(helper)[-1] for helper in helpers if os.path.isdir(helper)
            )
            self._add_interpreters(real_path)

    def _add_loader(self, name: str) -> None:
        if (
            name.startswith("/")
            and self.find_program(name)
            and (real_path := resolve_symlink_chain(name)[-1]) not in self.loader_paths
        ):
            if (
                protection := self._protections.get_effective_protection(real_path)
            ) and protection.is_hidden:
                return
            self.loader_paths.add(real_path)
            self._expose_path(name)
            self._add_interpreters(real_path)

    def _add_interpreters(self, real_path: str) -> None:
        with suppress(OSError, struct_error), open(real_path, "rb") as file:
            head = file.read(4096)
            if words := parse_shebang(head):
                self._add_loader(words[0])
                if (name := get_script_interpreter(head)) != words[0]:
                    self.allow_program(name)
            elif head.startswith(b"\x7fELF\2\1"):
                start, size, count = unpack_from("Q14xHH", head, 32)
                for header_offset in range(start, start + size * count, size or 1):
                    kind, offset, length = unpack_from("I4xQ16xQ", head, header_offset)
                    if kind == _PT_INTERP:
                        name = os.fsdecode(os.pread(file.fileno(), min(length, 4096), offset))
                        self._add_loader(name.partition("\0")[0])

    def _expose_path(self, path: str) -> None:
        """Expose `path` and, outside the system directories, its libraries and CA certificates."""
        for step in resolve_symlink_chain(path):
            if (
                is_within_any(step, (*SYSTEM_DIRECTORIES, "/etc/alternatives"))
                or step in self.required_paths
            ):
                continue
            self.required_paths.add(step)
            prefix, directory = os.path.split(os.path.dirname(step))
            modules, packaged, _ = step.partition("/node_modules/")
            parts = [modules + "/node_modules"] if packaged else []
            if directory == "bin" and prefix != "/":
                parts += [f"{prefix}/{part}" for part in ("lib", "lib64", "libexec", "pyvenv.cfg")]
                if not os.path.islink(f"{prefix}/ssl"):  # a mount would follow it
                    parts += [f"{prefix}/ssl/{name}" for name in _OPENSSL_FILES]
            self.required_paths.update(part for part in parts if os.path.lexists(part))


def parse_shebang(content: bytes) -> list[str]:
    """Return the words of the `#!` line of `content`, or an empty list."""
    line = content[2:256].partition(b"\n")[0] if content.startswith(b"#!") else b""
    return os.fsdecode(line.partition(b"\0")[0]).split()


def get_script_interpreter(content: bytes) -> str:
    """Return a script's interpreter, skipping `env`, or an empty string for other content."""
    first, *rest = parse_shebang(content) or [""]
    if os.path.basename(first) != "env":
        return first
    return next((word for word in rest if word[0] != "-" and "=" not in word), first)
