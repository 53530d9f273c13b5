"""Finds grants that are risky for any skill. Both the pipeline and the guard use these checks."""

from skillauditor.permissions import hosts
from skillauditor.permissions.model import ANY, Permissions
from skillauditor.permissions.paths import (
    MAX_PATH_COMPONENTS,
    abbreviate_home,
    is_glob,
    is_path_covered,
)
from skillauditor.permissions.sensitive_paths import FORBIDDEN_PROGRAMS

_BROAD_DIRECTORIES = ("~", "/home", "/Users", "/etc", "/usr", "/var")
# A path that only wildcards match, in any form: `*`, `?*` or `*/*`.
_ANY_PATH = ("/" + "\0" * 16) * MAX_PATH_COMPONENTS
_PROGRAM_DIRECTORIES = (
    *("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"),
    *("~/bin", "~/.local/bin", "~/.cargo/bin", "~/go/bin"),
)


def find_broad_paths(rules: tuple[str, ...]) -> list[str]:
    """Return the rules that cover a whole home or system directory, or all of its entries."""
    return [rule for rule in rules if _is_broad_path(abbreviate_home(rule))]


def _is_broad_path(rule: str) -> bool:
    if rule.startswith("/") and is_glob(rule.split("/")[1]):  # such as `/h*/alice`
        return True
    return any(is_path_covered(rule, directory + _ANY_PATH) for directory in _BROAD_DIRECTORIES)


def find_broad_hosts(permissions: Permissions) -> list[str]:
    """Return the host rules that are `*` or cover a whole top-level domain."""
    return [
        rule
        for rule in permissions.hosts
        if (name := hosts.split_host_rule(rule)[0]) == ANY
        or (name[0] == "*" and name.count(".") == 1)
    ]


def find_forbidden_programs(permissions: Permissions) -> list[str]:
    """Return the granted programs that are in `FORBIDDEN_PROGRAMS`."""
    return [name for name in permissions.programs if name.rpartition("/")[2] in FORBIDDEN_PROGRAMS]


def find_executable_write_rules(permissions: Permissions) -> list[str]:
    """Return the write rules under which a skill could replace a program."""
    program_paths = [abbreviate_home(name) for name in permissions.programs if name.startswith("/")]
    return [
        rule
        for rule in permissions.write
        if any(is_path_covered(abbreviate_home(rule), path) for path in program_paths)
        or any(
            _can_write_in(abbreviate_home(rule), directory) for directory in _PROGRAM_DIRECTORIES
        )
    ]


def _can_write_in(rule: str, directory: str) -> bool:
    parent = rule.rpartition("/")[0]  # as in `~/b*/ls`
    matches_parent_glob = is_glob(parent) and is_path_covered(parent, directory)
    return (
        matches_parent_glob
        or is_path_covered(rule, f"{directory}/*")
        or is_path_covered(directory, rule)
    )
