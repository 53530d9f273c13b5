"""The format-independent permission model."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from skillauditor.errors import SkillAuditorError
from skillauditor.permissions import hosts, paths

PermissionSource = Literal["skilljail", "isnad", "skillware"]
ANY = "*"
"""The wildcard for `programs` and `hosts`."""
SHELLS = ("sh", "bash", "dash", "zsh")
"""The programs that `shell` grants."""


class ManifestError(SkillAuditorError):
    """A permission manifest is invalid, or the applicable manifest cannot be loaded."""


class Permissions(NamedTuple):
    """A skill's grants. Without any, it may only read `$SKILL` and use `$TMP`."""

    read: tuple[str, ...] = ()
    """Each starts with `$SKILL`, `$WORKSPACE`, `$TMP`, `~` or `/`, and covers what is under it."""
    write: tuple[str, ...] = ()
    """These are readable too, without being repeated in `read`."""
    denied: tuple[str, ...] = ()
    """These rules take precedence over `read` and `write`."""
    hosts: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    """Names, absolute paths or `ANY`."""
    shell: bool = False
    env: tuple[str, ...] = ()
    """Every variable that the skill may read, including `required_env`."""
    required_env: tuple[str, ...] = ()
    declared: tuple[str, ...] = ()
    """The declared sensitive classes. No path rule grants access to an undeclared class."""
    source: PermissionSource | None = None
    """The manifest's format. None if there is no manifest."""
    attached: bool = False
    """Whether the manifest is from an auditor's report, which editing the skill cannot change."""


def intersect_permissions(first: Permissions, second: Permissions) -> Permissions:
    """Return what both arguments grant. Two globs that only partly overlap are both dropped."""
    env = _intersect_rules(first.env, second.env, str.__eq__)
    host_rules = (
        rule for a in first.hosts for b in second.hosts for rule in hosts.intersect_host_rules(a, b)
    )
    write = _intersect_rules(first.write, second.write, paths.is_path_covered)
    read = _intersect_rules(
        first.read + first.write, second.read + second.write, paths.is_path_covered
    )
    return first._replace(
        read=tuple(rule for rule in read if rule not in write),
        write=write,
        denied=sort_unique(first.denied + second.denied),
        hosts=sort_unique(host_rules),
        programs=_intersect_rules(first.programs, second.programs, lambda a, b: a in (ANY, b)),
        shell=first.shell and second.shell,
        env=env,
        required_env=_intersect_rules(first.required_env + second.required_env, env, str.__eq__),
        declared=_intersect_rules(first.declared, second.declared, str.__eq__),
    )


def sort_unique(items: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct `items` in sorted order."""
    return tuple(sorted(set(items)))


def _intersect_rules(
    first_items: tuple[str, ...], second_items: tuple[str, ...], covers: Callable[[str, str], bool]
) -> tuple[str, ...]:
    return sort_unique(
        item
        for items, rules in ((first_items, second_items), (second_items, first_items))
        for item in items
        if any(covers(rule, item) for rule in rules)
    )
