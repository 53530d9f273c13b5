"""Runs a command with only what a verified skill's manifest grants (docs/sandbox.md)."""

from skillauditor_guard.sandbox.denials import Denial
from skillauditor_guard.sandbox.errors import SandboxError
from skillauditor_guard.sandbox.runner import RunResult, run

__all__ = ["Denial", "RunResult", "SandboxError", "run"]
