"""Checks that a command's optional dependencies are installed."""

from importlib.util import find_spec

from skillauditor.errors import ConfigError, format_missing_extra


def require_intake_extra() -> None:
    """Raise ConfigError if the `intake` extra is not installed."""
    if not (find_spec("procrastinate") and find_spec("x402")):
        raise ConfigError(format_missing_extra("this command", "intake"))
