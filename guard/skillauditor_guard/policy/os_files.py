"""Delete a skill's OS metadata files, with a backup of each one that a user may have written."""

import os
import shutil
from hashlib import file_digest

from skillauditor import Skill
from skillauditor.installs.repair import delete_unhashed
from skillauditor.installs.unhashed import GUARD_KINDS
from skillauditor.util.text import escape_unprintable


def list_desktop_ini_paths(skill: Skill) -> list[str]:
    """List the relative paths of the `desktop.ini` files in `skill`."""
    paths = (anomaly.path for anomaly in skill.anomalies if anomaly.kind in GUARD_KINDS)
    return [path for path in paths if os.path.basename(path) == "desktop.ini"]


def remove_os_files(skill: Skill, root: str, home: str) -> tuple[str, ...]:
    """Delete the bytecode and OS metadata files of `skill`, and return notes on the latter.

    Each `desktop.ini` is first copied under `home`/removed, and is kept if that fails.
    """
    notes, kept_paths = [], set()
    for path in list_desktop_ini_paths(skill):
        source = os.path.join(root, path)
        if os.path.isfile(source) and not os.path.islink(source):
            try:
                backup = _create_backup(source, path, home)
                notes.append(f"saved a copy as {escape_unprintable(backup)}")
            except OSError as error:
                kept_paths.add(path)
                notes.append(f"cannot back up {escape_unprintable(path)}: {error.strerror}")
    anomalies = tuple(anomaly for anomaly in skill.anomalies if anomaly.path not in kept_paths)
    return (*delete_unhashed(skill._replace(anomalies=anomalies), root, GUARD_KINDS), *notes)


def _create_backup(source: str, relative_path: str, home: str) -> str:
    """Copy `source` to a path that includes its digest, so that no other version is overwritten."""
    with open(source, "rb") as file:
        digest = file_digest(file, "sha256").hexdigest()
    backup = os.path.join(home, "removed", digest[:16], relative_path)
    os.makedirs(os.path.dirname(backup), exist_ok=True)
    return shutil.copyfile(source, backup)
