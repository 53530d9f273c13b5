"""The sandbox's exception."""

from skillauditor.errors import SkillAuditorError


class SandboxError(SkillAuditorError):
    """The sandbox cannot be built as required, so the command was not run."""
