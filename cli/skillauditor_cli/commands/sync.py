"""Refresh the local mirror, and prove it complete against the contracts.

An interrupted sync resumes where it stopped.
"""

import argparse

from skillauditor.config import load_config
from skillauditor_cli.options import add_config_option
from skillauditor_cli.sync_progress import sync_with_progress


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "--reset",
        action="store_true",
        help="rebuild the mirror, even if the RPC endpoints roll the log back",
    )
    add_config_option(parser)


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit code. Raise `SkillAuditorError` on failure."""
    sync_with_progress(load_config(args.config), reset=args.reset)
    return 0
