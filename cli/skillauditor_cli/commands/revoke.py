"""Revoke skills: withdraw your stamp, or block them as compromised or malicious."""

import argparse

from skillauditor.records import REASONS
from skillauditor.util.text import parse_hash
from skillauditor_cli.signing_options import add_workflow_options, create_workflow


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("hashes", nargs="+", metavar="HASH", help="a skill's identity")
    parser.add_argument(
        "--reason",
        required=True,
        choices=REASONS,
        help="withdrawn removes your stamp; the others block the skill for everyone",
    )
    parser.add_argument(
        "--again",
        action="store_true",
        help="revoke even if already revoked, to void a signed stamp not yet sent",
    )
    add_workflow_options(parser)


def run(args: argparse.Namespace) -> int:
    """Revoke the skills, and return the exit code."""
    skills = dict.fromkeys(map(parse_hash, args.hashes))
    print(*create_workflow(args).revoke_skills(skills, args.reason, again=args.again), sep="\n")
    return 0
