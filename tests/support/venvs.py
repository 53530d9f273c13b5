"""Installs Python tools whose dependencies conflict with the project's in cached environments."""

import subprocess
import sys
from pathlib import Path

from skillauditor_deploy.local.toolchain import FETCH_TIMEOUT_SECONDS

sys.path.insert(0, str(Path(__file__).parents[2]))  # the benchmarks share these environments

from benchmarks.environments import install_python_peer


def run_checked(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=FETCH_TIMEOUT_SECONDS)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install_tool(*requirements, python_version=None):
    """Return the `bin` directory of a cached environment with `requirements`."""
    return install_python_peer(*requirements, python_version=python_version).directory / "bin"
