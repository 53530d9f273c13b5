"""Finds the hook directories and included files that Git's configuration names."""

import os
import re
from collections.abc import Iterator

from skillauditor_guard.sandbox.paths import read_text_prefix

MAX_CONFIG_FILES = 100

_SETTING = r'(?im)^[ \t]*(?:\[.*\][ \t]*)?(hookspath|path)[ \t]*=[ \t]*(?:"(.+?)"|([^\n#;]+))'


def read_gitdir_pointer(path: str) -> str:
    """Return the Git directory that the `.git` file at `path` points to."""
    return read_text_prefix(path).removeprefix("gitdir:").strip()


def find_referenced_paths(config: str, project: str) -> Iterator[str]:
    """Yield the hook directories and included files of `config` and of the user's config."""
    base = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    user_configs = (os.environ.get("GIT_CONFIG_GLOBAL") or "~/.gitconfig", f"{base}/git/config")
    files = [config, *(os.path.abspath(os.path.expanduser(path)) for path in user_configs)]
    for file in files:  # the list grows with each include
        for key, quoted, bare in re.findall(_SETTING, read_text_prefix(file)):
            if not (value := os.path.expanduser(quoted or bare.strip())):
                continue
            if key.lower() == "hookspath":
                yield os.path.join(project, value)
            elif not os.path.isdir(path := os.path.join(os.path.dirname(file), value)):
                yield path
                if path not in files and len(files) < MAX_CONFIG_FILES:
                    files.append(path)
