"""Generates docs/commands.md from the commands' argument parsers."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from skillauditor_cli.main import COMMANDS, EXIT_CODES, build_parser, import_command

PAGE = Path(__file__).with_name("commands.md")
INTRODUCTION = f"""# Command reference

`python docs/generate_commands.py` generates this page from the same text that `--help` prints.

Every command accepts `--help` and `--verbose`, which prints the debug log on standard error with \
secrets redacted. Unless a command says otherwise, these apply. {EXIT_CODES}
"""


def render_page() -> str:
    """Return the Markdown text of the command reference."""
    sections = [INTRODUCTION]
    for group, commands in COMMANDS.items():
        sections.append(f"## {group}\n")
        for name in commands:
            sections += _render_parser(build_parser(name, import_command(name)), level=3)
    return "\n".join(sections)


def _render_parser(parser: argparse.ArgumentParser, level: int) -> Iterator[str]:
    yield f"{'#' * level} {parser.prog}\n\n{_escape_markdown(parser.description or '').strip()}\n"
    rows, subparsers = [], []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            subparsers += action.choices.values()
        elif action.dest not in ("help", "verbose") and action.help != argparse.SUPPRESS:
            formatter = parser._get_formatter()
            formatter._set_color(False)
            invocation = formatter._format_action_invocation(action)
            meaning = _escape_markdown(formatter._expand_help(action))
            cells = (f"`{invocation}`", meaning + (" (required)" if action.required else ""))
            rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n")
    if rows:
        yield "| Argument | Meaning |\n|---|---|\n" + "".join(rows)
    if level == 3 and parser.epilog != EXIT_CODES:
        yield f"{parser.epilog}\n"
    for subparser in subparsers:
        yield from _render_parser(subparser, level + 1)


def _escape_markdown(text: str) -> str:
    """Escape `<` outside code spans, where Markdown would read it as an HTML tag."""
    parts = text.split("`")
    parts[::2] = [part.replace("<", r"\<") for part in parts[::2]]
    return "`".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render_page(), "utf-8")
