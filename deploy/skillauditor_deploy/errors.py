"""Errors of the local stack."""

from skillauditor.errors import SkillAuditorError


class ProgramError(SkillAuditorError):
    """An external program is missing, failed to start, or exited unexpectedly."""


class StackError(SkillAuditorError):
    """A directory cannot contain a stack, or its stack cannot be resumed."""
