"""Path rules. `*` and `?` match within a name, `**` crosses directories, and `[` is literal."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

PATH_ROOTS = ("$SKILL", "$WORKSPACE", "$TMP", "~")
MAX_PATH_COMPONENTS = 32

_HOME = re.compile(r"(?:/(?:home|Users)/[^/]+|/root)(?=/|$)")


def normalize_path_rule(text: str) -> str:
    """Return the canonical form of a path rule. Raises `ValueError` if `text` is invalid."""
    root, _, rest = text.partition("/")
    root = re.sub(r"^\$\{(\w+)\}$", r"$\1", root)
    root = "~" if root == "$HOME" else root
    if root and root not in PATH_ROOTS:
        root, rest = "$WORKSPACE", text
    parts = [part for part in rest.split("/") if part not in ("", ".")]
    if "$" in rest or (text.startswith("~") and root != "~"):
        raise ValueError(f"a path may only start with one of {', '.join(PATH_ROOTS)}")
    if ".." in parts or len(parts) > MAX_PATH_COMPONENTS:
        raise ValueError(f"a path may not hold '..' or more than {MAX_PATH_COMPONENTS} names")
    while parts and parts[-1] == "**":
        parts.pop()
    return "/".join([root, *parts]) or "/"


def is_glob(rule: str) -> bool:
    """Return whether `rule` contains a wildcard."""
    return "*" in rule or "?" in rule


def is_likely_file(path: str) -> bool:
    """Guess from its name whether a path that does not exist yet is a file or a directory."""
    name = path.rpartition("/")[2]
    is_dotfile = name[:1] == "." and name.endswith(("rc", "history", "ignore", "log", "version"))
    return (
        is_dotfile
        or name.isupper()
        or name.endswith("file")
        or ("." in name[1:] and name[-2:] != ".d")
    )


def expand_path_rule(rule: str, roots: Mapping[str, str]) -> str:
    """Replace the root of `rule`, such as `$WORKSPACE`, with its directory in `roots`."""
    root, slash, rest = rule.partition("/")
    return (roots[root].rstrip("/") + slash + rest or "/") if root in roots else rule


def abbreviate_home(path: str) -> str:
    """Replace a leading home directory, of any user, with `~`."""
    match = _HOME.match(path)
    return "~" + path[match.end() :] if match else path


def is_path_covered(rule: str, path: str) -> bool:
    """Return whether `rule` matches `path` or one of its ancestors. `path` may also be a rule."""
    if rule == "/":
        return True
    names = path.rstrip("/").split("/")
    # Track a set of positions, because backtracking on an untrusted rule could be exponential.
    positions = {0}
    for part in rule.split("/"):
        if part == "**":
            positions = set(range(min(positions), len(names) + 1))
        else:
            positions = {
                index + 1
                for index in positions
                if index < len(names) and _matches_name(part, names[index])
            }
        if not positions:
            return False
    return True


def _matches_name(pattern: str, name: str) -> bool:
    if pattern == name or not is_glob(pattern):
        return pattern == name
    if name == "**" or ("?" in pattern and "*" in name):
        return False
    return fnmatchcase(name, pattern.replace("[", "[[]"))
