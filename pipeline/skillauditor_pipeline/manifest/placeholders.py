"""Distinguishes real paths in a skill's instructions from placeholders such as `input.pdf`."""

import re

from skillauditor.permissions import Access
from skillauditor.skill.identity import Skill
from skillauditor_pipeline.resource_usage import Place, ResourceUsage

_CONVENTIONAL_FILE_NAME = re.compile(
    r"(?i:readme|changelog|changes|licen[sc]e|contributing|authors|notice|version|todo|codeowners)"
    r"(?:\.\w+)?|\w+file|package(?:-lock)?\.json|pyproject\.toml|requirements[\w-]*\.txt"
    r"|Cargo\.\w+|go\.(?:mod|sum)|setup\.\w+|tsconfig\.json|\..*"
)
_PLACEHOLDER = re.compile(
    r"path/to|(?:^|/)(?:[A-Z][A-Z_]*\d?(?:\.\w+)?(?:$|/)|(?:my|your|some)[-_]"
    r"|(?:in|out|input|output|file|filename|foo|bar|example|old|new)\d?\.\w+$)"
)
_CODE_SPAN = re.compile(rb"`([^`\s]{1,200})`")


class PlaceholderDetector:
    """Classifies paths, using those that the skill writes or mentions in code spans."""

    def __init__(self, skill: Skill, usage: ResourceUsage) -> None:
        spans = _CODE_SPAN.findall(skill.files[skill.main])
        paths = [*(span.decode(errors="replace") for span in spans), *usage.writes]
        self._mentioned_paths = {name.removeprefix("./").rstrip("/") for name in paths}

    def is_placeholder(self, path: str, access: Access, location: Place) -> bool:
        """Return whether `path` is an example that stands for one of the user's files.

        A file name without a directory that is only read is a placeholder, unless the instructions
        also mention it outside a command.
        """
        if not location.file.endswith(".md") or path.startswith("~"):
            return False
        if path.startswith("/"):
            return "/path/to/" in path
        if _CONVENTIONAL_FILE_NAME.fullmatch(path.rpartition("/")[2]):
            return False
        is_unmentioned_name = (
            access == "read" and "/" not in path and path not in self._mentioned_paths
        )
        return is_unmentioned_name or bool(_PLACEHOLDER.search(path))
