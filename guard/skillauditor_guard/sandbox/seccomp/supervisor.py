"""Receives seccomp notifications, and responds with the decisions of `SyscallPolicy`."""

import _socket
import os
from contextlib import suppress
from errno import EACCES, ENOENT
from fcntl import ioctl
from struct import pack, unpack

from skillauditor_guard.sandbox.network.host_map import PROXY_PORT
from skillauditor_guard.sandbox.seccomp import syscalls
from skillauditor_guard.sandbox.seccomp.policy import SyscallPolicy
from skillauditor_guard.sandbox.seccomp.tracee import Tracee, truncate_to_int32

_RECEIVE, _SEND, _ID_VALID = 0xC0502100, 0xC0182101, 0x40082102
_ADD_DESCRIPTOR, _SET_FLAGS = 0x40182103, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = 1
_ADDFD_FLAG_SEND = _RENAME_EXCHANGE = 2
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_SYSTEM_PREFIXES = ("/usr/", "/lib/", "/sys/")


class Supervisor:
    """Handles the system calls that the seccomp filter suspends."""

    def __init__(self, notifications: int, policy: SyscallPolicy) -> None:
        self._notifications, self._policy = notifications, policy
        self._names = {
            number: name
            for name, number in syscalls.get_syscall_numbers(os.uname().machine).items()
        }
        self._notification_id = 0
        with suppress(OSError):  # an optimization, available since Linux 6.6
            ioctl(notifications, _SET_FLAGS, _SYNC_WAKE_UP)

    def handle_notification(self) -> None:
        """Receive one notification and respond to it."""
        request = bytearray(80)
        try:
            ioctl(self._notifications, _RECEIVE, request)
        except OSError:  # the caller was interrupted
            return
        self._notification_id, pid, number, *arguments = unpack("QI4xi12x6Q", request)
        name = self._names[number]
        try:
            errno = self._decide(Tracee(pid), name, arguments)
        except OSError, OverflowError, ValueError:
            # A call that cannot be checked may continue only if it modifies nothing.
            errno = EACCES if _can_modify(name, arguments) else None
        response = pack(
            "QqiI", self._notification_id, 0, -(errno or 0), _CONTINUE if errno is None else 0
        )
        with suppress(OSError):  # the caller exited, or already received a descriptor
            ioctl(self._notifications, _SEND, response)

    def _decide(self, tracee: Tracee, name: str, arguments: list[int]) -> int | None:
        if name == "getdents64":
            self._policy.check_listing(
                tracee.read_proc_link(f"fd/{truncate_to_int32(arguments[0])}"), tracee
            )
            return None
        if name == "connect":
            self._redirect_connection(tracee, arguments[1])
            return None
        paths = [
            tracee.read_path_argument(
                arguments[path_index], None if dirfd_index is None else arguments[dirfd_index]
            )
            for dirfd_index, path_index in syscalls.PATH_ARGUMENTS[name]
        ]
        if name.startswith("exec"):
            real_path, exists = tracee.resolve_path(paths[0], follow_symlinks=True)
            # Never defer to the kernel, which would follow /proc/self/fd to an in-memory file.
            return self._policy.check_execute(paths[0], real_path) if exists else ENOENT
        if name in syscalls.STAT_SYSCALLS:
            is_empty_path = not tracee.read_memory(
                arguments[syscalls.PATH_ARGUMENTS[name][0][1]], 1
            ).strip(b"\0")
            return None if is_empty_path else self._policy.check_stat(os.path.normpath(paths[0]))
        if name in ("open", "openat", "creat", "truncate"):
            return self._check_open(tracee, paths[0], _get_open_flags(name, arguments))
        resolved = [tracee.resolve_path(path, follow_symlinks=False) for path in paths]
        real_path, exists = resolved[0]
        if name.startswith("mkdir"):
            return self._policy.check_mkdir(real_path, exists)
        if name.startswith(("link", "symlink", "mknod")):
            return None if exists else self._policy.check_create_entry(real_path)
        if not exists:  # there is nothing to remove or to rename
            return None
        if name.startswith("rename"):
            is_exchange = name == "renameat2" and arguments[4] & _RENAME_EXCHANGE
            errno = self._policy.check_rename(real_path, resolved[1][0])
            return errno or (self._policy.check_create_entry(real_path) if is_exchange else None)
        return self._policy.check_remove(real_path)

    def _check_open(self, tracee: Tracee, path: str, flags: int) -> int | None:
        if not flags & _WRITE_FLAGS and path.startswith(_SYSTEM_PREFIXES) and "/.." not in path:
            return None
        real_path, exists = tracee.resolve_path(path, follow_symlinks=True)
        if not flags & os.O_CREAT and (errno := self._policy.check_stat(real_path)):
            return errno
        if not flags & _WRITE_FLAGS:
            return self._policy.check_read(real_path, exists)
        errno = self._policy.check_write(real_path, tracee)
        if not errno and self._policy.claim_placeholder_file(real_path) and flags & os.O_EXCL:
            self._inject_descriptor(real_path, flags)
        return errno

    def _inject_descriptor(self, path: str, flags: int) -> None:
        """Respond with a descriptor for a placeholder file, for which O_EXCL would fail.

        It is opened in this process's mount namespace. In the caller's, a parent directory may have
        been replaced by a symlink.
        """
        file = os.open(path, flags & (os.O_ACCMODE | os.O_APPEND) | os.O_NOFOLLOW)
        try:
            request = pack(
                "QIIII", self._notification_id, _ADDFD_FLAG_SEND, file, 0, flags & os.O_CLOEXEC
            )
            ioctl(self._notifications, _ADD_DESCRIPTOR, request)
        finally:
            os.close(file)

    def _redirect_connection(self, tracee: Tracee, pointer: int) -> None:
        """Rewrite the address of a connection to a declared host, so that it reaches the proxy."""
        address = tracee.read_memory(pointer, 24).ljust(24, b"\0")
        family, port = address[0], int.from_bytes(address[2:4])
        raw = address[4:8] if family == _socket.AF_INET else address[8:]
        if not (route := self._policy.route_connection(_socket.inet_ntop(family, raw), port)):
            return
        head = address[:2] + PROXY_PORT.to_bytes(2)
        if family == _socket.AF_INET6:
            head, route = head + bytes(4), f"::ffff:{route}"
        memory = tracee.open_memory(os.O_WRONLY)
        try:
            # If the caller has exited, another process may have reused its ID.
            ioctl(self._notifications, _ID_VALID, pack("Q", self._notification_id))
            os.pwrite(memory, head + _socket.inet_pton(family, route), pointer)
        finally:
            os.close(memory)


def _get_open_flags(name: str, arguments: list[int]) -> int:
    if name in ("open", "openat"):
        return arguments[syscalls.PATH_ARGUMENTS[name][0][1] + 1]
    return os.O_WRONLY | (os.O_CREAT if name == "creat" else 0)


def _can_modify(name: str, arguments: list[int]) -> bool:
    is_observed_only = name in syscalls.STAT_SYSCALLS or name not in syscalls.PATH_ARGUMENTS
    return not is_observed_only and bool(_get_open_flags(name, arguments) & _WRITE_FLAGS)
