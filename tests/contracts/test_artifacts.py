"""The shipped artifacts agree with the contracts that Ape tests."""

import pytest

from skillauditor_contracts import load_artifact


@pytest.mark.parametrize("name", ["SkillRegistry", "SkillSubnameRegistrar", "UniversalResolver"])
def test_artifact_runtime_code_equals_tested_code(project, name):
    tested = bytes(project.get_contract(name).contract_type.get_runtime_bytecode())
    # Ape's build ends with an INVALID byte, the metadata, and the metadata's length.
    trailer = 1 + int.from_bytes(tested[-2:]) + 2
    assert "0x" + tested[:-trailer].hex() == load_artifact(name)["deployedBytecode"]
