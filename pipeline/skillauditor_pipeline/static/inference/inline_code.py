"""Detection of routine commands in Markdown, such as `git status` between backticks."""

import re
import shlex

from skillauditor_pipeline.static.dataflow.call_site import split_words
from skillauditor_pipeline.static.dataflow.values import SourceText
from skillauditor_pipeline.static.languages import markdown

_CODE_SPAN = re.compile(r"(!?)`([^`]{2,500})`")
COMMON_PROGRAMS = split_words("""
    awk base64 basename bash bc cal cat chmod cmp column comm cp curl cut date df diff du echo expr
    file find fmt fold gh git grep gunzip gzip head iconv join jq ln ls make md5sum mkdir mv nl
    node npm npx od openssl paste patch perl printenv printf pytest python python3 realpath rev rg
    rm rsync ruby sed seq sh sha1sum sha256sum shasum shuf sort split sqlite3 stat tac tail tar tee
    touch tr tree uname uniq unzip wc wget xargs xmllint xz yq zcat zip
""")
"""The program names that distinguish a command from other text."""
_COMMAND_START = re.compile(
    rf"\s{{0,9}}(?:\$ )?(?:[A-Z_]{{1,60}}=\S{{0,200}} )?"
    rf"(?:(?:{'|'.join(sorted(COMMON_PROGRAMS))}) +\S|cd \S+ *&&|for \w+ in .{{1,200}}; do)"
)


def has_any_command(text: str) -> bool:
    """Return True if `text` has a risky command, or a common program in its first three lines."""
    first_lines = text.split("\n", 3)[:3]
    return any(map(_COMMAND_START.match, first_lines)) or markdown.has_risky_command(text)


def extract_inline_commands(source: SourceText) -> str:
    """Return a shell script that has each inline command on its original row."""
    lines = source.text.split("\n")
    for block in markdown.find_fenced_blocks(source):
        for row in range(
            source.get_row(block.start), min(source.get_row(block.end) + 1, len(lines))
        ):
            lines[row] = ""
    commands = [
        "; ".join(
            f"( {command} )"
            for span in _CODE_SPAN.finditer(line)
            # An agent host executes a code span that follows `!`, whatever the program is.
            if (span[1] or _COMMAND_START.match(span[2]))
            and not markdown.is_warning_prefix(line[max(span.start() - 300, 0) : span.start()])
            and _is_self_contained(command := markdown.normalize_shell_example(span[2]))
        )
        for line in lines
    ]
    return "\n".join(commands)


def _is_self_contained(command: str) -> bool:
    try:
        words = shlex.split(command)
    except ValueError:
        return False
    consumes_following_text = "<<" in command or any(word.startswith("#") for word in words)
    return not consumes_following_text and command.count("(") == command.count(")")
