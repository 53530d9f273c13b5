"""Installs the product for one run, and its peers into the user's cache."""

import hashlib
import os
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from benchmarks.process import BenchmarkError, capture_output
from skillauditor_deploy.local import toolchain

PROJECT_ROOT = Path(__file__).resolve().parents[1]
PEERS_DIRECTORY = Path(__file__).with_name("peers")


class Venv(NamedTuple):
    """A virtual environment."""

    directory: Path

    def get_executable(self, name: str) -> Path:
        """Return the path of the program `name`."""
        return self.directory / "bin" / name


def install_product(directory: Path) -> Venv:
    """Install the working tree without development packages, which slow every start."""
    pins = PROJECT_ROOT / "requirements-dev.txt"
    return _create_venv(
        directory, "--refresh-package", "skillauditor", "--constraint", pins, PROJECT_ROOT
    )


def install_python_peer(*requirements: str, python_version: str | None = None) -> Venv:
    """Return a cached virtual environment with `requirements`, installing it on first use.

    Args:
        python_version: The version of conda-forge's Python to use, for a tool that does not run
            on the current interpreter.

    Raises:
        BenchmarkError: The installation failed.
        ProgramError: The interpreter cannot be fetched.
    """
    python = (
        toolchain.install_conda_package("python", python_version) / "python"
        if python_version
        else None
    )
    interpreter = str(python) if python else (sys.base_prefix, sys.version)
    key = hashlib.sha256(repr((interpreter, requirements)).encode()).hexdigest()

    def install(directory: Path) -> None:
        _create_venv(directory, *requirements, python=python or sys.executable)

    return Venv(toolchain.get_cached_directory(f"venv-{key[:16]}", install))


def install_npm_peer(name: str) -> Path:
    """Install the packages locked in peers/`name`, and return their `node_modules`."""
    return toolchain.install_npm_packages(PEERS_DIRECTORY / name)


def install_nodejs() -> Path:
    """Return the directory of `node` and `npx`, downloading them if necessary."""
    return toolchain.find_node().parent


def _create_venv(
    directory: Path, *arguments: str | Path, python: str | Path = sys.executable
) -> Venv:
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    uv = shutil.which("uv", path=path)
    if uv is None:
        raise BenchmarkError("uv is not installed; run `make bench`")
    # Without pip, setuptools' start-up hook does not pad the bare interpreter.
    capture_output([python, "-m", "venv", "--without-pip", directory])
    capture_output(
        [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", directory, *arguments]
    )
    return Venv(directory)
