"""A user with every host's hook installed."""

import pytest

from skillauditor_guard import hook
from support.hook_environment import HookEnvironment


@pytest.fixture
def user(tmp_path, devnet):
    environment = HookEnvironment(tmp_path, devnet)
    environment.run_cli_checked("guard", "install", *hook.HOSTS)
    return environment
