"""Failures that a user can act on. Each message names the cause; commands print it and exit 2."""


class SkillAuditorError(Exception):
    """The base of every error that this project raises deliberately."""

    exit_code = 2


class SkillError(SkillAuditorError):
    """A path is not a readable skill, or violates the identity's rules or limits."""


class SkillTooLargeError(SkillError):
    """A skill exceeds the limit on its size, file count or depth."""


class ConfigError(SkillAuditorError):
    """A setting or an argument is missing or invalid."""


class ReportError(SkillAuditorError):
    """A report is malformed, too large or does not match its digest."""


class NetworkError(SkillAuditorError):
    """A server returned no usable response. A retry may succeed."""


class InvalidResponseError(SkillAuditorError):
    """A server returned a malformed or inconsistent response."""


class MirrorError(SkillAuditorError):
    """The local mirror is missing, corrupt or cannot be written."""


class ForkError(SkillAuditorError):
    """The chain no longer contains records that were final."""


def format_missing_extra(feature: str, extra: str) -> str:
    """Return the error message for a `feature` whose optional dependencies are not installed."""
    # pip reads the extra from the installed distribution, wherever that was installed from.
    return f"{feature} needs the `{extra}` extra: pip install 'skillauditor[{extra}]'"
