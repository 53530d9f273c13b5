"""Verify a skill, then run a command with only what its manifest grants.

    skillauditor run skills/tidy-table -- python3 scripts/tidy.py notes.md

Denials are printed to standard error, each with the manifest line that would allow it.
"""

import _signal  # type: ignore[import-not-found]
import argparse
import sys

from skillauditor import SkillRejected
from skillauditor.errors import ConfigError
from skillauditor.util.text import escape_unprintable, parse_duration
from skillauditor_cli.options import add_verifier_options, create_verifier, print_warning
from skillauditor_guard import sandbox
lazy from skillauditor_guard.sandbox.report_file import run_with_report

EXIT_CODES = (
    "Exit codes: the command's. If it never started: 1 the skill is not verified, 2 could not run."
)


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.usage = "%(prog)s [options] PATH -- COMMAND ..."
    parser.add_argument(
        "path", metavar="PATH", help="a directory, its SKILL.md, or a .zip or .skill"
    )
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="a program and its arguments"
    )
    parser.add_argument(
        "--workspace", default=".", metavar="DIR", help="default: the current directory"
    )
    parser.add_argument(
        "--timeout", metavar="90s", help="kill the command after this, and exit 124"
    )
    parser.add_argument("--report", metavar="FILE", help="write the exit code and denials as JSON")
    parser.add_argument(
        "--allow-broad", action="store_true", help="grant a manifest's broad reads and hosts"
    )
    add_verifier_options(parser)


def run(args: argparse.Namespace) -> int:
    """Run the command in the sandbox, and return its exit code."""
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command or command[0].startswith("-"):
        raise ConfigError("expected options, then PATH -- COMMAND")
    if sys.platform == "linux" and _signal.getsignal(_signal.SIGHUP) == _signal.SIG_DFL:
        # Closing the terminal must not skip the reversal of writes to protected paths.
        _signal.signal(_signal.SIGHUP, _signal.default_int_handler)
    if not args.report:
        return _run_sandbox(args, command).code
    return run_with_report(args.report, args.workspace, lambda: _run_sandbox(args, command)).code


def _run_sandbox(args: argparse.Namespace, command: list[str]) -> sandbox.RunResult:
    try:
        return sandbox.run(
            args.path,
            command,
            verifier=create_verifier(args),
            config_file=args.config,
            workspace=args.workspace,
            timeout=None if args.timeout is None else parse_duration(args.timeout),
            allow_broad=args.allow_broad,
            on_denial=lambda denial: print_warning(str(denial)),
        )
    except SkillRejected as rejected:
        print_warning(
            f"not running {escape_unprintable(args.path)}: {escape_unprintable(str(rejected))}"
        )
        return sandbox.RunResult(1, ())
