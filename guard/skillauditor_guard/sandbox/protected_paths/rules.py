"""The paths that stay protected under any grant, whether or not they exist."""

import os
import re
import sys
from collections.abc import Iterable
from fnmatch import translate
from typing import NamedTuple

from skillauditor.permissions import (
    SENSITIVE_CLASSES,
    Permissions,
    expand_path_rule,
    is_glob,
    is_path_covered,
)
from skillauditor_guard.paths import iter_ancestors
from skillauditor_guard.sandbox.paths import PathRoots, resolve_symlink_chain
from skillauditor_guard.sandbox.protected_paths.shell_config import find_sourced_files

REASON_INTERNAL, REASON_RESTRICTED = "own", "restricted"

# Each of these lets a repository name a program for git to run.
PROTECTED_GIT_FILES = ("hooks", "config", "config.worktree", "commondir")
_ADDITIONAL_RULES = {
    "git-hooks": (
        *(f"**/.git/{name}" for name in PROTECTED_GIT_FILES),
        "**/.git/modules",
        "**/.git/worktrees/*/commondir",
        "**/.git/worktrees/*/config.worktree",
    ),
    "secrets": ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/ssl/private"),
    "ssh": ("/etc/ssh",),
}
_RELOCATING_VARIABLES = {
    "CLAUDE_CONFIG_DIR": ("agent-config", [""]),
    "CODEX_HOME": ("agent-config", [""]),
    "COPILOT_HOME": ("agent-config", [""]),
    "OPENCLAW_STATE_DIR": ("agent-config", [""]),
    "GIT_CONFIG_GLOBAL": ("git-hooks", [""]),
    "BASH_ENV": ("shell-rc", [""]),
    "ZDOTDIR": ("shell-rc", ["/.zshrc", "/.zshenv", "/.zprofile", "/.zlogin", "/.zlogout"]),
}


class PathProtection(NamedTuple):
    """Why a path is protected, and whether it is readable."""

    reason: str
    """The name of a sensitive class, `REASON_INTERNAL` or `REASON_RESTRICTED`."""
    is_hidden: bool
    """Whether reads are denied as well as writes."""


class ProtectedPaths:
    """The protection rules for one run."""

    def __init__(
        self, permissions: Permissions, path_roots: PathRoots, internal_paths: Iterable[str]
    ) -> None:
        self.exact_paths: dict[str, PathProtection] = {}
        self._patterns: dict[str, list[tuple[str, PathProtection]]] = {}
        self._globs: list[tuple[re.Pattern[str], str, PathProtection]] = []
        self._ancestor_protections: dict[str, PathProtection] = {}
        self._names: set[str] = set()
        self._git_protection: PathProtection | None = None
        for path in internal_paths:
            self.protect_path(path, PathProtection(REASON_INTERNAL, True))
        for path in _list_installation_paths():
            self.protect_path(path, PathProtection(REASON_INTERNAL, False))
        for name, sensitive_class in SENSITIVE_CLASSES.items():
            if name not in permissions.declared:
                for rule in (
                    *sensitive_class.paths,
                    *_ADDITIONAL_RULES.get(name, ()),
                    *_list_relocated_paths(name),
                ):
                    self._add_class(
                        rule, PathProtection(name, sensitive_class.is_secret), path_roots
                    )
        if permissions.write and "shell-rc" not in permissions.declared:
            startup_files = [
                path
                for path, protection in self.exact_paths.items()
                if protection.reason == "shell-rc"
            ]
            for path in find_sourced_files(
                (path for path in startup_files if not path.startswith("/etc/")), path_roots.home
            ):
                self.protect_path(path, PathProtection("shell-rc", False))
        for rule in permissions.denied:
            self._add_restricted(rule, path_roots)

    def protect_path(self, path: str, protection: PathProtection) -> None:
        """Protect `path` and every symlink that is traversed to resolve it."""
        *links, real_path = resolve_symlink_chain(path)
        for link in links:
            self._add_exact_path(link, protection._replace(is_hidden=False))
        self._add_exact_path(real_path, protection)

    def can_match_name(self, name: str) -> bool:
        """Return False if no path whose last component is `name` has or leads to a protection."""
        return name in self._names or (
            bool(self._globs) and any(name_pattern.match(name) for name_pattern, *_ in self._globs)
        )

    def get_exact_protection(self, path: str) -> PathProtection | None:
        """Return the strictest protection that applies to `path` itself."""
        name = path.rpartition("/")[2]
        if not self.can_match_name(name):
            return None
        rules = [
            (rule, protection)
            for name_pattern, rule, protection in self._globs
            if name_pattern.match(name)
        ]
        matches = [
            protection
            for rule, protection in (*self._patterns.get(name, ()), *rules)
            if is_path_covered(rule, path)
        ]
        return _select_strictest([self.exact_paths.get(path), *matches])

    def get_effective_protection(self, path: str) -> PathProtection | None:
        """Return the strictest protection of `path` and its ancestors."""
        return _select_strictest(map(self.get_exact_protection, iter_ancestors(path)))

    def get_descendant_protection(self, path: str) -> PathProtection | None:
        """Return the protection of a path below `path`, which a non-directory would redirect."""
        is_git_directory = path.endswith(("/.git", "/.git/worktrees")) or (
            path.rpartition("/")[0].endswith("/.git/worktrees")
        )
        protection = self._ancestor_protections.get(path) or (
            self._git_protection if is_git_directory else None
        )
        return protection and protection._replace(is_hidden=False)

    def _add_exact_path(self, path: str, protection: PathProtection) -> None:
        self.exact_paths[path] = (
            _select_strictest([self.exact_paths.get(path), protection]) or protection
        )
        for ancestor in iter_ancestors(path):
            if ancestor in self._ancestor_protections:
                break
            self._ancestor_protections[ancestor] = protection
            self._names.add(ancestor.rpartition("/")[2])

    def _add_class(self, rule: str, protection: PathProtection, path_roots: PathRoots) -> None:
        if not rule.startswith("**/"):
            self.protect_path(expand_path_rule(rule, path_roots.variables), protection)
            if rule.startswith("~/.config/") and (base := os.environ.get("XDG_CONFIG_HOME")):
                self.protect_path(
                    os.path.abspath(base) + rule.removeprefix("~/.config"), protection
                )
            return
        name = rule.rpartition("/")[2]
        self._patterns.setdefault(name, []).append((rule, protection))
        self._names.add(name)
        if rule.startswith("**/.git/"):
            self._git_protection = protection
            self._names |= {".git", "worktrees"}
        # These may be symlinks into a granted directory, without being granted themselves.
        for base in (path_roots.workspace, path_roots.home):
            # A symlink at `.github` would redirect its contents, so protect them even if missing.
            always_protect = rule.startswith("**/.github/")
            if always_protect or os.access(base + rule[2:], os.F_OK, follow_symlinks=False):
                self.protect_path(base + rule[2:], protection)

    def _add_restricted(self, rule: str, path_roots: PathRoots) -> None:
        path, protection = (
            expand_path_rule(rule, path_roots.variables),
            PathProtection(REASON_RESTRICTED, True),
        )
        if is_glob(rule):
            name_pattern = translate(path.rpartition("/")[2].replace("[", "[[]"))
            self._globs.append((re.compile(name_pattern), path, protection))
        else:
            self.protect_path(path, protection)


def _select_strictest(protected_paths: Iterable[PathProtection | None]) -> PathProtection | None:
    return max(
        filter(None, protected_paths),
        key=lambda protection: (protection.is_hidden, protection.reason == REASON_INTERNAL),
        default=None,
    )


def _list_relocated_paths(name: str) -> list[str]:
    """Return the paths that environment variables assign to the sensitive class `name`."""
    if name == "package-managers":
        return [directory for directory in os.get_exec_path() if directory.startswith("/")]
    return [
        os.path.abspath(os.path.expanduser(os.environ[variable])) + suffix
        for variable, (class_name, names) in _RELOCATING_VARIABLES.items()
        if class_name == name and os.environ.get(variable)
        for suffix in names
    ]


def _list_installation_paths() -> list[str]:
    packages = [
        module for name, module in sys.modules.copy().items() if name.startswith("skillauditor")
    ]
    directories = [
        directory for package in packages for directory in getattr(package, "__path__", ())
    ]
    return [sys.prefix, sys.base_prefix, *directories]
