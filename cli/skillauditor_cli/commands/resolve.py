"""Print the identity that an ENS name points to.

The exit code is 0 if the name points to a skill, whether or not that skill is verified.
"""

import argparse

from skillauditor.util.text import escape_unprintable
from skillauditor_cli.options import add_verifier_options, create_verifier, print_warning
from skillauditor_cli.results import print_result


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("name", metavar="NAME", help="such as 3fa9c2d1.skills.skillauditor.eth")
    parser.add_argument("--json", action="store_true", help="print its whole result")
    add_verifier_options(parser)


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit code. Raise `SkillAuditorError` on failure."""
    result = create_verifier(args).verify_name(args.name)
    if args.json:
        print_result(result, as_json=True)
    elif result.skill_hash:
        print(result.skill_hash)
    else:
        print_warning(f"{escape_unprintable(args.name, 100)} points to no skill")
    return 0 if result.skill_hash else 1
