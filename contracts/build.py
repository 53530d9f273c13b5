"""Compile the shipped artifacts with Ape, or check that they match their source."""

import argparse
import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock
lazy import ape

CONTRACTS_DIRECTORY = Path(__file__).resolve().parent
SOURCE_PATHS = {
    "SkillRegistry": "SkillRegistry.sol",
    "SkillSubnameRegistrar": "SkillSubnameRegistrar.sol",
    "UniversalResolver": "dev/UniversalResolver.sol",
}


def compile_artifacts() -> dict[Path, str]:
    """Return the JSON text of each shipped artifact, by its path."""
    project = ape.Project(CONTRACTS_DIRECTORY.parent)
    contract_types = ape.compilers.solidity.compile(
        [CONTRACTS_DIRECTORY / path for path in SOURCE_PATHS.values()],
        project=project,
        # The metadata hash would change with every comment and path.
        settings={"metadata": {"appendCBOR": False}},
    )
    contracts_by_name = {contract.name: contract for contract in contract_types}
    artifacts = {}
    for name in SOURCE_PATHS:
        contract = contracts_by_name[name]
        artifact = {
            "abi": [item.model_dump(mode="json", by_alias=True) for item in contract.abi],
            "bytecode": contract.deployment_bytecode.bytecode,
            "deployedBytecode": contract.runtime_bytecode.bytecode,
        }
        path = CONTRACTS_DIRECTORY / "skillauditor_contracts" / f"{name}.json"
        artifacts[path] = json.dumps(artifact, indent=1, sort_keys=True) + "\n"
    return artifacts


def main() -> None:
    """Rewrite the outdated artifacts or, with `--check`, exit with an error if there are any."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail on a difference")
    args = parser.parse_args()
    if find_spec("ape") is None:  # Ape has its own environment, inside the project's.
        ape_python = Path(sys.prefix, "ape/bin/python")
        if not ape_python.exists():
            sys.exit(f"Ape is not installed at {ape_python}. Run `make lint` and activate .venv.")
        os.execv(ape_python, [ape_python, *sys.argv])
    # The tests take the same lock, because every Ape process rewrites the compiler's files.
    with FileLock(CONTRACTS_DIRECTORY.parent / ".build/ape-tests.lock"):
        artifacts = compile_artifacts()
    outdated = {
        path: text
        for path, text in artifacts.items()
        if not path.exists() or path.read_text("utf-8") != text
    }
    if args.check and outdated:
        names = ", ".join(path.name for path in outdated)
        sys.exit(f"Out of date: {names}. Run `python contracts/build.py` and commit the result.")
    for path, text in outdated.items():
        path.write_text(text, "utf-8")
    print(f"{len(artifacts)} contract artifacts match their source; {len(outdated)} rewritten.")


if __name__ == "__main__":
    main()
