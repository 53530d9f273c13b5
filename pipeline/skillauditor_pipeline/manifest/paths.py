"""Infers the read and write rules of a draft manifest."""

import posixpath
import re
from collections.abc import Iterator, Mapping

from skillauditor.permissions import Access, Permissions, classify_path, is_glob, is_path_covered
from skillauditor.permissions.paths import abbreviate_home, is_likely_file, normalize_path_rule
from skillauditor.permissions.risks import find_broad_paths, find_executable_write_rules
from skillauditor.skill.identity import Skill
from skillauditor_pipeline.manifest.implicit_dependencies import PROGRAM_CONFIG_FILES
from skillauditor_pipeline.manifest.placeholders import PlaceholderDetector
from skillauditor_pipeline.manifest.programs import iter_scripts
from skillauditor_pipeline.manifest.requirement import (
    WORKSPACE,
    Requirement,
    get_location,
    try_parse_value,
)
from skillauditor_pipeline.resource_usage import Place, ResourceUsage

# Above these counts, one `$WORKSPACE` rule replaces the individual rules. The write limit is higher
# because a broad write rule is more dangerous.
MAX_WORKSPACE_RULES = {"read": 12, "write": 100}

_SYSTEM_PATHS = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/proc", "/sys", "/etc/os-release")
_EXTERNAL_PATH_REASON = "outside the workspace and the home directory"
# `{baseDir}` is OpenClaw's name for the skill's directory.
_IGNORED_PATHS = ("/tmp", "/var/tmp", "/dev", "{baseDir}")
_SHARED_PATHS = (
    "~/.config",
    "~/.cache",
    "~/.local",
    "~/.local/share",
    "~/.local/state",
    "~/Library",
)
# The text after a `>` that is not a redirection, as in `<name> --flag` or `a >= b`.
_FALSE_REDIRECT_TARGET = re.compile(r"-[\w-]*|[+=!]+")
_ARGUMENT_ACCESS = re.compile(
    rb"\b(?:argv|ARGV|argparse|fileinput|getopts|parseArgs)\b|\$\{?[1@*]"
    rb"|\b(?:import|from) (?:click|typer|fire|docopt)\b"
)


def infer_path_requirements(
    skill: Skill, usage: ResourceUsage, program_requirements: list[Requirement]
) -> Iterator[Requirement]:
    """Yield the read and write requirements of `skill` and of the programs that it runs."""
    builder = _PathRuleBuilder(skill, usage)
    requirements = [
        *builder.convert_paths(usage.reads, "read"),
        *builder.convert_paths(usage.writes, "write"),
    ]
    yield from requirements
    heuristics = [
        *builder.convert_paths(usage.probes, "read"),
        *builder.guess_home_paths(usage, requirements),
    ]
    # Testing whether a sensitive path exists does not require access to it.
    for entry in (entry for entry in heuristics if not entry.sensitive_classes):
        reason = _EXTERNAL_PATH_REASON if entry.value.startswith("/") else None
        yield entry._replace(is_heuristic=True, review_reason=entry.review_reason or reason)
    for entry in program_requirements:
        for path in PROGRAM_CONFIG_FILES.get(entry.value, "").split():
            yield Requirement("read", path, entry.location, is_heuristic=True)
    # A path from the command line may be passed to a library that static analysis does not model.
    for path, content in iter_scripts(skill):
        if match := _ARGUMENT_ACCESS.search(content):
            yield Requirement("read", WORKSPACE, get_location(path, content, match.start()))


class _PathRuleBuilder:
    def __init__(self, skill: Skill, usage: ResourceUsage) -> None:
        self._files, self._placeholders = skill.files, PlaceholderDetector(skill, usage)
        bundled_paths = {ancestor for path in skill.files for ancestor in _list_ancestors(path)}
        self._bundled_paths = bundled_paths | {*map(posixpath.basename, bundled_paths)}
        written = [posixpath.normpath(text) for text in usage.writes]
        self._written_directories = {
            ancestor for path in written for ancestor in _list_ancestors(path)[1:]
        }
        self._written_directories |= {
            posixpath.normpath(text) for text in usage.writes if text.endswith("/")
        }

    def convert_paths(
        self, locations: Mapping[str, Place], access: Access
    ) -> Iterator[Requirement]:
        for text, location in locations.items():
            path = abbreviate_home(_normalize_path(text))
            if any(
                is_path_covered(root, path)
                for root in _IGNORED_PATHS + _SYSTEM_PATHS * (access == "read")
            ):
                continue
            if _FALSE_REDIRECT_TARGET.fullmatch(path):
                continue
            if access == "read" and (self._is_bundled(path) or not re.search(r"[^\d+-]", path)):
                continue
            if path.startswith("..") or self._placeholders.is_placeholder(path, access, location):
                path = "."
            if rule := try_parse_value(normalize_path_rule, path):
                yield _make_requirement(
                    rule,
                    access,
                    location,
                    is_file=posixpath.normpath(text) not in self._written_directories,
                )

    def guess_home_paths(
        self, usage: ResourceUsage, requirements: list[Requirement]
    ) -> Iterator[Requirement]:
        """Yield the paths under `~` that the skill builds, if it opens an unresolved path."""
        known_paths = {
            ancestor for entry in requirements for ancestor in _list_ancestors(entry.value)
        }
        granted = {entry.value for entry in requirements if not entry.review_reason}
        for text, location in usage.homes.items():
            rule = try_parse_value(normalize_path_rule, posixpath.normpath(text))
            if not rule or rule in known_paths or granted.intersection(_list_ancestors(rule)):
                continue
            access: Access = "write" if {"*", "*/"} & usage.writes.keys() else "read"
            if access == "write" or "*" in usage.reads:
                yield _make_requirement(rule, access, location, is_file=is_likely_file(rule))

    def _is_bundled(self, path: str) -> bool:
        """Return whether `path` names a file of the skill, directly or by its install location."""
        tail = path.rpartition("skills/")[2].partition("/")[2] if "skills/" in path else path
        tail = re.sub(r"^(?:\*/|\.\./)+", "", tail)
        return path in self._files or (tail != path and tail in self._bundled_paths)


def _normalize_path(text: str) -> str:
    """Normalize `text`, keeping `*/..` as an unknown directory instead of the workspace."""
    return posixpath.normpath(re.sub(r"^\*(?:/\.\.)+/", "*/", text))


def _list_ancestors(path: str) -> list[str]:
    """Return `path` and then each of its parent directories."""
    parts = path.split("/", 40)
    return ["/".join(parts[:end]) for end in range(len(parts), 0, -1)]


def _make_requirement(rule: str, access: Access, location: Place, *, is_file: bool) -> Requirement:
    if classes := tuple(classify_path(rule, access)):
        return Requirement(access, rule, location, f"sensitive: {', '.join(classes)}", classes)
    root, *parts = rule.split("/")
    # The rule keeps only the components before the first wildcard or template.
    depth = next(
        (index for index, part in enumerate(parts) if is_glob(part) or "{" in part), len(parts)
    )
    if access == "write" and is_file and depth == len(parts) > 0:
        directory = "/".join([root, *parts[:-1]])
        # Grant the parent directory: a script often has to create it, and the sandbox would treat a
        # name without a suffix as a directory.
        if directory not in (*_SHARED_PATHS, "~", "") and (depth > 1 or not is_likely_file(rule)):
            depth -= 1
    rule = "/".join([root, *parts[:depth]]) or "/"
    if rule in _SHARED_PATHS or find_broad_paths((rule,)):
        return Requirement(access, rule, location, "too broad: name the directory")
    if access == "write" and (not root or find_executable_write_rules(Permissions(write=(rule,)))):
        return Requirement(access, rule, location, _EXTERNAL_PATH_REASON)
    return Requirement(access, rule, location)


def remove_covered_paths(requirements: list[Requirement]) -> list[Requirement]:
    """Return `requirements` without the paths that a broader rule already grants."""
    for access, max_count in MAX_WORKSPACE_RULES.items():
        rules = [
            entry
            for entry in requirements
            if entry.kind == access and entry.value.startswith(f"{WORKSPACE}/")
        ]
        if len([entry for entry in rules if not entry.review_reason]) > max_count:
            requirements = [Requirement(rules[0].kind, WORKSPACE, rules[0].location), *requirements]
    granted = {(entry.kind, entry.value) for entry in requirements if not entry.review_reason}

    def is_redundant(entry: Requirement) -> bool:
        if entry.kind not in ("read", "write") or entry.review_reason:
            return False
        covering_rules = {
            (kind, path) for kind in (entry.kind, "write") for path in _list_ancestors(entry.value)
        }
        return bool(granted & covering_rules - {(entry.kind, entry.value)})

    return list(
        {
            (entry.kind, entry.value): entry for entry in requirements if not is_redundant(entry)
        }.values()
    )
