"""Ledger's linter passes the shipped descriptors and bound ones."""

import json
import re
import shutil
from pathlib import Path

import pytest

import skillauditor_erc7730
from skillauditor.records import Log
from skillauditor_contracts import load_artifact
from skillauditor_deploy.local import toolchain
from skillauditor_signer.describe import bound_descriptors
from support.venvs import install_tool, run_checked

SHIPPED_DIRECTORY = Path(skillauditor_erc7730.__file__).parent
LINTER = Path(__file__).parents[2] / "erc7730" / "linter"

# The linter expects a field for a batch itself, even when a group shows every member of it. Adding
# a hidden one could make a wallet hide the items.
WHOLE_BATCH = re.compile(r"WARNING Missing display field: .* path `#\.\w+\.\[\]` in function")

pytestmark = pytest.mark.timeout(3 * toolchain.FETCH_TIMEOUT_SECONDS)


@pytest.fixture(scope="module")
def lint(tmp_path_factory):
    lines = (LINTER / "requirements.txt").read_text().splitlines()
    requirements = [line for line in lines if not line.startswith("#")]
    python = install_tool(*requirements, python_version="3.12") / "python"
    abis = tmp_path_factory.mktemp("linter") / "abis.json"
    abis.write_text(
        json.dumps({n: load_artifact(n)["abi"] for n in skillauditor_erc7730.CONTRACTS})
    )

    def run_linter(directory):
        result = json.loads(run_checked(python, "-I", LINTER / "offline.py", directory, abis))
        assert result["checked"] == 4
        return [finding for finding in result["findings"] if not WHOLE_BATCH.match(finding)]

    return run_linter


def test_linter_accepts_shipped_descriptors(lint):
    assert lint(SHIPPED_DIRECTORY) == []


def test_linter_accepts_bound_descriptors(lint, tmp_path):
    logs = Log("registry", 8453, b"\xab" * 20), Log("names", 1, b"\xcd" * 20)
    for name, content in bound_descriptors(*logs).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content))
    assert lint(tmp_path) == []


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        ('"Skill hash"', '"The hash of the whole skill"', "Display label too long"),
        ('"path": "pause"', '"path": "paused"', "Invalid display field"),
        ('"path": "score"', '"path": "verdict"', "`#.stamps.[].score`"),
        ("acceptOwnership()", "takeOwnership()", "Missing display format"),
        ('"format": "date"', '"format": "calendar"', "ERROR"),
    ],
)
def test_linter_rejects_invalid_descriptor(lint, tmp_path, old, new, finding):
    shutil.copytree(SHIPPED_DIRECTORY, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "calldata-SkillRegistry.json"
    path.write_text(path.read_text().replace(old, new))
    assert finding in "\n".join(lint(tmp_path))
