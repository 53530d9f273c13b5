"""Print a skill's identity: one SHA-256 over all of its files."""

import argparse

from skillauditor_cli.options import SKILL_HELP, read_skill_argument


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("path", metavar="PATH", help=SKILL_HELP)


def run(args: argparse.Namespace) -> int:
    """Print the identity of the skill at `args.path`."""
    print(read_skill_argument(args.path).identity)
    return 0
