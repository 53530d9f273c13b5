"""Both distributions, installed as a user installs them: no extra and no development package."""

import json
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.venvs import run_checked

PROJECT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")
MAX_VERIFIER_PACKAGES = 15

AGENT = """
import gc, sys
from skillauditor import Verifier

def print_unraisable(event):
    print(event.exc_value)

sys.unraisablehook = print_unraisable  # It receives the warning about an unclosed connection.
Verifier().sync()
for verifier in (Verifier(offline=True), Verifier(live=True)):
    print(verifier.load(sys.argv[1]).identity)
gc.collect()
"""


@pytest.fixture
def repository_url(tmp_path):
    """Return the URL of a git repository that holds the working tree's verifier/ directory."""
    repository = tmp_path / "repository"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(PROJECT / "verifier", repository / "verifier", ignore=ignored)
    git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@host.example")
    run_checked(*git, "init")
    run_checked(*git, "add", ".")
    run_checked(*git, "commit", "--no-gpg-sign", "--message", "Add the verifier")
    return repository.as_uri()


def install_distribution(environment, *arguments):
    """Install into a new virtual environment, and return the installed packages' names."""
    run_checked(UV, "venv", "--python", sys.executable, environment)
    pins = PROJECT / "requirements-dev.txt"
    run_checked(UV, "pip", "install", "--python", environment, "--constraint", pins, *arguments)
    listing = run_checked(UV, "pip", "list", "--python", environment, "--format", "json")
    return {package["name"] for package in json.loads(listing)}


def read_dependencies(directory):
    project = tomllib.loads((directory / "pyproject.toml").read_text())["project"]
    return project["version"], {Requirement(line) for line in project["dependencies"]}


def test_root_distribution_syncs_and_verifies(devnet, skill, tmp_path):
    environment = tmp_path / "venv"
    install_distribution(environment, "--refresh-package", "skillauditor", PROJECT)

    identity = devnet.publish_skill(skill)
    run_checked(environment / "bin/skillauditor", "sync")
    assert "verified" in run_checked(environment / "bin/skillauditor", "verify", skill)
    output = run_checked(environment / "bin/python", "-IWerror", "-c", AGENT, skill)
    assert output.split() == [identity, identity]


def test_verifier_distribution_installs_from_git_with_wheels_only(
    devnet, skill, repository_url, tmp_path
):
    environment = tmp_path / "venv"
    wheels_only = ("--only-binary", ":all:", "--no-binary", "skillauditor-verifier")
    requirement = f"skillauditor-verifier @ git+{repository_url}#subdirectory=verifier"
    packages = install_distribution(environment, *wheels_only, requirement)
    assert "skillauditor-verifier" in packages
    assert len(packages) <= MAX_VERIFIER_PACKAGES

    identity = devnet.publish_skill(skill)
    output = run_checked(environment / "bin/python", "-IWerror", "-c", AGENT, skill)
    assert output.split() == [identity, identity]


def test_verifier_distribution_matches_root_version_and_bounds():
    root_version, root_dependencies = read_dependencies(PROJECT)
    verifier_version, verifier_dependencies = read_dependencies(PROJECT / "verifier")
    assert verifier_version == root_version
    assert verifier_dependencies <= root_dependencies
