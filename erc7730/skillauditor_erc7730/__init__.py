"""The ERC-7730 descriptors and their test cases, as the wheel ships them."""

import json
from importlib.resources import files
from typing import Any, Literal

DescriptorKind = Literal["calldata", "eip712"]

DESCRIPTOR_KINDS: tuple[DescriptorKind, ...] = ("calldata", "eip712")
CONTRACTS = ("SkillRegistry", "SkillSubnameRegistrar")


def get_descriptor_path(kind: DescriptorKind, contract: str) -> str:
    """Return a descriptor's path, relative to this package."""
    return f"{kind}-{contract}.json"


def get_test_cases_path(kind: DescriptorKind, contract: str) -> str:
    """Return the path of a descriptor's test cases, relative to this package."""
    return f"testsv2/{kind}-{contract}.tests.json"


def load_resource(path: str) -> dict[str, Any]:
    """Return a new copy of the shipped JSON file at `path`, which the caller may modify."""
    resource: dict[str, Any] = json.loads(files(__name__).joinpath(path).read_bytes())
    return resource
