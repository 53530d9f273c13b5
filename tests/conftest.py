"""`ape test` runs the contract tests, and `pytest` runs all the others."""

import os
from importlib.util import find_spec
from pathlib import Path

from support.interpreter import WARNING_ENVIRONMENT, enable_bytecode_cache

TESTS = Path(__file__).parent
# Ape has its own environment, without the product's dependencies or the pytest plugins.
UNDER_APE = find_spec("ape") is not None

pytest_plugins = [] if UNDER_APE else ["support.fixtures", "support.tiers"]

enable_bytecode_cache()
os.environ.update(WARNING_ENVIRONMENT)


def pytest_addoption(parser):
    if UNDER_APE:
        parser.addini("timeout", "unused, because pytest-timeout is not installed")


def pytest_ignore_collect(collection_path):
    if collection_path.parent != TESTS:
        return None
    return (collection_path.name == "contracts") != UNDER_APE or None
