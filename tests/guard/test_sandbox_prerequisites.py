"""`run` names each missing prerequisite, and runs nothing without it.

The host's kernel and architecture cannot be changed, so those cases are simulated.
"""

from errno import ENOSYS, EOPNOTSUPP, EPERM

import pytest

from skillauditor_guard.sandbox.prerequisites import describe_startup_failure
from support import sandbox_helpers
from support.sandbox_helpers import patch_cli, simulate_landlock

sandbox_environment = sandbox_helpers.sandbox_environment
sandbox_services = sandbox_helpers.sandbox_services

PREREQUISITES = ("install bubblewrap", "requires user namespaces", "Landlock", "architecture")


def assert_refused(sandbox_environment, expected):
    result = sandbox_environment.run_shell(sandbox_environment.create_skill(), "echo ran")
    assert (result.code, result.out) == (2, ""), result
    assert expected in result.err and len(result.err.splitlines()) == 1, result.err
    assert all(name in expected for name in PREREQUISITES if name in result.err), result.err


def test_run_reports_missing_bubblewrap(sandbox_environment):
    (directory := sandbox_environment.directory / "bin").mkdir()
    (directory / "env").symlink_to("/usr/bin/env")
    sandbox_environment.env["PATH"] = str(directory)
    assert_refused(sandbox_environment, "install bubblewrap")


def test_run_reports_denied_user_namespaces(sandbox_environment):
    # The limit belongs to a user namespace that this test creates.
    script = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    sandbox_environment.user_command_prefix = (
        "unshare",
        "--map-root-user",
        "sh",
        "-c",
        script,
        "sh",
    )
    assert_refused(sandbox_environment, "requires user namespaces")


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        (-ENOSYS, "Landlock is not in this kernel"),
        (-EOPNOTSUPP, "Landlock is disabled"),
        (-EPERM, "Landlock is unavailable (landlock_create_ruleset: Operation not permitted)"),
        (1, "Landlock has ABI version 1"),
    ],
)
def test_run_reports_unusable_landlock(sandbox_environment, version, expected):
    sandbox_environment.python_arguments = simulate_landlock(version)
    assert_refused(sandbox_environment, expected)


def test_run_reports_unsupported_architecture(sandbox_environment):
    sandbox_environment.python_arguments = patch_cli(
        "import os; name = os.uname_result((*os.uname()[:4], 'riscv64')); os.uname = lambda: name"
    )
    assert_refused(
        sandbox_environment, "requires x86_64 or aarch64, but the architecture is riscv64"
    )


def test_run_reports_unsupported_platform(sandbox_environment):
    sandbox_environment.python_arguments = patch_cli("import sys; sys.platform = 'freebsd14'")
    assert_refused(sandbox_environment, "requires Linux, but the platform is freebsd14")


def test_run_reports_missing_pidfd_system_call(sandbox_environment):
    sandbox_environment.python_arguments = patch_cli(
        "from skillauditor_guard.sandbox import bubblewrap; bubblewrap._SYS_PIDFD_OPEN = -1"
    )
    assert_refused(sandbox_environment, "requires Linux 5.19 or later")


def test_run_needs_no_optional_python_function(sandbox_environment):
    sandbox_environment.python_arguments = patch_cli("""import _signal, os
for name in ("pidfd_open", "memfd_create", "pidfd_send_signal", "P_PIDFD"):
    vars(os).pop(name, None), vars(_signal).pop(name, None)""")
    assert sandbox_environment.run_shell(
        sandbox_environment.create_skill(), "echo ran; exit 7"
    ) == (7, "ran\n", "", {})


@pytest.mark.parametrize(
    ("output", "is_namespace_error"),
    [
        ("bwrap: No permissions to create a new namespace, likely because", True),
        ("bwrap: Creating new namespace failed: Operation not permitted", True),
        ("bwrap: setting up uid map: Permission denied", True),
        ("bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", True),
        ("bwrap: Can't mount proc on /newroot/proc: Operation not permitted", False),
        ("/home/new namespace was replaced while the sandbox was being built", False),
        ("", False),
    ],
)
def test_describe_startup_failure_identifies_namespace_errors(output, is_namespace_error):
    message = describe_startup_failure(output.encode())
    assert ("requires user namespaces" in message) == is_namespace_error
    assert output in message
