"""Errors that prevent signing or sending."""

from skillauditor.errors import SkillAuditorError


class SigningError(SkillAuditorError):
    """A key, a device, an endpoint or a contract rejected the operation."""


class UserDeclinedError(SigningError):
    """The operator declined a confirmation prompt."""

    exit_code = 1


class StaleStateError(SigningError):
    """A call that is about to be signed reverts in the contract's current state."""
