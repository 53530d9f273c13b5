"""An audit report: canonical JSON in one raw IPFS block, so that its SHA-256 is also its CID."""

import base64
import json
from hashlib import sha256
from typing import Annotated, Literal

import msgspec

from skillauditor.errors import ReportError
from skillauditor.records import Verdict
from skillauditor.reports.cid import MAX_REPORT_BYTES as MAX_REPORT_BYTES
from skillauditor.reports.cid import encode_cid as encode_cid
from skillauditor.skill.identity import is_listing_of_identity
from skillauditor.util.text import escape_unprintable

Severity = Literal["info", "low", "medium", "high", "critical"]
SEVERITIES: tuple[Severity, ...] = ("info", "low", "medium", "high", "critical")

FailureCause = Literal["outage", "overrun"]
"""`outage`: a required server was unavailable. `overrun`: a time or memory limit was exceeded."""

Score = Annotated[int, msgspec.Meta(ge=0, le=100)]
_Digest = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
_Hash = Annotated[str, msgspec.Meta(pattern="^0x[0-9a-f]{64}$", max_length=66)]


class _Part(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    pass


class Finding(_Part, frozen=True):
    """One problem that an audit detected, with its evidence and location."""

    severity: Severity
    category: str
    description: str
    evidence: str
    rule: str | None = None
    file: str | None = None
    line: int | None = None
    source: str | None = None
    """The stage that found it."""


class Dimensions(_Part, frozen=True):
    """Scores by aspect, or None if no stage measured one. For the two risks, higher is worse."""

    intent_clarity: Score | None
    scope_adherence: Score | None
    exfiltration_risk: Score | None
    injection_risk: Score | None
    consistency_score: Score | None


class FileEntry(_Part, frozen=True):
    """One file of the audited skill."""

    path: str
    sha256: _Digest
    size: int


class Frontmatter(_Part, frozen=True):
    """The verbatim start of a SKILL.md, up to the first character of its body."""

    path: str
    text: str


class Stage(_Part, frozen=True):
    """One stage of the audit, and its failure if it failed."""

    name: str
    semantic: bool
    """True for a stage that evaluates meaning with a model, false for a rule-based stage."""
    failure: str | None = None
    cause: FailureCause | None = None
    """Set if the failure is transient, so that a retry may succeed."""


class Unexamined(_Part, frozen=True):
    """A file that the audit did not examine."""

    path: str
    reason: str


class Coverage(_Part, frozen=True):
    """The stages that ran, and the files that they examined."""

    stages: tuple[Stage, ...]
    examined: int
    unexamined: tuple[Unexamined, ...]

    @property
    def failed_stages(self) -> list[Stage]:
        """The stages that have a `failure`."""
        return [stage for stage in self.stages if stage.failure is not None]


class PipelineVersion(_Part, frozen=True):
    """A pipeline that contributed to the report."""

    name: str
    version: str


class Usage(_Part, frozen=True):
    """The request and token counts of one model."""

    model: str
    requests: int
    input_tokens: int
    output_tokens: int


class Structure(_Part, frozen=True):
    """The tools, scripts and URLs that the skill declares or contains."""

    declared_tools: tuple[str, ...]
    scripts: tuple[str, ...]
    urls: tuple[str, ...]


class Review(_Part, frozen=True):
    """The operator's verdict and score, which are stamped in place of the pipelines' own."""

    verdict: Verdict
    score: Score
    note: str


class Manifest(_Part, frozen=True):
    """The auditor's permission manifest, which replaces the skill's own."""

    format: Literal["skilljail", "isnad"]
    text: str


class Source(_Part, frozen=True):
    """The git location that the auditor took the skill from."""

    url: str
    """The repository, without credentials."""
    path: str
    """The skill's directory in the repository; `.` for its root."""
    commit: Annotated[str, msgspec.Meta(pattern="^([0-9a-f]{40}|[0-9a-f]{64})$", max_length=64)]
    ref: str | None = None
    """The full name of the branch or tag that was checked out."""


class Report(_Part, frozen=True):
    """The result of auditing one skill (docs/formats.md)."""

    format: Literal[1]
    skill_hash: _Hash
    skill_name: str
    skill_version: str | None
    skill_description: str | None
    verdict: Verdict
    overall_score: Score
    dimensions: Dimensions
    recommendation: str
    findings: tuple[Finding, ...]
    files: tuple[FileEntry, ...]
    frontmatter: tuple[Frontmatter, ...]
    structure: Structure
    pipelines: tuple[PipelineVersion, ...]
    coverage: Coverage
    usage: tuple[Usage, ...] = ()
    review: Review | None = None
    permissions: Manifest | None = None
    source: Source | None = None

    @property
    def digests(self) -> dict[str, str]:
        """The SHA-256 of each file, by path."""
        return {entry.path: entry.sha256 for entry in self.files}

    @property
    def outcome(self) -> tuple[Verdict, int]:
        """The verdict and score to stamp: the operator's if there are any."""
        if self.review:
            return self.review.verdict, self.review.score
        return self.verdict, self.overall_score


def encode_report(report: Report) -> bytes:
    """Return `report` as canonical JSON: RFC 8785, for the value types that a report contains.

    Raises:
        ReportError: The result exceeds `MAX_REPORT_BYTES`.
    """
    document = msgspec.to_builtins(report)
    text = json.dumps(document, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return _check_size(text.encode(errors="replace"))


def decode_report(data: bytes) -> Report:
    """Parse a report.

    Raises:
        ReportError: `data` is malformed or too large, or `files` does not hash to `skill_hash`.
    """
    try:
        report = msgspec.json.decode(_check_size(data).removeprefix(b"\xef\xbb\xbf"), type=Report)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        # The cause is dropped because it quotes the report without escaping.
        raise ReportError(f"not a report in UTF-8 JSON: {escape_unprintable(str(error))}") from None
    digests = report.digests
    if len(digests) != len(report.files) or not is_listing_of_identity(digests, report.skill_hash):
        raise ReportError("the report's file list does not hash to its skillHash")
    return report


def verify_digest(data: bytes, digest: bytes) -> bytes:
    """Return `data`. Raise `ReportError` if it is too large or its SHA-256 is not `digest`."""
    if sha256(_check_size(data)).digest() != digest:
        raise ReportError(f"the data received for {encode_cid(digest)} does not match that digest")
    return data


def decode_cid(cid: str) -> bytes:
    """Return the SHA-256 in `cid`. Raise `ReportError` if `cid` is not a report's CID."""
    try:
        digest = base64.b32decode(cid[1:].upper() + "======")[4:]
    except ValueError:
        digest = b""
    if len(digest) != 32 or encode_cid(digest) != cid.lower():
        raise ReportError(
            f"'{escape_unprintable(cid, 80)}' is not a report's CID, which starts with bafkrei"
        )
    return digest


def _check_size(data: bytes) -> bytes:
    if len(data) > MAX_REPORT_BYTES:
        raise ReportError(f"a report may hold at most {MAX_REPORT_BYTES:,} bytes")
    return data
