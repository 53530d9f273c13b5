"""Find refused skills inside another skill, whose instructions can run their files."""

from collections.abc import Collection, Iterator

from skillauditor.decision import BLOCKING_STATUSES
from skillauditor.result import Result
from skillauditor.skill.identity import NESTED_MAIN_SUFFIXES, Skill, find_main_file
from skillauditor.util.text import escape_unprintable

type NestedResults = dict[str, Result]
"""The result for each nested skill, by its relative directory with a trailing slash."""


def iter_nested_skills(skill: Skill) -> Iterator[tuple[str, Skill]]:
    """Yield each skill nested in `skill`, after its relative directory with a trailing slash."""
    main_files = [path for path in skill.files if path.lower().endswith(NESTED_MAIN_SUFFIXES)]
    for prefix in sorted({path[: path.rindex("/") + 1] for path in main_files}):
        paths = [path for path in skill.files if path.startswith(prefix)]
        files = {path.removeprefix(prefix): skill.files[path] for path in paths}
        if find_main_file(files):  # not every manifest.yaml belongs to a skill
            yield prefix, Skill.from_files(files)


def reject_nested_refusal(
    result: Result, nested_results: NestedResults, overridden: Collection[str] = ()
) -> Result | None:
    """Return the outer skill's `result` as `modified` if a nested skill is refused, else None.

    `overridden` lists the refused skills whose edited copies are accepted.
    """
    for prefix, nested in nested_results.items():
        if nested.status in BLOCKING_STATUSES:
            identity, relation = nested.skill_hash, "is"
        elif nested.refused_original and nested.refused_original not in overridden:
            identity, relation = nested.refused_original, "resembles"
        else:
            continue
        return result._replace(
            status="modified",
            reason=f"the nested skill {escape_unprintable(prefix, 120)} {relation} {identity}, "
            f"which an auditor refuses; run `skillauditor respond {identity}`",
            refused_original=result.refused_original or identity,
        )
    return None
