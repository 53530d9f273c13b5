"""Checks for packages that the `skillauditor-verifier` distribution does not install."""

from importlib.util import find_spec

from skillauditor.errors import ConfigError


def require_package(package: str, feature: str) -> None:
    """Raise `ConfigError` unless `package`, which `feature` needs, can be imported."""
    if find_spec(package) is None:
        raise ConfigError(
            f"{feature} needs the package {package}, which skillauditor-verifier does not "
            "include; install the full skillauditor distribution in its place"
        )
