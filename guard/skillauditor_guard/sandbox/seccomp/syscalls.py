"""Builds the seccomp filter, which denies some system calls and sends others to the supervisor."""

from errno import EACCES, ENOSYS, EPERM
from struct import pack

ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

# The system call numbers on x86-64 and on AArch64.
_NUMBERS = {
    "access": (21, None),
    "add_key": (248, 217),
    "bpf": (321, 280),
    "chmod": (90, None),
    "clone": (56, 220),
    "clone3": (435, 435),
    "connect": (42, 203),
    "creat": (85, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "getdents64": (217, 61),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "link": (86, None),
    "linkat": (265, 37),
    "lstat": (6, None),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "newfstatat": (262, 79),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "perf_event_open": (298, 241),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "request_key": (249, 218),
    "rmdir": (84, None),
    "seccomp": (317, 277),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "stat": (4, None),
    "statx": (332, 291),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "syslog": (103, 116),
    "truncate": (76, 45),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}

# These test whether a file exists. They are frequent, so they are intercepted only if needed.
STAT_SYSCALLS = ("access", "lstat", "stat", "faccessat", "faccessat2", "newfstatat", "statx")
# For each path of a call: the index of its directory descriptor, and the index of its name.
PATH_ARGUMENTS: dict[str, tuple[tuple[int | None, int], ...]] = {
    **dict.fromkeys(("open", "creat", "execve", "mkdir", "mknod", "rmdir"), ((None, 0),)),
    **dict.fromkeys(("unlink", "truncate", *STAT_SYSCALLS[:3]), ((None, 0),)),
    **dict.fromkeys(("openat", "execveat", "mkdirat", "mknodat", "unlinkat"), ((0, 1),)),
    **dict.fromkeys(STAT_SYSCALLS[3:], ((0, 1),)),
    **dict.fromkeys(("link", "symlink"), ((None, 1),)),
    **dict.fromkeys(("renameat", "renameat2"), ((0, 1), (2, 3))),
    "rename": ((None, 0), (None, 1)),
    "linkat": ((2, 3),),
    "symlinkat": ((1, 2),),
}
_OBSERVED_SYSCALLS = ("connect", "getdents64")
# A filter cannot inspect their arguments. On ENOSYS, programs fall back to the older calls.
_UNIMPLEMENTED_SYSCALLS = ("clone3", "io_uring_setup", "openat2")
_DENIED_SYSCALLS = (
    "add_key",
    "bpf",
    "keyctl",
    "perf_event_open",
    "request_key",
    "syslog",
    "userfaultfd",
)
_MODE_ARGUMENTS = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2, "mknod": 1, "mknodat": 2}
_MODE_ARGUMENTS |= {"creat": 1, "open": 2, "openat": 3}

_LOAD, _AND, _EQUAL, _AT_LEAST, _ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_ALLOW, _NOTIFY, _ERROR, _KILL = 0x7FFF0000, 0x7FC00000, 0x00050000, 0x80000000
_X32, _NEW_USER, _SET_ID, _CREATE_FLAGS = 0x40000000, 0x10000000, 0o6000, 0o20000100
_INET, _INET6, _NETLINK, _STREAM, _SEQPACKET = 2, 10, 16, 1, 5
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C


def get_syscall_numbers(architecture: str) -> dict[str, int]:
    """Return the number of each filtered system call that exists on `architecture`."""
    column = ARCHITECTURES[architecture][0]
    return {name: number for name, row in _NUMBERS.items() if (number := row[column]) is not None}


def build_filter(architecture: str, *, intercept_stat: bool) -> bytes:
    """Return the classic BPF program. A call for another architecture kills the process."""
    code = [
        _pack_op(_LOAD, 4),
        _pack_op(_EQUAL, ARCHITECTURES[architecture][1], 1),
        _pack_op(_RETURN, _KILL),
    ]
    code += [_pack_op(_LOAD, 0), _pack_op(_AT_LEAST, _X32, 0, 1), _pack_op(_RETURN, _KILL)]
    for name, number in get_syscall_numbers(architecture).items():
        if intercept_stat or name not in STAT_SYSCALLS:
            rule = _build_rule(name)
            code += [_pack_op(_EQUAL, number, 0, len(rule)), *rule]
    return b"".join([*code, _pack_op(_RETURN, _ALLOW)])


def _build_rule(name: str) -> list[bytes]:
    deny = _pack_op(_RETURN, _ERROR | EPERM)
    proceed = _pack_op(
        _RETURN, _NOTIFY if name in PATH_ARGUMENTS or name in _OBSERVED_SYSCALLS else _ALLOW
    )
    if name in _UNIMPLEMENTED_SYSCALLS:
        return [_pack_op(_RETURN, _ERROR | ENOSYS)]
    if name in _DENIED_SYSCALLS:
        return [deny]
    if name in _MODE_ARGUMENTS:  # a set-user-ID file would persist after the run
        rule = [
            _load_argument(_MODE_ARGUMENTS[name]),
            _pack_op(_ANY_BIT, _SET_ID, 0, 1),
            deny,
            proceed,
        ]
        if name in ("open", "openat"):  # their mode is undefined unless they create a file
            return [
                _load_argument(_MODE_ARGUMENTS[name] - 1),
                _pack_op(_ANY_BIT, _CREATE_FLAGS, 0, 3),
                *rule,
            ]
        return rule
    if name in ("clone", "unshare"):  # a new user namespace would restore capabilities
        return [_load_argument(0), _pack_op(_ANY_BIT, _NEW_USER, 0, 1), deny, proceed]
    if name == "ioctl":
        return [_load_argument(1), *_match_any((_TIOCSTI, _TIOCLINUX), deny, proceed)]
    if name == "socket":  # Unix sockets and vsock reach beyond a network namespace
        deny_access = _pack_op(_RETURN, _ERROR | EACCES)
        return [_load_argument(0), *_match_any((_INET, _INET6, _NETLINK), proceed, deny_access)]
    if name == "socketpair":  # one of a datagram pair can still send to any path
        return [
            _load_argument(1),
            _pack_op(_AND, 0xF),
            *_match_any((_STREAM, _SEQPACKET), proceed, deny),
        ]
    return [proceed]


def _match_any(values: tuple[int, ...], then: bytes, otherwise: bytes) -> list[bytes]:
    tests = [_pack_op(_EQUAL, value, len(values) - index) for index, value in enumerate(values)]
    return [*tests, otherwise, then]


def _load_argument(index: int) -> bytes:
    """Load the low 32 bits of an argument, which is all that the kernel reads for these calls."""
    return _pack_op(_LOAD, 16 + 8 * index)


def _pack_op(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return pack("HBBI", code, if_true, if_false, value)
