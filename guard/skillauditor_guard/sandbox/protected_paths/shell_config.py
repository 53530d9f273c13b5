"""Finds the files that a shell's startup files source, which the shell executes too."""

import os
import re
from collections.abc import Iterable, Iterator

from skillauditor.permissions import is_glob
from skillauditor_guard.sandbox.paths import read_text_prefix

MAX_SOURCED_FILES = 100

_SOURCED = r"""(?m)(?:^|[;&|{]|\bthen|\bdo)[ \t]*\\?(?:source|\.)[ \t]+([^\s;&|)]+)"""
_ASSIGNED = r"(?m)^[ \t]*(?:export[ \t]+)?(\w+)=(\S+)"


def find_sourced_files(startup_files: Iterable[str], home: str) -> Iterator[str]:
    """Yield each sourced file whose path needs only plain variable expansion."""
    files, variables = list(startup_files), {**os.environ, "HOME": home}

    def expand_word(word: str) -> str:
        word = re.sub(r"^~(?=/)", "$HOME", word.replace('"', "").replace("'", ""))
        return re.sub(r"\$\{?(\w+)\}?", lambda match: variables.get(match[1], "$"), word)[:4096]

    for file in files:  # the list grows with each sourced file
        if not (text := read_text_prefix(file)):
            continue
        for name, value in re.findall(_ASSIGNED, text):
            variables.setdefault(name, expand_word(value))
        for path in map(expand_word, re.findall(_SOURCED, text)):
            if path.startswith("/") and "$" not in path and not is_glob(path):
                yield path
                if path not in files and len(files) < MAX_SOURCED_FILES:
                    files.append(path)
