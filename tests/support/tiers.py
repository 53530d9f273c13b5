"""A pytest plugin that marks integration tests, and stops a unit test from starting a service."""

import inspect
import os
import subprocess
from functools import cache
from pathlib import Path

import pytest

from skillauditor_deploy.local import toolchain

# A test is an integration test if it, its fixtures or their helpers refer to one of these names.
LAUNCHER_NAMES = {
    "Anvil",
    "Kubo",
    "Postgres",
    "SharedDeployment",
    "Stack",
    "launch_chromium",
    "install_conda_package",
    "install_tool",
    "install_npm_packages",
}
# A child process can start services where the guard below cannot see them.
SUBPROCESS_FIXTURES = {"command", "terminal"}
# Services, Playwright's driver (node) and installers that need the network.
INTEGRATION_PROGRAMS = {"anvil", "initdb", "ipfs", "llama-server", "node", "npm", "postgres", "uv"}
# These start or install their programs in a child process or a helper.
INTEGRATION_PATTERNS = (
    "deploy/*",
    "guard/test_sandbox*",
    "pipeline/test_cisco.py",
    "pipeline/test_llama.py",
    "signer/test_speculos.py",
    "test_distributions.py",
    "upgrade/*",
)
# Started first, so that a parallel run does not end with one busy worker.
SLOW_MODULES = (
    "test_manual.py",
    "test_simulation.py",
    "test_real_host.py",
    "test_distributions.py",
)

TESTS_DIRECTORY = Path(__file__).parents[1]


def collect_names(code):
    """Return the global and attribute names in `code` and in its nested functions."""
    nested_code = filter(inspect.iscode, code.co_consts)
    return set(code.co_names).union(*map(collect_names, nested_code))


@cache
def refers_to_launcher(function):
    """Return whether `function`, or a test helper that it names, refers to a launcher."""
    pending, visited = [function], set()
    while pending:
        function = inspect.unwrap(pending.pop())
        if function in visited or TESTS_DIRECTORY not in Path(inspect.getfile(function)).parents:
            continue
        visited.add(function)
        names = collect_names(function.__code__)
        if names & LAUNCHER_NAMES:
            return True
        pending += filter(inspect.isfunction, map(function.__globals__.get, names))
    return False


def is_integration_test(item):
    """Return whether the test `item` starts a service or installs a program."""
    if any(item.path.full_match(TESTS_DIRECTORY / pattern) for pattern in INTEGRATION_PATTERNS):
        return True
    if SUBPROCESS_FIXTURES.intersection(item.fixturenames):
        return True
    fixtures = [definitions[-1].func for definitions in item._fixtureinfo.name2fixturedefs.values()]
    return any(map(refers_to_launcher, (item.function, *fixtures)))


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if is_integration_test(item):
            item.add_marker(pytest.mark.integration)
    items.sort(key=lambda item: item.path.name not in SLOW_MODULES)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    if item.get_closest_marker("integration"):
        return (yield)
    start_process = subprocess.Popen.__init__

    def start_process_unless_service(self, args, *positional, **keywords):
        # Under root, Postgres runs behind a wrapper, so its path is a later argument.
        program, *arguments = args if isinstance(args, list | tuple) else [args]
        executables = [program, *filter(os.path.isabs, map(os.fsdecode, arguments))]
        if names := INTEGRATION_PROGRAMS & {Path(os.fsdecode(path)).name for path in executables}:
            pytest.fail(f"a unit test started {min(names)}; add @pytest.mark.integration")
        start_process(self, args, *positional, **keywords)

    def reject_download(name, _fill):
        pytest.fail(f"a unit test needs the download {name}; add @pytest.mark.integration")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess.Popen, "__init__", start_process_unless_service)
        patch.setattr(toolchain, "get_cached_directory", reject_download)
        return (yield)
