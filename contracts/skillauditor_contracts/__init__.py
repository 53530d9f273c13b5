"""The compiled contracts, as the wheel ships them."""

import json
from functools import cache
from importlib.resources import files
from typing import Any, TypedDict


class Artifact(TypedDict):
    """A contract's ABI, creation code and runtime code."""

    abi: list[Any]
    bytecode: str
    deployedBytecode: str


@cache
def load_artifact(name: str) -> Artifact:
    """Return the artifact of the contract called `name`."""
    artifact: Artifact = json.loads(files(__name__).joinpath(f"{name}.json").read_bytes())
    return artifact
