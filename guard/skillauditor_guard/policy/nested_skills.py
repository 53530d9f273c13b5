"""Check the skills nested in a locally approved skill, including their edited copies."""

import os

from skillauditor import Skill, Verifier
from skillauditor.installs.nested import NestedResults, iter_nested_skills
from skillauditor.skill.reader import find_skill_root


def evaluate_nested_skills(verifier: Verifier, skill: Skill, path: str | None) -> NestedResults:
    """Return the result of each skill nested in `skill`, which was read from `path`."""
    results = {}
    for prefix, nested in iter_nested_skills(skill):
        # A skill that declares no name is matched by its directory's name.
        root = path and find_skill_root(path)
        directory = f"{root}/{prefix}" if root and os.path.isdir(f"{root}/{prefix}") else None
        results[prefix] = verifier.evaluate_copy(nested, directory)[1]
    return results
