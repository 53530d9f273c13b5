"""Describe the differences of an installed copy, with a command that repairs each."""

import os
from collections.abc import Sequence
from posixpath import join
lazy from shlex import quote

from skillauditor.config import get_state_home
from skillauditor.installs.normalization import Comparison, Difference
from skillauditor.installs.repair import MAX_LISTED_PATHS, format_paths
from skillauditor.installs.unhashed import CLEAN_KINDS, is_deletable_bytecode, list_removable_paths
from skillauditor.skill.identity import GIT_DIRECTORY, Anomaly, Skill, normalize_path
from skillauditor.skill.paths import crosses_procfs
from skillauditor.util.text import escape_unprintable, format_count

_MAX_ARGUMENT_LENGTH = 8192


def format_notes(comparison: Comparison) -> tuple[str, ...]:
    """List what was undone to match the audited skill."""
    tolerated = [difference for difference in comparison.differences if difference.is_tolerated]
    notes = [
        f"ignored {difference.path}, added by {difference.detail}"
        for difference in tolerated
        if difference.kind == "installer-file"
    ]
    kinds = [difference.kind for difference in tolerated]
    if count := kinds.count("line-endings"):
        notes.append(f"undid converted line ends in {format_count(count, 'text file')}")
    if count := kinds.count("gh-skill"):
        notes.append(
            f"undid the frontmatter that `gh skill` rewrote in {format_count(count, 'file')}"
        )
    if "dropped" in kinds:
        notes.append("allowed for metadata.json, which `npx skills` leaves out")
    return tuple(notes)


def describe_violations(comparison: Comparison) -> str:
    """Name the paths whose differences are not tolerated."""
    paths_by_description: dict[str, list[str]] = {}
    for violation in comparison.violations:
        paths_by_description.setdefault(_describe_difference(violation), []).append(violation.path)
    return "; ".join(
        f"{format_paths(paths)} {description}"
        for description, paths in paths_by_description.items()
    )


def _describe_difference(difference: Difference) -> str:
    detail = escape_unprintable(difference.detail, 120)
    match difference.kind:
        case "line-endings":
            return "has converted line ends, which can change what runs (see git's core.autocrlf)"
        case "gh-skill":
            return f"has `gh skill` keys that do not match the report's source ({detail})"
        case "installer-file":
            return f"added, and {detail} refers to that name"
        case "dropped":
            return f"missing, and {detail} can read it"
        case kind:
            return kind


def suggest_repair(comparison: Comparison | None, path: str | None, root: str | None) -> str:
    """Return the command for a copy at `path` that differs from an approved skill.

    `root` is the copy's directory, or None for an archive or a stream.
    """
    violations = comparison.violations if comparison else []
    kinds = {violation.kind for violation in violations}
    if violations and root:
        if kinds <= {"line-endings", "gh-skill"}:
            return f"restore the audited bytes with {_format_clean_command(root)}"
        if kinds <= {"added", "installer-file"} and len(violations) <= MAX_LISTED_PATHS:
            paths = [violation.path for violation in violations]
            return _suggest_export(root) if GIT_DIRECTORY in paths else _suggest_move(root, paths)
    remedy = "reinstall it"
    if kinds == {"dropped"}:  # a second install would omit the file again
        remedy = "npx skills omits that file, so copy it from the skill's repository"
    return f"{remedy}, or audit this version with `skillauditor audit {_quote_path(path or '-')}`"


def describe_unhashed(skill: Skill, root: str | None, is_stamped: bool) -> str:
    """Describe the first kind of unhashed content in `skill`, which must have some."""
    description, remedy = _describe_first_anomaly(skill, root or ".", is_stamped)
    return f"{description}; {remedy}" if root else f"{description}; in an unpacked copy, {remedy}"


def _describe_first_anomaly(skill: Skill, root: str, is_stamped: bool) -> tuple[str, str]:
    """Return a description and a remedy."""
    # Deletable entries come last: `--clean` cannot delete behind a link that leaves the skill.
    for anomaly in skill.anomalies:
        if anomaly.kind not in CLEAN_KINDS:
            return _describe_anomaly(anomaly, root)
    remedy = f"delete it with {_format_clean_command(root)}"
    if not skill.bytecode_paths:
        if not is_stamped:  # `--clean` deletes only bytecode from such a skill
            remedy = _suggest_move(
                root, list_removable_paths(skill, CLEAN_KINDS)[:MAX_LISTED_PATHS]
            )
        paths = format_paths([anomaly.path for anomaly in skill.anomalies])
        return f"{paths} was not audited, and a script can list, read or run it", remedy
    if other_paths := [path for path in skill.bytecode_paths if not is_deletable_bytecode(path)]:
        remedy = _suggest_move(root, other_paths[:MAX_LISTED_PATHS])
    paths = format_paths(skill.bytecode_paths)
    return f"{paths} was not audited, and Python prefers bytecode to source", remedy


def _describe_anomaly(anomaly: Anomaly, root: str) -> tuple[str, str]:
    name, detail = escape_unprintable(anomaly.path, 120), escape_unprintable(anomaly.detail, 200)
    location = join(root, anomaly.path)
    argument = _quote_path(location)
    match anomaly.kind:
        case "link":
            command = f"rm {argument} && cp -RL {_quote_path(anomaly.detail)} {argument}"
            return (
                f"{name} is a link to {detail}, which can change what a script imports",
                f"replace it by a copy with `{command}`",
            )
        case "procfs":
            description = f"{detail} resolves through /proc, which differs for each process"
            return description, _suggest_direct_path(anomaly.detail)
        case "name":
            destination = _quote_path(join(root, normalize_path(anomaly.path)))
            return (
                f"the name {anomaly.path[:120]!a} is not in Unicode NFC, as audited names are",
                f"rename it with `mv -n {argument} {destination}`",
            )
        case "git-config":
            action = f"--unset-all {quote(detail)}" if detail else "--edit"
            return (
                f"{name} sets {detail or 'a key'}, which a plain clone does not",
                f"remove it with `git config --file {argument} {action}`",
            )
        case "git-repository":
            cause = f"{detail} refers to a path in it" if detail else "it is not a plain clone's"
            return f"{name} was not audited, and {cause}", _suggest_export(root)
        case _:
            return f"{name} was not audited, and can be run", _suggest_move(root, [anomaly.path])


def _suggest_direct_path(path: str) -> str:
    link = os.path.abspath(path)
    while crosses_procfs(parent := os.path.dirname(link)):
        link = parent
    if link.startswith(("/proc", "/dev/")):
        return f"use the real path: `skillauditor verify {_quote_path(os.path.realpath(path))}`"
    target = _quote_path(os.path.realpath(link))
    return f"link it directly with `ln -sfn {target} {_quote_path(link)}`"


def _suggest_move(root: str, paths: Sequence[str]) -> str:
    """Suggest moving each file to its own persistent directory, because names can be equal."""
    directory = _quote_path(join(get_state_home(), "removed"))
    arguments = " ".join(_quote_path(join(root, path)) for path in paths)
    return (
        f"move it out of the skill with `mkdir -p {directory} && for f in {arguments}; "
        f'do mv -v "$f" "$(mktemp -d {directory}/XXXXXX)"; done`'
    )


def _suggest_export(root: str) -> str:
    """Suggest a copy without `.git`, which leaves the user's repository intact."""
    directory = _quote_path(join(get_state_home(), "exported"))
    return (
        f"install a copy without .git, which this command creates: `mkdir -p {directory} && "
        f"d=$(mktemp -d {directory}/XXXXXX) && tar -C {_quote_path(root)} --exclude=./.git "
        '-chf - . | tar -C "$d" -xf - && echo "$d"`'
    )


def _format_clean_command(root: str) -> str:
    return f"`skillauditor verify --clean {_quote_path(root)}`"


def _quote_path(path: str) -> str:
    is_option = path.startswith("-") and path != "-"
    return quote(escape_unprintable(f"./{path}" if is_option else path, _MAX_ARGUMENT_LENGTH))
