"""An approximate shell parser that finds the paths in a command line."""

import os
import re

lazy from skillauditor_guard.hook.bounded_glob import expand_glob

_MAIN_FILE_PATTERN = r"(?i)(?<![\w-])skill\.md(?!\.?\w)"
_WEAKENING_PATTERN = (
    r"""skillauditor(?:_cli)?["']?\s+(?:(?:approve|restore)[ \t]+(?!--help\b|-h\b)[^\s;&|)]"""
    r"|guard\b[^;&|\n]{0,300}?\suninstall\b)"
)
_MAX_EXPANSIONS = 256
_MAX_PATH_LENGTH = 4096
_MAX_NAMES_PER_PATTERN = 10_000
_MAX_NAMES_PER_COMMAND = 30_000


class CommandPathExtractor:
    """Collects in `paths` the existing paths that command lines name."""

    def __init__(self, project: str) -> None:
        self.paths: list[str] = []
        self.glob_limit_exceeded = False
        """Whether a pattern that names a SKILL.md covers too many files to search."""
        self._bases = {project: project}  # keyed by real path, so that symlinks add no duplicates
        self._is_cwd_unknown = False  # true after a `cd` to an unresolved directory
        self._budget = _MAX_NAMES_PER_COMMAND
        self._cache: dict[tuple[str, str], list[str]] = {}

    def extract_paths(self, line: str) -> bool:
        """Add the paths in `line`, and return whether each SKILL.md in it was resolved."""
        is_resolved, is_cd_argument, previous_word = True, False, ""
        pattern = r"""<>|[;&|()`\n<>]|(?:[^\s;&|()`<>'"\\]|\\.|'[^']*'|"[^"]*")+"""
        for raw in re.findall(pattern, sanitize_path_text(line).replace("\\\n", "")):
            word = raw
            if "'" in raw or '"' in raw or "\\" in raw:
                word = re.sub(
                    r"""\\(.)|'([^']*)'|"([^"]*)["]""",
                    lambda match: match[match.lastindex or 0],
                    raw,
                )
            start = len(self.paths)
            is_word_resolved = True
            for expansion in _expand_braces(word):
                is_word_resolved &= self._resolve_word(expansion)
            word_paths = self.paths[start:]
            if previous_word == "-C" or (is_cd_argument and word not in ("-P", "-L", "-e", "--")):
                for path in filter(os.path.isdir, word_paths):
                    self._bases.setdefault(os.path.realpath(path), path)
                self._is_cwd_unknown |= is_cd_argument and not word_paths
                is_cd_argument = False
            is_cd_argument |= word in ("cd", "pushd")
            # The quoted word may be a command line itself.
            if word != raw and any(character in word for character in " \n(`'\""):
                is_resolved &= self.extract_paths(word) or (is_word_resolved and bool(word_paths))
            else:
                is_resolved &= is_word_resolved or previous_word == ">"
            previous_word = raw
        return is_resolved

    def _resolve_word(self, word: str) -> bool:
        """Add the paths of `word`. Return False if it names a SKILL.md that is ambiguous."""
        paths, is_certain = [], True
        for base in self._bases.values() if len(word) < _MAX_PATH_LENGTH else ():
            expanded = word
            if "$" in word or "~" in word:  # only the hook command's pinned variables are set
                expanded = os.path.expanduser(os.path.expandvars(_substitute_pwd(word, base)))
                is_certain &= "$" not in expanded.replace(base, "")
            if (base, expanded) not in self._cache:
                self._cache[base, expanded] = self._find_existing_paths(base, expanded)
            paths += self._cache[base, expanded]
        self.paths += paths
        if not _mentions_main_file(word):
            return True
        is_absolute = word.startswith(("/", "~/", "$HOME/"))
        return bool(paths) and is_certain and (is_absolute or not self._is_cwd_unknown)

    def _find_existing_paths(self, base: str, word: str) -> list[str]:
        path, paths = os.path.join(base, word), []
        if os.path.exists(path):
            paths.append(os.path.normpath(path) if ".." not in word else os.path.realpath(path))
        if (
            "/" in word
            and any(character in word for character in "*?[")
            and not set(word) & set(" \n")
        ):
            matched, examined_count = expand_glob(
                base, word, min(self._budget, _MAX_NAMES_PER_PATTERN)
            )
            self._budget -= examined_count
            self.glob_limit_exceeded |= matched is None and _mentions_main_file(word)
            paths += matched or ()
        return paths


def sanitize_path_text(text: str) -> str:
    """Convert `text` as the host does for a path: drop NUL, and replace lone surrogates."""
    try:
        text.encode()
    except UnicodeEncodeError:
        text = re.sub(r"[\ud800-\udfff]", "\ufffd", text)
    return text.replace("\0", "")


def _mentions_main_file(word: str) -> bool:
    return "skill.md" in word.lower() and bool(re.search(_MAIN_FILE_PATTERN, word))


def _substitute_pwd(word: str, base: str) -> str:
    return re.sub(r"\$PWD\b|\$\{PWD\}", lambda _: base, word) if "PWD" in word else word


def _expand_braces(word: str) -> list[str]:
    """Expand `{a,b}`. Above `_MAX_EXPANSIONS` results, return `word` unexpanded."""
    if "{" not in word or len(word) >= _MAX_PATH_LENGTH:
        return [word]
    results: list[str] = []
    pending = [word]
    while pending and len(results) + len(pending) <= _MAX_EXPANSIONS:
        expansion = pending.pop()
        if "{" in expansion and (group := re.search(r"\{([^{},]*,[^{}]*)\}", expansion)):
            pending += [
                expansion[: group.start()] + option + expansion[group.end() :]
                for option in group[1].split(",")
            ]
        else:
            results.append(expansion)
    return [word] if pending else results


def is_skill_md_path(path: str) -> bool:
    """Return whether `path` names a SKILL.md, in any letter case."""
    return os.path.basename(path).lower() == "skill.md"


def is_guard_weakening_command(command: str) -> bool:
    """Return whether `command` visibly approves or restores a skill, or uninstalls the guard."""
    return "skillauditor" in command and bool(
        re.search(_WEAKENING_PATTERN, command.replace("\\\n", ""))
    )
