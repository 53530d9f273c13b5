"""Locating and fetching external programs."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from skillauditor_deploy.errors import ProgramError
from skillauditor_deploy.local import toolchain


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_install_npm_packages_installs_once_and_does_not_cache_failure(tmp_path):
    # An empty package, so that nothing is downloaded.
    (tmp_path / "package-lock.json").write_text(
        json.dumps({"lockfileVersion": 3, "packages": {"": {}}})
    )
    (tmp_path / "package.json").write_text("{")
    with pytest.raises(ProgramError, match=r"^`npm ci` failed: [^\n]*JSON[^\n]*$"):
        toolchain.install_npm_packages(tmp_path)

    (tmp_path / "package.json").write_text("{}")
    with ThreadPoolExecutor() as pool:
        (modules,) = set(pool.map(toolchain.install_npm_packages, [tmp_path] * 3))
    assert modules.is_relative_to(tmp_path / "cache")
    assert (modules.parent / "package.json").read_text() == "{}"


def test_find_postgres_bindir_names_missing_fetch_extra(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(ProgramError, match=r"postgresql 18 is not installed.*`fetch` extra"):
        toolchain.find_postgres_bindir()


def test_get_cached_directory_ignores_relative_xdg_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert toolchain.get_cached_directory("empty", lambda _: None).is_relative_to(tmp_path / "home")


def install_fake_node(directory, version, monkeypatch):
    executable = directory / "node"
    executable.write_text(f"#!/bin/sh\necho {version}\n")
    executable.chmod(0o755)
    monkeypatch.setenv("PATH", str(directory))
    return executable


@pytest.mark.parametrize("version", ["v26.0.0", "v100.1.0"])
def test_find_node_uses_recent_installed_version(tmp_path, monkeypatch, version):
    assert install_fake_node(tmp_path, version, monkeypatch) == toolchain.find_node()


@pytest.mark.parametrize("version", ["v22.20.0", "v9.11.2", "no version is set"])
def test_find_node_rejects_old_version_without_fetch_extra(tmp_path, monkeypatch, version):
    executable = install_fake_node(tmp_path, version, monkeypatch)
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(ProgramError, match=rf"{executable} is not Node.js 26 .*`fetch` extra"):
        toolchain.find_node()


def test_find_node_fetches_replacement_for_old_version(tmp_path, monkeypatch):
    install_fake_node(tmp_path, "v22.20.0", monkeypatch)
    assert subprocess.check_output([toolchain.find_node(), "--version"]).startswith(b"v26.")


def test_lock_files_require_node_and_record_no_download_urls():
    project = Path(__file__).parents[2]
    patterns = ("contracts", "deploy/*/*", "tests/*/*", "benchmarks/peers/*")
    paths = [path for pattern in patterns for path in project.glob(f"{pattern}/package-lock.json")]
    assert paths
    for path in paths:
        packages = json.loads(path.read_bytes())["packages"]
        assert packages[""]["engines"] == {"node": f">={toolchain.NODE_MAJOR}"}, path
        assert not any("resolved" in package for package in packages.values()), path
