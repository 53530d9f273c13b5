"""Renders requirements as a draft manifest that the strict parsers accept."""

import json
from collections.abc import Iterator, Sequence

from skillauditor.permissions.suggestions import quote_yaml_string
from skillauditor.permissions.validators import MAX_ENTRIES, MAX_MANIFEST_BYTES
from skillauditor.skill.frontmatter import parse_metadata
from skillauditor.skill.identity import Skill
from skillauditor.util.secret_names import is_secret_name
from skillauditor.util.text import escape_unprintable
from skillauditor_pipeline.manifest.requirement import Requirement

_HEADER = """\
# A draft, from what the skill's text uses. A malicious skill drafts its own needs too, so
# keep only what its stated purpose calls for. Commented entries are yours to decide on.
version: 1"""
_SECTIONS = {
    "fs": {"read": "read", "write": "write"},
    "net": {"allow": "host"},
    "exec": {"allow": "program"},
    "env": {"pass": "env"},
}


def render_skilljail_manifest(requirements: Sequence[Requirement]) -> str:
    """Render `skilljail.yaml`, commenting out the requirements that need review."""
    limit = MAX_ENTRIES
    while (
        len((text := "\n".join(_iter_yaml_lines(requirements, limit)) + "\n").encode())
        > MAX_MANIFEST_BYTES
    ):
        limit //= 2
    return text


def _iter_yaml_lines(requirements: Sequence[Requirement], limit: int) -> Iterator[str]:
    yield _HEADER
    for section, kinds_by_key in _SECTIONS.items():
        lines = []
        for key, kind in kinds_by_key.items():
            if entries := [requirement for requirement in requirements if requirement.kind == kind]:
                lines += [f"  {key}:", *map(_format_entry, entries[:limit])]
            if entries[limit:]:
                lines.append(f"    # and {len(entries) - limit} more, which do not fit")
        if section == "exec":
            lines += [
                f"  shell: true  # {format_requirement_location(requirement)}"
                for requirement in requirements
                if requirement.kind == "shell"
            ]
        if lines:
            yield from (f"{section}:", *lines)
    if classes := sorted(
        {name for requirement in requirements for name in requirement.sensitive_classes}
    ):
        yield "# declare:"
        yield from (f'#   - {{class: {name}, why: ""}}' for name in classes)


def _format_entry(requirement: Requirement) -> str:
    note = requirement.review_reason or (
        requirement.kind == "env" and is_secret_name(requirement.value) and "a secret"
    )
    note = note or (requirement.kind == "host" and requirement.is_heuristic and "a guess")
    comment = format_requirement_location(requirement) + (f", {note}" if note else "")
    line = f"- {quote_yaml_string(requirement.value)}  # {comment}"
    return f"    # {line}" if requirement.review_reason else f"    {line}"


def format_requirement_location(requirement: Requirement) -> str:
    """Return the escaped `file:line` at which the skill needs `requirement`."""
    return f"{escape_unprintable(requirement.location.file, 80)}:{requirement.location.line}"


def render_isnad_manifest(requirements: Sequence[Requirement], skill: Skill) -> str:
    """Render `permissions.json`, omitting the requirements that need review."""

    def list_values(kind: str, limit: int) -> list[str]:
        return [r.value for r in requirements if r.kind == kind and not r.review_reason][:limit]

    def render_json(limit: int) -> str:
        document = {
            "schema_version": "1.0.0",
            "skill_id": escape_unprintable(parse_metadata(skill).get_text("name") or "skill", 100),
            "content_hash": {"skill_md": f"sha256:{skill.digests[skill.main]}"},
            "permissions": {
                "filesystem": {
                    "read": list_values("read", limit),
                    "write": list_values("write", limit),
                },
                "network": {"allowlist": list_values("host", limit)},
                "environment_variables": {"required": [], "optional": list_values("env", limit)},
                "capabilities": [],
            },
        }
        return json.dumps(document, indent=2) + "\n"

    limit = MAX_ENTRIES
    while len(render_json(limit)) > MAX_MANIFEST_BYTES:
        limit //= 2
    return render_json(limit)
