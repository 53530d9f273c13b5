"""Prints the outcome of a quarantine, for `scan` and `respond`."""

from collections.abc import Callable

from skillauditor.util.text import escape_unprintable
from skillauditor_cli.options import print_warning
from skillauditor_guard.response.quarantine import Quarantine, QuarantineEntry


def quarantine_skills(
    home: str, paths: list[str], print_moved: Callable[[str], object] = print_warning
) -> bool:
    """Quarantine `paths`, print each outcome, and return whether all were moved."""
    outcomes = Quarantine(home).add_paths(paths)
    for outcome in outcomes:
        if isinstance(outcome, QuarantineEntry):
            path = escape_unprintable(outcome.original_path)
            print_moved(f"quarantined {path}; undo: skillauditor restore {outcome.id}")
        else:
            print_warning(str(outcome))
    return all(isinstance(outcome, QuarantineEntry) for outcome in outcomes)
