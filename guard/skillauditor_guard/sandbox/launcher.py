"""The first program in the sandbox. It applies Landlock and seccomp, then executes the command.

It runs as a script without site packages. Its request arrives over a socket, so that no secret is
in an argument list and no declared variable can affect bubblewrap or this interpreter.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import marshal
import os
import sys
from errno import ENOSYS, EOPNOTSUPP
from struct import pack

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_CLOSE_RANGE, _MAX_DESCRIPTOR = 436, 2**32 - 1
_EXECUTE, _WRITE_FILE, _REFER, _TRUNCATE = 1, 2, 1 << 13, 1 << 14
_VERSION_FLAG, _REFER_SINCE, _TRUNCATES_SINCE = 1, 2, 3
_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32
_LANDLOCK_ERRORS = {
    ENOSYS: "Landlock is not in this kernel; Linux 5.19 with CONFIG_SECURITY_LANDLOCK is required",
    EOPNOTSUPP: "Landlock is disabled; add `landlock` to the kernel's `lsm=` boot parameter",
}

_libc = ctypes.CDLL(None, use_errno=True)


def _call_kernel(operation: str, *arguments: int | bytes | None) -> int:
    result: int = _libc.syscall(
        *(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    )
    if result < 0:
        raise OSError(f"{operation}: {os.strerror(ctypes.get_errno())}")
    return result


def _get_landlock_version() -> int:
    """Return Landlock's ABI version. Raise `OSError` if Landlock is unavailable or too old."""
    try:
        version = _call_kernel("landlock_create_ruleset", _CREATE_RULESET, None, 0, _VERSION_FLAG)
    except OSError as error:
        message = _LANDLOCK_ERRORS.get(ctypes.get_errno(), f"Landlock is unavailable ({error})")
        raise OSError(message) from error
    if version < _REFER_SINCE:
        raise OSError(f"Landlock has ABI version {version}; version 2 (Linux 5.19) is required")
    return version


def _apply_landlock(version: int, executable: list[str], writable: list[str]) -> None:
    operation = "Landlock"
    # No mount protects a file that is passed as standard input, and /proc/self/fd exposes it.
    if version < _TRUNCATES_SINCE and os.path.isfile(0):
        raise OSError("before Linux 6.2 it could empty a file given as input; use a pipe")
    write = _WRITE_FILE | (_TRUNCATE if version >= _TRUNCATES_SINCE else 0)
    ruleset = _call_kernel(operation, _CREATE_RULESET, pack("Q", _EXECUTE | write | _REFER), 8, 0)

    def allow(descriptor: int, access: int) -> None:
        _call_kernel(operation, _ADD_RULE, ruleset, 1, pack("=Qi", access, descriptor), 0)

    for paths, access in ((executable, _EXECUTE), (writable, write), (["/"], _REFER)):
        for path in paths:
            allow(descriptor := os.open(path, os.O_PATH), access)
            os.close(descriptor)
    for stream in (1, 2):  # for /dev/stdout
        try:
            allow(stream, write)
        except OSError:  # a pipe neither accepts nor needs a rule
            continue
    _call_kernel(operation, _RESTRICT_SELF, ruleset, 0)


def _install_seccomp_filter(number: int, code: bytes) -> int:
    buffer = ctypes.create_string_buffer(code)
    program = pack("HP", len(code) // 8, ctypes.addressof(buffer))
    return _call_kernel("seccomp", number, _FILTER, _NEW_LISTENER | _WAIT_KILLABLE, program)


def _launch(channel: _socket.socket) -> None:
    request = marshal.loads(b"".join(iter(lambda: channel.recv(2**16), b"")))
    for path, file_id in request["mounted"].items():
        status = os.stat(path)
        if (status.st_dev, status.st_ino) != file_id:
            raise OSError(f"{path} was replaced while the sandbox was being built")
    landlock_version = _get_landlock_version()
    os.dup2(request["stderr"], 2)
    # The channel is descriptor 3. On builds of Python that lack close_range, os.closerange
    # would call close(2) on every number in the range.
    _call_kernel("close_range", _CLOSE_RANGE, channel.fileno() + 1, _MAX_DESCRIPTOR, 0)
    os.set_inheritable(channel.fileno(), False)
    listener = _socket.socket()
    listener.bind((b"0.0.0.0", request["port"]))  # the namespace has only its own loopback
    listener.listen(1024)
    _apply_landlock(landlock_version, request["executable"], request["writable"])
    descriptors = pack(
        "ii", _install_seccomp_filter(request["seccomp"], request["filter"]), listener.fileno()
    )
    channel.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
    for ignored in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored, _signal.SIG_DFL)
    try:
        os.execve(request["program"], request["command"], request["env"])
    except OSError as error:
        print(f"{request['program']!r}: {error.strerror}", file=sys.stderr)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


if __name__ == "__main__":
    _channel = _socket.socket(fileno=int(sys.argv[1]))
    try:
        _launch(_channel)
    except (OSError, ValueError) as _error:
        _channel.sendall(os.fsencode(str(_error)))
        os._exit(1)
