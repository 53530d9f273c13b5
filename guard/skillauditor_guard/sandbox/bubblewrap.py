"""Starts bubblewrap, and supervises the sandbox until its last process exits."""

import _socket
import ctypes
import marshal
import os
import select
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from fcntl import F_DUPFD_CLOEXEC, fcntl
from struct import unpack

from skillauditor_guard.sandbox.errors import SandboxError
from skillauditor_guard.sandbox.network.host_map import PROXY_PORT
from skillauditor_guard.sandbox.prerequisites import describe_startup_failure
from skillauditor_guard.sandbox.seccomp import syscalls
from skillauditor_guard.sandbox.seccomp.policy import SyscallPolicy
lazy from skillauditor_guard.sandbox.network.proxy import Proxy
lazy from skillauditor_guard.sandbox.seccomp.supervisor import Supervisor

_ACCEPT_RETRY_SECONDS = 0.02
_SYS_PIDFD_OPEN = 434  # the same on every supported architecture
_CHANNEL, _STDERR, _SIGKILL = 3, 4, 9
_ISOLATION_FLAGS = (
    *("--unshare-user", "--unshare-ipc", "--unshare-pid", "--unshare-net", "--unshare-uts"),
    *("--unshare-cgroup-try", "--cap-drop", "ALL", "--new-session", "--die-with-parent"),
)


def run_supervised(
    command_line: Sequence[str],
    python: str,
    launch_request: Mapping[str, object],
    streams: Sequence[int],
    policy: SyscallPolicy,
    create_proxy: Callable[[], Proxy],
    timeout: float | None,
) -> int | None:
    """Run the sandbox, and return the command's exit code, or None after `timeout` seconds.

    `command_line` is `bwrap` and its mount options. Raise `SandboxError` if the start fails.
    """
    with open(os.path.join(os.path.dirname(__file__), "launcher.py")) as file:
        launcher = [python, "-ISBX", "utf8", "-c", file.read(), str(_CHANNEL)]
    architecture = os.uname().machine
    filter_code = syscalls.build_filter(architecture, intercept_stat=policy.has_placeholder_files)
    seccomp_options = {
        "seccomp": syscalls.get_syscall_numbers(architecture)["seccomp"],
        "filter": filter_code,
    }
    message = marshal.dumps(
        {**launch_request, **seccomp_options, "port": PROXY_PORT, "stderr": _STDERR}
    )
    with ExitStack() as stack:
        channel, child_channel = _socket.socketpair()
        stack.callback(channel.close)
        try:
            # Until the launcher is ready, standard error is the channel, which captures failures.
            child_descriptors = [
                *streams[:2],
                child_channel.fileno(),
                child_channel.fileno(),
                streams[2],
            ]
            pid = _spawn(
                [command_line[0], *_ISOLATION_FLAGS, *command_line[1:], "--", *launcher],
                child_descriptors,
            )
        finally:
            child_channel.close()
        received: list[int] = []
        try:
            with suppress(ConnectionError):
                channel.sendall(message, _socket.MSG_NOSIGNAL)
                channel.shutdown(_socket.SHUT_WR)
            received += _receive_descriptors(channel)
            # Only after receiving the descriptors: killing bwrap during setup would orphan its
            # child.
            stack.callback(os.close, pidfd := _open_pidfd(pid))
            handle_notification = Supervisor(received[0], policy).handle_notification
            finished = _serve(pidfd, received, handle_notification, create_proxy, timeout)
        finally:
            os.kill(pid, _SIGKILL)
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            for descriptor in received:
                stack.callback(os.close, descriptor)
            # The descriptor reports POLLHUP once no process has the filter. Protected writes may be
            # reverted only after that.
            if received:
                poller = select.poll()
                poller.register(received[0], 0)
                poller.poll()
    return (code if code >= 0 else 128 - code) if finished else None


def _spawn(command_line: list[str], descriptors: list[int]) -> int:
    copies = [fcntl(descriptor, F_DUPFD_CLOEXEC, len(descriptors)) for descriptor in descriptors]
    try:
        actions = [(os.POSIX_SPAWN_DUP2, copy, number) for number, copy in enumerate(copies)]
        return os.posix_spawn(command_line[0], command_line, {}, file_actions=actions)
    except OSError as error:
        raise SandboxError(f"cannot start {command_line[0]}: {error.strerror}") from error
    finally:
        for copy in copies:
            os.close(copy)


def _open_pidfd(pid: int) -> int:
    """Return a close-on-exec descriptor that becomes readable when process `pid` exits.

    Builds of Python against old kernel headers, such as conda-forge's, lack `os.pidfd_open`.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor: int = libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0)))
    if descriptor < 0:
        raise SandboxError(
            f"pidfd_open failed on Linux {os.uname().release}: {os.strerror(ctypes.get_errno())}; "
            "the sandbox requires Linux 5.19 or later, with that system call allowed"
        )
    return descriptor


def _receive_descriptors(channel: _socket.socket) -> tuple[int, ...]:
    """Receive seccomp's notification descriptor and the proxy's in-sandbox listening socket."""
    output = b""
    with suppress(ConnectionError):
        while True:
            data, ancillary, *_ = channel.recvmsg(
                4096, _socket.CMSG_LEN(8), _socket.MSG_CMSG_CLOEXEC
            )
            if ancillary:
                return unpack("ii", ancillary[0][2])
            if not data:
                break
            output += data
    raise SandboxError(describe_startup_failure(output))


def _serve(
    pidfd: int,
    received: list[int],
    handle_notification: Callable[[], None],
    create_proxy: Callable[[], Proxy],
    timeout: float | None,
) -> bool:
    notifications, listener = received
    os.set_blocking(listener, False)
    poller, proxy = select.poll(), None
    for descriptor in (pidfd, *received):
        poller.register(descriptor, select.POLLIN)
    never = float("inf")
    deadline, resume_time = never if timeout is None else time.monotonic() + timeout, never
    try:
        while (now := time.monotonic()) < deadline:
            if now >= resume_time:
                poller.register(listener, select.POLLIN)
                resume_time = never
            for descriptor, event in poller.poll(min(deadline - now, resume_time - now, 60) * 1000):
                if descriptor == pidfd:
                    return True
                if descriptor == listener:
                    proxy = proxy or create_proxy()
                    if not proxy.accept_connection(listener):
                        poller.unregister(listener)
                        resume_time = time.monotonic() + _ACCEPT_RETRY_SECONDS
                elif event & select.POLLIN:
                    handle_notification()
                elif event & select.POLLHUP:
                    poller.unregister(notifications)
        return False
    finally:
        if proxy:
            proxy.close()
