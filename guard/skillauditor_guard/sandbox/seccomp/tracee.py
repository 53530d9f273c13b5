"""Accesses the memory, descriptors and file system of a thread that seccomp has suspended."""

import os
from errno import ENAMETOOLONG

from skillauditor_guard.sandbox.paths import resolve_symlink_chain

_AT_FDCWD, _MAX_PATH = -100, 4096
_PROC_SELF_PATHS = ("/proc/self", "/proc/thread-self")


class Tracee:
    """A suspended thread, accessed through /proc."""

    def __init__(self, pid: int) -> None:
        self.pid, self._proc_directory = pid, f"/proc/{pid}"

    def read_proc_link(self, name: str) -> str:
        """Return the target of a link in the thread's /proc directory, such as `cwd` or `fd/3`."""
        return os.readlink(f"{self._proc_directory}/{name}")

    def read_command_line(self) -> list[bytes]:
        """Return the arguments in the first 4 KiB of the command line."""
        with open(f"{self._proc_directory}/cmdline", "rb") as file:
            return file.read(_MAX_PATH).split(b"\0")

    def open_memory(self, flags: int) -> int:
        """Return a descriptor for the thread's memory."""
        return os.open(f"{self._proc_directory}/mem", flags)

    def read_memory(self, address: int, size: int) -> bytes:
        """Read up to `size` bytes at `address`."""
        memory = self.open_memory(os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def read_path_argument(self, address: int, dirfd: int | None) -> str:
        """Read the path at `address`, resolving a relative one against `dirfd` or the cwd."""
        path = (
            os.fsdecode(self.read_memory(address, _MAX_PATH).partition(b"\0")[0]) if address else ""
        )
        if path.startswith("/"):
            return path
        base = _AT_FDCWD if dirfd is None else truncate_to_int32(dirfd)
        start = self.read_proc_link("cwd" if base == _AT_FDCWD else f"fd/{base}")
        return f"{start}/{path}" if path else start

    def resolve_path(self, path: str, *, follow_symlinks: bool) -> tuple[str, bool]:
        """Resolve `path` in the thread's file system, and return it and whether it exists."""
        directory, _, name = path.rstrip("/").rpartition("/")
        if follow_symlinks or name in ("", ".", ".."):
            real_path = resolve_symlink_chain(path, self._read_link)[-1]
        else:
            real_path = (
                f"{resolve_symlink_chain(directory, self._read_link)[-1].rstrip('/')}/{name}"
            )
        if len(real_path) > _MAX_PATH:
            raise OSError(ENAMETOOLONG, os.strerror(ENAMETOOLONG))
        return real_path, os.access(self._get_host_path(real_path), os.F_OK, follow_symlinks=False)

    def _get_host_path(self, path: str) -> str:
        """Map `path` through /proc. Never write to it: a new symlink could lead to the host."""
        return f"{self._proc_directory}/root{path}"

    def _read_link(self, path: str) -> str:
        """Read a link as the thread would, since /proc/self would refer to this process."""
        if path in _PROC_SELF_PATHS:
            raise OSError
        if not (
            prefix := next((name for name in _PROC_SELF_PATHS if path.startswith(f"{name}/")), None)
        ):
            return os.readlink(self._get_host_path(path))
        link = self._proc_directory + path[len(prefix) :]
        if "/fd/" in link and not os.path.isdir(link):
            raise OSError  # an open file may be outside the sandbox, such as redirected output
        return os.readlink(link)


def truncate_to_int32(argument: int) -> int:
    """Return the signed C `int` in the low 32 bits of a register."""
    return (argument + 2**31) % 2**32 - 2**31
