"""Locating external programs, and fetching missing ones into the user's cache.

The public functions raise `ProgramError` if a download or an installation fails.
"""

import asyncio
import base64
import hashlib
import json
import logging
import os
import re
import shutil
import subprocess
import tarfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from skillauditor.config import get_xdg_directory
from skillauditor.errors import format_missing_extra
from skillauditor_deploy.errors import ProgramError

logger = logging.getLogger(__name__)

FETCH_TIMEOUT_SECONDS = 600
NODE_MAJOR = 26  # the minimum, and the version that is fetched

_ANVIL_MANIFEST = Path(__file__).with_name("anvil_npm")

# The npm package of each contract, and the package's SHA-512.
_ENS_PACKAGES = {
    "ENSRegistry": (
        "@ensdomains/ens@0.6.2",
        "F3ALgp60HZq3rKqNig7H/rAlBB0zuz4C9q2weCoiPjSW91uvjetXhCGBU2YJCD1tyuKnO/KqTDzUN5Dc8HLlaQ==",
    ),
    "PublicResolver": (
        "@ensdomains/resolver@0.3.1",
        "cXY7nomODddJ59pvkwkxp7StgKcv8Xb0OhQE/pCe80448T8tELPGEghf2thtjz4+4f+c7mt8XJQ04Y0Guc0lnA==",
    ),
}


def find_anvil() -> Path:
    """Return Anvil's native binary. The npm wrapper is slower, and adds a process to stop."""
    installed = _find_executable("anvil")
    if installed and not _is_script(installed):
        return installed
    for binary in install_npm_packages(_ANVIL_MANIFEST).glob("@foundry-rs/anvil-*/bin/anvil"):
        return binary
    raise ProgramError("Anvil has no npm build for this platform; put Foundry's `anvil` on PATH")


def find_node() -> Path:
    """Return the `node` on PATH if it is recent enough, or else conda-forge's.

    Raises:
        ProgramError: No suitable version is installed, and none can be fetched.
    """
    installed = _find_executable("node")
    if installed and _get_node_major(installed) >= NODE_MAJOR:
        return installed
    try:
        return install_conda_package("nodejs", str(NODE_MAJOR)) / "node"
    except ProgramError as error:
        if not installed:
            raise
        raise ProgramError(f"{installed} is not Node.js {NODE_MAJOR} or later; {error}") from error


def find_kubo() -> Path:
    """Return the `ipfs` on PATH, or else conda-forge's."""
    return _find_executable("ipfs") or install_conda_package("kubo", "0.40") / "ipfs"


def find_postgres_bindir(major: str | None = None) -> Path:
    """Return the directory of `initdb` and `postgres`, of version `major` if that is set."""
    for directory in _find_installed_bindirs():
        if major in (None, _get_postgres_major(directory)):
            return directory
    return install_conda_package("postgresql", major or "18")


def install_npm_packages(manifest_directory: Path) -> Path:
    """Install the lock file in `manifest_directory` into the cache. Return its `node_modules`."""
    digest = hashlib.sha256((manifest_directory / "package-lock.json").read_bytes()).hexdigest()

    def install(directory: Path) -> None:
        for name in ("package.json", "package-lock.json"):
            shutil.copyfile(manifest_directory / name, directory / name)
        _run_npm(directory, "ci")

    return get_cached_directory(f"npm-{digest[:16]}", install) / "node_modules"


@cache
def load_ens_artifact(name: str) -> dict[str, Any]:
    """Return the `abi` and `bytecode` of ENS's `ENSRegistry` or `PublicResolver`."""
    package, digest = _ENS_PACKAGES[name]

    def extract(directory: Path) -> None:
        # `npm install` would also fetch an old compiler and test chain.
        _run_npm(directory, "pack", package)
        (archive,) = directory.glob("*.tgz")
        if hashlib.sha512(archive.read_bytes()).digest() != base64.b64decode(digest):
            raise ProgramError(f"the npm package {package} does not match its pinned digest")
        with tarfile.open(archive) as tar:
            member = tar.extractfile(f"package/build/contracts/{name}.json")
            assert member is not None
            build_output = json.load(member)
        artifact = {key: build_output[key] for key in ("abi", "bytecode")}
        (directory / "artifact.json").write_text(json.dumps(artifact))
        archive.unlink()

    directory = get_cached_directory(f"{name}-{package.rpartition('@')[2]}", extract)
    artifact: dict[str, Any] = json.loads((directory / "artifact.json").read_bytes())
    return artifact


def get_cached_directory(name: str, populate: Callable[[Path], None]) -> Path:
    """Return the cache directory `name`, calling `populate` once across all processes."""
    directory = Path(get_xdg_directory("XDG_CACHE_HOME", "~/.cache"), "programs", name)
    # The directory cannot be renamed when complete, because conda packages embed their prefix.
    marker = directory / ".complete"
    if marker.exists():
        return directory
    try:
        with FileLock(directory.with_name(f"{name}.lock")):
            if not marker.exists():
                logger.debug("populating %s", directory)
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                populate(directory)
                marker.touch()
    except OSError as error:
        raise ProgramError(f"cannot populate {directory}: {error.strerror or error}") from error
    return directory


def _run_npm(directory: Path, *arguments: str) -> None:
    node_directory = str(find_node().parent)
    # An npm elsewhere on PATH may belong to an older Node.js.
    npm = (
        shutil.which("npm", path=node_directory)
        or install_conda_package("nodejs", str(NODE_MAJOR)) / "npm"
    )
    path = os.pathsep.join([node_directory, os.environ.get("PATH", os.defpath)])
    quiet_flags = ["--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"]
    description = " ".join(["npm", *arguments])
    try:
        result = subprocess.run(
            [npm, *arguments, "--ignore-scripts", *quiet_flags],
            cwd=directory,
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=FETCH_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise ProgramError(
            f"`{description}` did not finish in {FETCH_TIMEOUT_SECONDS} s"
        ) from error
    if result.returncode:
        cause = " ".join(result.stderr.replace("npm error", "").split())[:200]
        raise ProgramError(f"`{description}` failed: {cause}")


def install_conda_package(package: str, version: str) -> Path:
    """Install `package` from conda-forge into the cache, and return its `bin` directory."""

    async def install(prefix: Path) -> None:
        try:
            import rattler
        except ImportError as error:
            description = f"{package} {version} is not installed, and fetching it"
            raise ProgramError(format_missing_extra(description, "fetch")) from error
        try:
            records = await rattler.solve(
                ["conda-forge"],
                [f"{package}={version}"],
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            await rattler.install(records, prefix, show_progress=False)
        except Exception as error:  # rattler's errors share no base class
            cause = " ".join(str(error).split())[:200]
            raise ProgramError(f"cannot fetch {package} from conda-forge: {cause}") from error

    return (
        get_cached_directory(f"{package}-{version}", lambda prefix: asyncio.run(install(prefix)))
        / "bin"
    )


def _find_installed_bindirs() -> list[Path]:
    directories = []
    if initdb := _find_executable("initdb"):
        directories.append(initdb.resolve().parent)
    if pg_config := _find_executable("pg_config"):  # Debian keeps the server off PATH
        result = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        if result.returncode == 0:
            directories.append(Path(result.stdout.strip()))
    # Client-only packages have pg_config, and some initdb, but no server.
    return [
        directory
        for directory in directories
        if (directory / "initdb").exists() and (directory / "postgres").exists()
    ]


def _get_postgres_major(bindir: Path) -> str:
    result = subprocess.run([bindir / "postgres", "--version"], capture_output=True, text=True)
    return result.stdout.partition(") ")[2].partition(".")[0]


def _get_node_major(executable: Path) -> int:
    """Return the major version that `executable` reports, or 0 if it reports none."""
    result = subprocess.run([executable, "--version"], capture_output=True)
    match = re.match(rb"v(\d+)\.", result.stdout)
    return int(match[1]) if match else 0


def _find_executable(name: str) -> Path | None:
    path = shutil.which(name)
    return Path(path).absolute() if path else None


def _is_script(program: Path) -> bool:
    with program.open("rb") as file:
        return file.read(2) == b"#!"
