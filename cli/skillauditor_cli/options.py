"""Arguments and output that several commands share."""

import argparse
import sys

from skillauditor.errors import ConfigError, SkillError
from skillauditor.records import VERDICTS
from skillauditor.skill.identity import Skill
from skillauditor.skill.reader import read_skill, read_skill_stream
from skillauditor.util.text import parse_duration
from skillauditor.verifier import Verifier

SKILL_HELP = (
    "a directory, its SKILL.md, a .zip or .skill file, or - for a SKILL.md on standard input"
)


def add_config_option(parser: argparse.ArgumentParser) -> None:
    """Add the `--config` option to `parser`."""
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="config file (default: SKILLAUDITOR_CONFIG, or the file that init wrote)",
    )


def add_subcommand(
    actions: argparse._SubParsersAction[argparse.ArgumentParser], name: str, summary: str
) -> argparse.ArgumentParser:
    """Add the subcommand `name`, with `summary` as its help text, and return its parser."""
    return actions.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")


def read_skill_argument(path: str, *, confine: bool = False) -> Skill:
    """Read the skill at `path`, or a SKILL.md from standard input if `path` is `-`.

    Raises:
        SkillError: The skill cannot be read, or exceeds a limit.
    """
    if path != "-":
        return read_skill(path, confine=confine)
    if sys.stdin is None:
        raise SkillError("standard input is closed")
    return read_skill_stream(sys.stdin.buffer)


def print_warning(message: str) -> None:
    """Print `message` on standard error."""
    print(f"skillauditor: {message}", file=sys.stderr)


def prompt_confirmation(question: str, yes: bool) -> bool:
    """Return whether the user confirms `question` on the terminal, or passed `--yes`.

    Raises:
        ConfigError: `yes` is false, and standard input is not a terminal.
    """
    if yes:
        return True
    if not (sys.stdin and sys.stdin.isatty()):
        raise ConfigError("there is no terminal to confirm on; pass --yes")
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def add_verifier_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `create_verifier` reads."""
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--offline", action="store_true", help="never use the network")
    source.add_argument("--live", action="store_true", help="query the chain instead of the mirror")
    parser.add_argument("--max-age", metavar="72h", help="maximum mirror age for an approval")
    add_config_option(parser)


def add_review_options(parser: argparse.ArgumentParser) -> None:
    """Add the options with which an auditor overrides a report."""
    add = parser.add_argument
    add("--verdict", choices=VERDICTS, help="override the report's verdict")
    add("--score", type=int, metavar="N", help="override the report's score (0 to 100)")
    add("--note", metavar="TEXT", help="public reason; required for a better verdict or score")
    add("--over-revocation", action="store_true", help="stamp a skill that was revoked")


def create_verifier(args: argparse.Namespace) -> Verifier:
    """Return a verifier for the options of `add_verifier_options`.

    Raises:
        ConfigError: The config file or `--max-age` is invalid.
    """
    max_age = None if args.max_age is None else parse_duration(args.max_age)
    return Verifier(args.config, offline=args.offline, live=args.live, max_age=max_age)
