"""Find the skills in a directory tree."""

import os

from skillauditor.errors import SkillError
from skillauditor.skill.identity import GIT_DIRECTORY, find_main_file
from skillauditor.util.text import escape_unprintable


def find_skills(root: str) -> list[str]:
    """List the directory of every skill under `root`, nested ones too. Links are not followed.

    Raises:
        SkillError: A directory cannot be listed, so a skill in it would be missed.
    """

    def raise_error(error: OSError) -> None:
        path = escape_unprintable(str(error.filename))
        raise SkillError(f"cannot read {path}: {error.strerror}") from error

    skill_directories = []
    for directory, subdirectories, file_names in os.walk(root, onerror=raise_error):
        subdirectories[:] = sorted(name for name in subdirectories if name != GIT_DIRECTORY)
        if find_main_file(file_names):
            skill_directories.append(os.path.normpath(directory))
    return skill_directories
