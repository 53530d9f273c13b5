"""Every command and sub-command prints help and errors in the same format."""

import argparse
import pkgutil
import re
import signal
import subprocess
import sys

import pytest

from skillauditor_cli import commands
from skillauditor_cli.main import COMMANDS, EXIT_CODES, build_parser, import_command

NAMES = [name for group in COMMANDS.values() for name in group]


def walk_parsers(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for child in action.choices.values():
                yield from walk_parsers(child)


def get_error_line(result):
    assert (result.code, result.out) == (2, "")
    assert re.fullmatch(r"skillauditor: .+\n", result.err)
    return result.err


def test_usage_lists_each_command_once(cli):
    assert sorted(NAMES) == sorted(item.name for item in pkgutil.iter_modules(commands.__path__))
    assert re.findall(r"^  (\w+)", cli("--help").out, re.MULTILINE) == NAMES
    assert "no command 'verfy'" in get_error_line(cli("verfy"))


@pytest.mark.parametrize("name", NAMES)
def test_command_prints_help_and_one_line_errors(name, cli, monkeypatch):
    for parser in walk_parsers(build_parser(name, import_command(name))):
        words = parser.prog.split()[1:]
        help_result = cli(*words, "--help")
        assert (help_result.code, help_result.err) == (0, "")
        assert help_result.out.startswith(f"usage: {parser.prog} ")
        assert help_result.out.endswith(
            f"{getattr(import_command(name), 'EXIT_CODES', EXIT_CODES)}\n"
        )
        assert parser.description and parser.description.strip() in help_result.out
        undocumented = [item for item in parser._actions if not item.help]
        assert all(isinstance(item, argparse._SubParsersAction) for item in undocumented), (
            undocumented
        )
        for invalid_flag in ("--no-such-flag", "--hel"):
            assert "--help`" in get_error_line(cli(*words, invalid_flag))

    monkeypatch.delenv("SKILLAUDITOR_TRACEBACK")
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", lambda *_: argparse.Namespace())
    for error, message in ((KeyboardInterrupt, "interrupted"), (KeyError, "unexpected KeyError")):

        def raise_error(_, error=error):
            raise error("private")

        monkeypatch.setattr(import_command(name), "run", raise_error)
        line = get_error_line(cli(name))
        assert message in line and "private" not in line


def test_command_reports_sigint():
    line = [sys.executable, "-m", "skillauditor_cli", "hash", "-"]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b"x" * 2**18)  # more than a pipe holds, so the command has started
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        _, message = process.communicate(timeout=30)
    assert (process.returncode, message) == (2, b"skillauditor: interrupted\n")


@pytest.mark.parametrize(
    ("line", "package", "extra"),
    [
        ("intake status", "procrastinate", "intake"),
        ("submit .", "x402", "intake"),
        ("audit . --gitlab group/project#1", "gitlab", "gitlab"),
    ],
)
def test_command_names_missing_extra(line, package, extra, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    assert get_error_line(cli(*line.split())).count(f"`{extra}` extra") == 1
