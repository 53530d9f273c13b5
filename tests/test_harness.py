"""The test suite's own guards: the unit tier, and warnings as errors."""

import subprocess
import sys
import warnings

import pytest

from skillauditor_deploy.local import toolchain
from support.tiers import is_integration_test

WARN = "import warnings; warnings.warn_explicit('old', DeprecationWarning, 'a.py', 1, module={!r})"


@pytest.mark.parametrize(
    "arguments", [["/nonexistent/anvil"], ["ipfs"], ["false", "--", "/nonexistent/postgres"]]
)
def test_guard_fails_unit_test_that_starts_service(request, arguments):
    assert not is_integration_test(request.node)
    with pytest.raises(pytest.fail.Exception, match=r"pytest\.mark\.integration"):
        subprocess.run(arguments, env={"PATH": "/nonexistent"})


def test_guard_fails_unit_test_that_needs_download():
    with pytest.raises(pytest.fail.Exception, match=r"pytest\.mark\.integration"):
        toolchain.get_cached_directory("example", lambda _: None)


def test_marker_follows_indirect_fixture(request, devnet):
    assert request.node.get_closest_marker("integration")


def test_warning_is_error_in_test_process():
    with pytest.raises(DeprecationWarning):
        warnings.warn("old", DeprecationWarning, stacklevel=1)


@pytest.mark.parametrize(("module", "exit_code"), [("skillauditor_cli.main", 1), ("other", 0)])
def test_warning_from_project_module_is_error_in_subprocess(module, exit_code):
    process = subprocess.run([sys.executable, "-c", WARN.format(module)], capture_output=True)
    assert process.returncode == exit_code, process.stderr
