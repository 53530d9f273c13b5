"""The structural stage, which lists a skill's declared tools, scripts and URLs."""

import re
from collections.abc import Callable

from skillauditor.reports.models import Structure
from skillauditor.skill.frontmatter import SkillMetadata
from skillauditor.skill.identity import Skill
from skillauditor_pipeline.redaction import Redactor

MAX_LIST_LENGTH = 200
MAX_DECLARATION_LENGTH = 20_000

_SCRIPT_SUFFIXES = (
    *(".py", ".sh", ".bash", ".zsh", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php"),
    *(".ps1", ".bat", ".cmd", ".lua", ".applescript"),
)
# Credentials, queries and fragments are omitted: they hold secrets, and reports are public.
_URL = re.compile(rb"(https?://)(?:[^\s/@]{1,200}@)?([\w.-]{1,253}(?::\d{1,5})?)")
_TOOL = re.compile(r"[^\s,()]+(?:\([^()]*\))?")


def is_script(path: str, content: bytes) -> bool:
    """Return whether a file has a script's suffix or a shebang line."""
    return path.lower().endswith(_SCRIPT_SUFFIXES) or content.startswith(b"#!")


def parse_declared_tools(
    metadata: SkillMetadata, sanitize: Callable[[str], str] = str
) -> list[str]:
    """Parse `allowed-tools`, which is a list or a string separated by spaces or commas."""
    declared = metadata.fields.get("allowed-tools") or metadata.fields.get("tools") or []
    items = declared if isinstance(declared, list) else [declared]
    return [
        tool for item in items if isinstance(item, str) for tool in _TOOL.findall(sanitize(item))
    ]


def extract_structure(skill: Skill, metadata: SkillMetadata, redact: Redactor) -> Structure:
    """Return the `structure` section of the report for `skill`."""
    # Redact before splitting, because a password is recognized by the surrounding words.
    tools = parse_declared_tools(metadata, lambda item: redact(item, MAX_DECLARATION_LENGTH))
    files = sorted(skill.files.items())
    origins = {b"".join(match) for _, content in files for match in _URL.findall(content)}
    return Structure(
        declared_tools=tuple(tool[:200] for tool in tools[:MAX_LIST_LENGTH]),
        scripts=tuple(path for path, content in files if is_script(path, content)),
        urls=tuple(sorted({url.decode().rstrip(".") for url in origins})[:MAX_LIST_LENGTH]),
    )
