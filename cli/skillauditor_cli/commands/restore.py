"""Move quarantined skills back to their original paths."""

import argparse

from skillauditor.config import get_state_home
from skillauditor.errors import ConfigError
from skillauditor.util.text import escape_unprintable
from skillauditor_cli.options import print_warning
from skillauditor_guard.response.quarantine import Quarantine


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("ids", nargs="*", metavar="ID", help="with none, list the quarantine")
    parser.add_argument("--all", action="store_true", help="restore everything in quarantine")


def run(args: argparse.Namespace) -> int:
    """Restore the selected entries, or list the quarantine if none is selected."""
    quarantine = Quarantine(get_state_home())
    entries = {entry.id: entry for entry in quarantine.list_entries()}
    if unknown := [entry_id for entry_id in args.ids if entry_id not in entries]:
        raise ConfigError(f"nothing is in quarantine as '{escape_unprintable(unknown[0], 60)}'")
    if not (args.ids or args.all):
        for entry in entries.values():
            print(entry.id, escape_unprintable(entry.original_path))
    code = 0
    selected = {entries[entry_id] for entry_id in (entries if args.all else args.ids)}
    # Outermost first, or restoring a nested skill would occupy its parent's path.
    for entry in sorted(selected, key=lambda entry: (entry.original_path, entry.id)):
        try:
            quarantine.restore_entry(entry)
        except (OSError, ConfigError) as error:
            print_warning(escape_unprintable(f"could not restore {entry.id}: {error}", 1000))
            code = 2
        else:
            print(f"restored {escape_unprintable(entry.original_path)}")
    return code
