"""Schemas of the files that installers and hosts add to a skill.

A URL, path or ref in them can hold a few hundred bytes of hyphenated words. No host loads these
files into a prompt, and they are rejected if an audited file refers to them.
"""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

MAX_METADATA_BYTES = 4096


class _Object(NamedTuple):
    required: Mapping[str, _Rule]
    optional: Mapping[str, _Rule] = frozendict()


type _Rule = str | range | _Object
"""A regular expression for a string, a range for an integer, or the schema of an object."""

_SLUG = r"[A-Za-z0-9][\w.-]{0,63}"
_VERSION = r"[A-Za-z0-9][\w.+-]{0,63}"
_TIMESTAMP = range(10**14)
_SHA256 = r"[0-9a-f]{64}"
_COMMIT = r"[0-9a-f]{40}|[0-9a-f]{64}"
_PATH = r"[\w./@+-]{0,200}"
_REPOSITORY = r"[\w.-]{1,39}/[\w.-]{1,100}"
_URL = r"https?://[\w.-]{1,100}(:\d{1,5})?(/[\w./@%+-]{0,300})?"
_SKILLS_SH_REFERENCE = rf"skills-sh[:/]{_REPOSITORY}/{_SLUG}"
_CANONICAL_REFERENCE = rf"@{_SLUG}/{_SLUG}"
_LOCATION = r"[\w./\\:@#%+~*-]{1,300}( [\w./\\@+~-]{1,100}){0,2}"

# openclaw/clawhub, convex/lib/skillZip.ts
_CLAWHUB_META = _Object(
    {"ownerId": r"[\w:]{1,64}", "slug": _SLUG, "version": _VERSION, "publishedAt": _TIMESTAMP}
)
_CLAWHUB_ORIGIN = _Object(
    {
        "version": range(1, 2),
        "registry": r"https?://[\w.-]{1,100}(:\d{1,5})?(/[\w-]{0,20}){0,3}",
        "slug": _SLUG,
        "installedVersion": _VERSION,
        "installedAt": _TIMESTAMP,
    },
    {
        # openclaw/clawhub, packages/clawhub/src/skills.ts
        "ownerHandle": _SLUG,
        "fingerprint": _SHA256,
        "sourceRef": _SKILLS_SH_REFERENCE,
        "sourceKind": "skills-sh",
        "sourceRepository": _REPOSITORY,
        "sourcePath": _PATH,
        "sourceUrl": _URL,
        "canonicalRef": _CANONICAL_REFERENCE,
        "clawhubScan": "unscanned|scanned",
        "trustLabel": "(Not scanned|Scanned) by ClawHub",
        "artifactIdentity": (
            rf'\{{"installKind":"github","repo":"{_REPOSITORY}","path":"{_PATH}",'
            rf'"commit":"({_COMMIT})","contentHash":"(sha256:)?{_SHA256}"\}}'
            rf'|\{{"installKind":"archive",("canonicalRef":"{_CANONICAL_REFERENCE}",)?'
            rf'"version":"{_VERSION}"\}}'
        ),
        # openclaw/openclaw, src/skills/lifecycle/clawhub-store.ts
        "requestedReference": _SKILLS_SH_REFERENCE,
        "trustState": "not-scanned-by-clawhub",
        "artifact": _Object(
            {
                "kind": "archive|clawpack",
                "sha256": _SHA256,
                "integrity": r"sha256-[A-Za-z0-9+/]{43}=",
            }
        ),
        "skillFile": _Object({"path": r"(?i:skills?\.md)", "sha256": _SHA256}),
        "fileTreeSha256": rf"(sha256:)?{_SHA256}",
    },
)
# openclaw/openclaw, src/skills/lifecycle/workspace-types.ts
_OPENCLAW_ORIGIN = _Object(
    {
        "version": range(1, 2),
        "source": "path|git",
        "spec": _LOCATION,
        "slug": _SLUG,
        "installedAt": _TIMESTAMP,
    },
    {
        "git": _Object(
            {"url": _LOCATION, "resolvedAt": r"[\d:.TZ-]{20,24}"},
            {"ref": _PATH, "commit": _COMMIT},
        )
    },
)
# Observed in the plugin cache of Claude Code 2.1.
_PROCESS_MARKER = _Object(
    {"pid": range(2**32)},
    {
        # Clock ticks on Linux; elsewhere the start time that `ps` prints.
        "procStart": r"\d{1,20}|[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]?\d [\d:]{8} \d{4}",
        "procStartFt": r"\d{1,20}",
    },
)

_SCHEMAS: Mapping[str, tuple[str, _Rule]] = {
    "_meta.json": ("ClawHub", _CLAWHUB_META),
    ".clawhub/origin.json": ("ClawHub", _CLAWHUB_ORIGIN),
    ".clawdhub/origin.json": ("ClawHub", _CLAWHUB_ORIGIN),
    ".openclaw/source-origin.json": ("OpenClaw", _OPENCLAW_ORIGIN),
    ".orphaned_at": ("Claude Code", _TIMESTAMP),
}
_PROCESS_MARKER_PATH = re.compile(r"\.in_use/\d{1,10}", re.ASCII)
# A submodule or a linked worktree. `skill.git_metadata` checks the repository that it selects.
_GIT_POINTER = re.compile(
    rb"gitdir: ((\.\./)+(\.git/)?([\w-][\w.-]*/)*modules(/[\w.-]*\w)+"
    rb"|([A-Z]:|\.\.)?(/[\w.@+-]+( [\w.@+-]+){0,2})+/worktrees/[\w.-]*\w)\r?\n?"
)


class InstallerFile(NamedTuple):
    """A file that matches the schema of an installer or a host."""

    installer: str
    name: str | None
    """The text by which another file would refer to it. None for `.git`."""


def identify_installer_file(path: str, content: bytes) -> InstallerFile | None:
    """Return the program that wrote the file, or None if it matches no schema."""
    if len(content) > MAX_METADATA_BYTES:
        return None
    if path == ".git" and _GIT_POINTER.fullmatch(content):
        return InstallerFile("git", None)
    # The marker is empty between its creation and its first write.
    if _PROCESS_MARKER_PATH.fullmatch(path) and (
        not content or _matches_json(content, _PROCESS_MARKER)
    ):
        return InstallerFile("Claude Code", ".in_use")
    if path in _SCHEMAS and _matches_json(content, _SCHEMAS[path][1]):
        return InstallerFile(_SCHEMAS[path][0], path.rpartition("/")[2])
    return None


def _matches_json(content: bytes, rule: _Rule) -> bool:
    if re.search(rb":\s*\n", content):  # a shell would run a value that starts a line
        return False
    try:
        value = json.loads(content.decode("ascii"), object_pairs_hook=tuple)
    except ValueError, RecursionError:
        return False
    return _matches_rule(value, rule)


def _matches_rule(value: object, rule: _Rule) -> bool:
    if isinstance(rule, range):
        return type(value) is int and value in rule
    if isinstance(rule, str):
        return isinstance(value, str) and re.fullmatch(rule, value, re.ASCII) is not None
    if not isinstance(value, tuple):
        return False
    fields, rules = dict(value), {**rule.required, **rule.optional}
    if len(fields) != len(value) or not rule.required.keys() <= fields.keys() <= rules.keys():
        return False
    return all(_matches_rule(field, rules[key]) for key, field in fields.items())
