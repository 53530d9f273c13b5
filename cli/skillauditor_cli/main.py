"""Selects the command and imports only its module, because imports dominate `verify`'s time."""

import gc
import os
import sys
from _signal import SIGINT, SIGTERM, default_int_handler, signal  # type: ignore[import-not-found]
lazy import argparse
lazy from importlib.metadata import version
lazy from types import ModuleType
lazy from typing import Any, NoReturn

lazy from skillauditor.errors import SkillAuditorError
lazy from skillauditor.util.text import escape_unprintable
lazy from skillauditor_cli.verbose import enable_verbose_logging

COMMANDS = {
    "Try it": {
        "demo": "audit, stamp, verify and revoke a skill on a temporary local stack",
        "dev": "run a local stack until stopped",
    },
    "For agents and their users": {
        "init": "choose the registry to trust",
        "verify": "check that skills were audited and not revoked",
        "sync": "refresh the local mirror of the registry",
        "mirror": "export or import the mirror, for machines with no network",
        "resolve": "resolve an ENS name to a skill hash",
        "submit": "send a skill to an intake service for audit",
        "hash": "print a skill's identity",
    },
    "For guarding an agent": {
        "scan": "check every skill that this machine's agents would load",
        "guard": "install, or run as, an agent's hook",
        "approve": "let a skill of your own load on this machine",
        "permissions": "draft or check a skill's permission manifest",
        "run": "run a verified skill's command in a sandbox",
        "respond": "report on a revoked skill, and quarantine it",
        "restore": "restore quarantined skills",
    },
    "For auditors": {
        "audit": "examine a skill and write a report",
        "measure": "measure a pipeline's recall and false positives on labeled skills",
        "stamp": "publish a report, its stamp and its name",
        "revoke": "revoke a skill",
        "proposal": "list, sign and relay saved stamps and revocations",
    },
    "For operators": {
        "deploy": "deploy the contracts",
        "auditor": "add, retire, burn and list auditors",
        "owner": "pause, transfer ownership, and set publishers and the ENS gateway",
        "intake": "accept submissions for audit, and run audit workers",
        "node": "run the indexer and the JSON API",
    },
}
EXIT_ERROR = 2
EXIT_CODES = "Exit codes: 0 for success, 1 for a negative result, 2 for an error."


def format_usage() -> str:
    """Return the top-level help text, which lists the commands by group."""
    lines = ["usage: skillauditor COMMAND [--help] ..."]
    for group, commands in COMMANDS.items():
        lines += ["", f"{group}:", *(f"  {name:<12} {text}" for name, text in commands.items())]
    return "\n".join([*lines, "", EXIT_CODES])


def main(argv: list[str]) -> int:
    """Run the command that `argv` names, print any error, and return the exit code."""
    name = argv[0] if argv else ""
    if name in ("-h", "--help", "help"):
        print(format_usage())
        return 0
    if name == "--version":
        print(version("skillauditor"))
        return 0
    if not name:
        print(format_usage(), file=sys.stderr)
        return EXIT_ERROR
    if not any(name in commands for commands in COMMANDS.values()):
        return report_error(
            f"there is no command '{escape_unprintable(name, 40)}'; see `skillauditor --help`"
        )
    try:
        return _dispatch(name, argv[1:])
    except SkillAuditorError as error:
        report_error(str(error))
        return error.exit_code
    except BrokenPipeError:
        return EXIT_ERROR
    except OSError as error:
        return report_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        return report_error("there is not enough memory")
    except KeyboardInterrupt:
        return report_error("interrupted")
    except Exception as error:
        if os.environ.get("SKILLAUDITOR_TRACEBACK"):
            raise
        # The exception's text is omitted, because it may quote a skill or a URL with an API key.
        return report_error(
            f"{name} raised an unexpected {type(error).__name__}; "
            "set SKILLAUDITOR_TRACEBACK=1 to see the traceback, and please report it"
        )


def report_error(message: str) -> int:
    """Print `message` on standard error with control characters escaped, and return 2."""
    for line in f"skillauditor: {message}".split("\n"):
        print(escape_unprintable(line, 2000), file=sys.stderr)
    return EXIT_ERROR


def import_command(name: str) -> ModuleType:
    """Import and return the module of the command `name`."""
    return __import__(f"skillauditor_cli.commands.{name}", fromlist=["run"])


def _dispatch(name: str, argv: list[str]) -> int:
    command = import_command(name)
    args = build_parser(name, command).parse_args(argv)
    if "verbose" in args:
        enable_verbose_logging()
    if not gc.isenabled():
        gc.freeze()  # Later collections, including the one at exit, skip the imported modules.
        gc.enable()
    code: int = command.run(args)
    return code


def build_parser(name: str, command: ModuleType) -> argparse.ArgumentParser:
    """Return the argument parser of `command`, with the options that all commands share."""

    def create_formatter(prog: str) -> argparse.HelpFormatter:
        # With no width, argparse imports shutil to measure the terminal, on every run.
        return argparse.RawDescriptionHelpFormatter(prog, width=96, max_help_position=30)

    class Parser(argparse.ArgumentParser):
        """A parser with the shared options and error format. Subcommands use it too."""

        def __init__(self, **options: Any) -> None:
            super().__init__(
                **options,
                epilog=getattr(command, "EXIT_CODES", EXIT_CODES),
                formatter_class=create_formatter,
                allow_abbrev=False,
            )
            # With a default, a subcommand's parser would overwrite its parent's value.
            self.add_argument(
                "--verbose",
                action="store_true",
                default=argparse.SUPPRESS,
                help="print the debug log on standard error",
            )

        def error(self, message: str) -> NoReturn:
            sys.exit(report_error(f"{' '.join(message.split())}; see `{self.prog} --help`"))

    # argparse ships no translations, but gettext would import locale and search for them.
    argparse._ = lambda message: message  # type: ignore[attr-defined]
    parser = Parser(prog=f"skillauditor {name}", description=command.__doc__)
    command.configure(parser)
    return parser


def run() -> NoReturn:
    """Run the command line in `sys.argv`, and exit the process."""
    gc.disable()  # `_dispatch` enables it after the imports.
    # Both signals raise KeyboardInterrupt, so that `with` blocks stop their child processes.
    # SIGINT is set too, because a shell's background job ignores it.
    for signal_number in (SIGINT, SIGTERM):
        signal(signal_number, default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        code = main(sys.argv[1:])
    except KeyboardInterrupt:  # It arrived outside `main`'s own handler.
        code = report_error("interrupted")
    try:
        sys.stdout.flush()
    except OSError:
        os._exit(EXIT_ERROR)
    if sys.argv[1:2] == ["verify"]:
        # `verify` has nothing to clean up, and must not wait for an abandoned DNS look-up.
        os._exit(code)
    sys.exit(code)
