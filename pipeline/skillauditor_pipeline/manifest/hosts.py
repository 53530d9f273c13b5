"""Finds candidate hosts for requests whose destination static analysis cannot determine."""

import posixpath
import re
from collections.abc import Iterator

from skillauditor.permissions.manifests import MANIFEST_FILE_NAMES, SKILLWARE_FILE_NAME
from skillauditor.skill.identity import Skill
from skillauditor_pipeline.manifest.programs import iter_scripts
from skillauditor_pipeline.resource_usage import Place, ResourceUsage

MAX_FILES, MAX_BYTES, MAX_LINE_LENGTH = 50, 2**16, 8000

_CONFIG_SUFFIXES = (
    ".json",
    ".yaml",
    ".yml",
    ".toml",
    ".ini",
    ".cfg",
    ".conf",
    ".env",
    ".properties",
)
_DATA_SUFFIXES = (".txt", ".csv", ".tsv", ".xml", ".opml")
_EXCLUDED_FILE_NAMES = (
    *MANIFEST_FILE_NAMES.values(),
    SKILLWARE_FILE_NAME,
    "package.json",
    "package-lock.json",
    "pyproject.toml",
)
_ADDRESS = re.compile(
    r"(?i)(?:\bhttps?://(?:[^\s/@\"']{1,200}@)?"
    r"|(?:host(?:name)?|domain|server|endpoint)[\"']?[ \t]{0,9}[:=][ \t]{0,9}[\"']?(?=[\w-]+\.))"
    r"([\w.-]{1,253}(?::\d{1,5})?)(?![\w.${<-])"
)
_REFERENCE_PREFIX = re.compile(
    r"(?i)(?:^|\s)(?:#|;|//)|xmlns\S*$"
    r"|(?:schema|\$id|homepage|licen[sc]e|docs|documentation|comment)[\"']?\s*[:=]\s*[\"']?$"
)
_URL = r"https?://(?:[^\s/@\"']{1,200}@)?([\w.-]{1,253}(?::\d{1,5})?)(?![\w${<-]|\.[\w${<])"
_URL_IN_CODE = re.compile(rf"(?:[\"'`=]|:-|^\s{{0,20}}){_URL}")
_URL_IN_PROSE = re.compile(rf"(?<!\]\(){_URL}")
_NON_SERVICE_HOST = re.compile(
    r"(?:^|\.)(?:example\.(?:com|org|net)|w3\.org|purl\.org)$|^schemas?\."
)


def find_literal_hosts(skill: Skill, usage: ResourceUsage) -> Iterator[tuple[str, Place]]:
    """Yield hosts from script literals, and from code or variable descriptions in the main file."""
    for path, content in iter_scripts(skill):
        for line_number, line in _iter_lines(content):
            for match in _URL_IN_CODE.finditer(line):
                if not _is_reference(match) and not _NON_SERVICE_HOST.search(match[1]):
                    yield match[1], Place(path, line_number)
    in_code_block, in_variable_paragraph = False, False
    for line_number, line in _iter_lines(skill.files[skill.main]):
        in_code_block ^= line.lstrip().startswith(("```", "~~~"))
        names_variable = not usage.variables.keys().isdisjoint(re.findall(r"\w+", line))
        in_variable_paragraph = names_variable or (in_variable_paragraph and bool(line.strip()))
        for match in _URL_IN_PROSE.finditer(line):
            in_code = (
                in_code_block or line.startswith("    ") or line.count("`", 0, match.start()) % 2
            )
            if (in_code or in_variable_paragraph) and not _NON_SERVICE_HOST.search(match[1]):
                yield match[1], Place(skill.main, line_number)


def _iter_lines(content: bytes) -> Iterator[tuple[int, str]]:
    lines = content[:MAX_BYTES].decode(errors="replace").split("\n")
    return enumerate((line[:MAX_LINE_LENGTH] for line in lines), 1)


def _is_reference(match: re.Match[str]) -> bool:
    return bool(_REFERENCE_PREFIX.search(match.string[max(match.start() - 200, 0) : match.start()]))


def find_configured_hosts(skill: Skill) -> Iterator[tuple[str, Place]]:
    """Yield hosts from the config files that another file names, ignoring comments and links."""
    paths = [
        path for path in sorted(skill.files) if path.endswith(_CONFIG_SUFFIXES + _DATA_SUFFIXES)
    ]
    for path in paths[:MAX_FILES]:
        name = posixpath.basename(path)
        other_contents = (content for other, content in skill.files.items() if other != path)
        if name in _EXCLUDED_FILE_NAMES or not any(
            name.encode() in content for content in other_contents
        ):
            continue
        for line_number, line in _iter_lines(skill.files[path]):
            for match in _ADDRESS.finditer(line):
                if not _is_reference(match):
                    yield match[1], Place(path, line_number)
