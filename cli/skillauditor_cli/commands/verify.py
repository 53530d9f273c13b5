"""Check that skills were audited and not revoked.

The exit code is 0 only if every skill is verified.
"""

import argparse

from skillauditor import Result, Verifier
from skillauditor.errors import ConfigError, SkillError
from skillauditor_cli.options import (
    SKILL_HELP,
    add_verifier_options,
    create_verifier,
    print_warning,
    read_skill_argument,
)
from skillauditor_cli.results import print_result


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("paths", nargs="*", metavar="PATH", help=SKILL_HELP)
    parser.add_argument("--json", action="store_true", help="print a JSON line for each skill")
    parser.add_argument("--name", metavar="ENS", help="a name that must point to the skill")
    parser.add_argument("--hash", metavar="HASH", help="look up an identity instead of a PATH")
    parser.add_argument(
        "--clean",
        action="store_true",
        help="first delete caches and OS files, and restore line endings and gh skill frontmatter",
    )
    add_verifier_options(parser)


def run(args: argparse.Namespace) -> int:
    """Print each result, and return 0 if all are verified, 2 if one is unreadable, else 1."""
    if bool(args.paths or args.name is not None) == (args.hash is not None):
        raise ConfigError("verify takes a PATH, a --name or both, or else a --hash")
    verifier = create_verifier(args)
    if not args.paths:
        has_name = args.name is not None
        result = verifier.verify_name(args.name) if has_name else verifier.verify_hash(args.hash)
        print_result(result, args.json)
        return 0 if result else 1
    exit_code = 0
    for path in args.paths:
        try:
            result = _verify_path(verifier, path, args)
        except SkillError as error:
            print_warning(str(error))
            exit_code = 2
            if args.json:
                print_result(verifier.make_unknown_result(path, str(error)), as_json=True)
        else:
            print_result(result, args.json)
            exit_code = max(exit_code, 0 if result else 1)
    return exit_code


def _verify_path(verifier: Verifier, path: str, args: argparse.Namespace) -> Result:
    if path == "-":
        return verifier.verify(read_skill_argument(path), name=args.name)._replace(path=path)
    return verifier.verify(path, name=args.name, clean=args.clean)
