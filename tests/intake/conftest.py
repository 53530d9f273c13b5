"""Fixtures for the intake service."""

from support.intake import idle_intake, intake  # noqa: F401
