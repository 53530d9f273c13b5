"""Ape's access to the programs and packages in the cache of `skillauditor_deploy`."""

import json
import os
import shlex
import shutil
from pathlib import Path
from typing import Any

from ape_pm.dependency import NpmDependency
from pydantic import model_validator

from skillauditor.util.atomic_write import write_file
from skillauditor_deploy.local import loopback, toolchain

CONTRACTS_DIRECTORY = Path(__file__).resolve().parents[2]


class LockedNpmDependency(NpmDependency):
    """A package of contracts/package-lock.json, which is installed outside the checkout."""

    @model_validator(mode="before")
    @classmethod
    def validate_local_npm(cls, model: dict[str, Any]) -> dict[str, Any]:
        """Replace the `locked_npm` package name with the path of the installed package."""
        if "locked_npm" not in model:
            return model
        return {
            **model,
            "npm": toolchain.install_npm_packages(CONTRACTS_DIRECTORY) / model["locked_npm"],
        }


def export_environment() -> None:
    """Set the environment variables that ape-solidity and ape-foundry read."""
    os.environ["SOLCX_BINARY_PATH"] = str(_write_solc_wrapper())
    os.environ["PATH"] = os.pathsep.join([str(toolchain.find_anvil().parent), *os.get_exec_path()])
    # By default, Ape would connect to any process that listens on Anvil's default port.
    os.environ["APE_FOUNDRY_HOST"] = f"http://{loopback.HOST}:{loopback.find_free_port()}"


def clear_unpacked_dependencies() -> None:
    """Delete the dependencies that Ape unpacks among the sources of a checkout under /tmp.

    Ape lists at most 500 source files, so on the next run it would omit some of ours.
    """
    shutil.rmtree(CONTRACTS_DIRECTORY / ".cache", ignore_errors=True)


def _write_solc_wrapper() -> Path:
    """Write a script that runs solc-js under a native solc's name, and return its directory."""
    modules = toolchain.install_npm_packages(CONTRACTS_DIRECTORY)
    version = json.loads((modules / "solc" / "package.json").read_bytes())["version"]
    command = shlex.join(
        map(str, [toolchain.find_node(), CONTRACTS_DIRECTORY / "solc.js", modules])
    )
    script = CONTRACTS_DIRECTORY.parent / ".build" / "solc" / f"solc-v{version}"
    write_file(script, f'#!/bin/sh\nexec {command} "$@"\n'.encode(), 0o755)
    return script.parent
