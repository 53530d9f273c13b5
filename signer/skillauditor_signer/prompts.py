"""Messages and confirmation prompts for the operator."""

from collections.abc import Sequence
from typing import Protocol

from skillauditor.util.text import escape_unprintable
from skillauditor_signer.describe import Screen
from skillauditor_signer.errors import UserDeclinedError


class Prompter(Protocol):
    """The signer's user interface."""

    def show_message(self, line: str) -> None:
        """Show `line` to the operator."""

    def confirm(self, question: str) -> bool:
        """Return whether the operator answers yes to `question`."""


class NonInteractivePrompter:
    """A prompter for programs, which have no operator to ask."""

    def show_message(self, line: str) -> None:
        """Discard `line`."""

    def confirm(self, question: str) -> bool:
        """Return True."""
        return True


def show_screen(prompter: Prompter, screen: Screen, context: Sequence[tuple[str, str]]) -> None:
    """Show the fields of `screen`, then the `context` rows, escaped and never truncated."""
    rows = [*screen.fields, *context]
    width = max(len(label) for label, _ in rows)
    prompter.show_message(screen.intent)
    for label, value in rows:
        prompter.show_message(f"  {label:<{width}}  {escape_unprintable(value, len(value))}")


def request_approval(prompter: Prompter, *, on_device: bool) -> None:
    """Ask for approval, unless the device asks. Raise `UserDeclinedError` if it is declined."""
    if on_device:
        prompter.show_message(
            "Compare these with the Ledger's screen, and approve or reject there."
        )
    elif not prompter.confirm("Sign this?"):
        raise UserDeclinedError("nothing was signed")
