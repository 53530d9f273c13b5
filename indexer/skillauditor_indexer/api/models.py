"""The API's JSON models. The OpenAPI document includes their docstrings."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from skillauditor.chain.feed import MAX_PAGE_RECORDS
from skillauditor.decision import Status, TrustLevel
from skillauditor.records import LogName, RevocationReason, Verdict
from skillauditor.reports.models import Dimensions, Finding, Review

EventKind = Literal["admitted", "retired", "burned", "stamped", "revoked"]
Hash = Annotated[str, Meta(pattern=r"^\s*(0[xX])?[0-9a-fA-F]{64}\s*$")]
Address = Annotated[str, Meta(pattern=r"^\s*(0[xX])?[0-9a-fA-F]{40}\s*$")]
Seq = Annotated[int, Meta(ge=0, le=2**48)]


class ApiModel(msgspec.Struct, rename="camel", gc=False):
    """Base class that renames fields to camel case."""


class AsOf(ApiModel):
    """The block at which the response was read."""

    block: int
    time: int


class Event(ApiModel):
    """One record of the registry's log."""

    seq: int
    kind: EventKind
    skill_hash: str | None
    auditor: str
    verdict: Verdict | None
    reason: RevocationReason | None
    score: int | None
    revision: int
    report_cid: str | None
    time: str
    block: int
    tx_hash: str


class Audit(ApiModel):
    """The newest stamp. Fields from its report are null or empty until the report is fetched."""

    audit_id: str
    verdict: Verdict
    score: int
    auditor: str
    report_cid: str
    completed_at: str
    findings: Sequence[Finding]
    recommendation: str | None
    dimensions: Dimensions | None
    review: Review | None


class SkillSummary(ApiModel):
    """A skill's metadata and current status."""

    hash: str
    name: str | None
    version: str | None
    description: str | None
    latest_verdict: Verdict | None
    """The worst verdict that counts: a blocked skill is unsafe."""
    latest_score: int | None
    verified: bool
    status: Status
    trust: TrustLevel
    ens_subname: str | None
    audit_count: int
    first_audited_at: str | None
    last_audited_at: str | None


class SkillDetail(SkillSummary):
    """A skill's summary, stamps, history and newest audit."""

    reason: str
    latest_audit: Audit | None
    stamps: list[Event]
    """The stamps and blocks that count, worst first, with burned auditors' retained ones."""
    history: list[Event]
    """The newest 200 records, newest first."""
    as_of: AsOf


class SkillPage(ApiModel):
    """One page of skills."""

    skills: list[SkillSummary]
    total: int
    page: int
    page_size: int
    next_cursor: int | None
    """Pass it as `cursor` for the next page. Unlike `page`, it never repeats a skill."""
    as_of: AsOf


class OnchainStamp(ApiModel):
    """The entry that sets the verdict: `getStamp`'s, unless a retained objection is worse."""

    tx_hash: str
    chain_id: int
    contract_address: str
    ens_name: str | None
    stamped_at: str
    auditor: str
    report_cid: str | None


class Verification(ApiModel):
    """The node's decision for one skill hash."""

    skill_hash: str
    verified: bool
    status: Status
    reason: str
    verdict: Verdict | None
    score: int | None
    trust: TrustLevel
    audited_at: str | None
    ens_subname: str | None
    onchain_stamp: OnchainStamp | None
    as_of: AsOf


class Name(ApiModel):
    """An ENS subname and the skill that it points to."""

    name: str
    skill_hash: str
    skill_name: str
    registered_at: str
    skill: SkillSummary
    as_of: AsOf


class Auditor(ApiModel):
    """An auditor that the registry has admitted."""

    address: str
    standing: Literal["active", "retired", "burned"]
    admitted_at: str
    changed_at: str
    skill_count: int
    """Skills for which its stamp or block stands."""


class Auditors(ApiModel):
    """All auditors, in order of first admission."""

    auditors: list[Auditor]
    as_of: AsOf


class LogStatus(ApiModel):
    """Until the node has proved the log, it is `syncing` and the last fields are null."""

    log: LogName
    chain_id: int
    address: str
    state: Literal["ok", "behind", "syncing"]
    size: int | None = None
    head: str | None = None
    block: int | None = None
    time: int | None = None
    final_block: int | None = None


class NodeStatus(ApiModel):
    """The synchronization state of the node's logs."""

    status: Literal["ok", "behind", "syncing"]
    """The registry's state. Behind means that its block is over five minutes old."""
    parent: str | None
    logs: list[LogStatus]


class GatewayAnswer(ApiModel):
    """An ERC-3668 gateway response."""

    data: str


class SkillQuery(ApiModel):
    """Pagination and filters of the skill list."""

    page: Annotated[int, Meta(ge=1, le=10**9)] = 1
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    cursor: Seq | None = None
    q: Annotated[str, Meta(max_length=200)] = ""
    """Words of a name or a description, or the start of a hash. The newest 500 matches count."""
    verdict: Verdict | None = None
    trust: TrustLevel | None = None
    auditor: Address | None = None


class VerifyRequest(ApiModel):
    """Set one field. `skillContent` is a skill whose only file is that SKILL.md."""

    skill_hash: Hash | None = None
    skill_content: Annotated[str, Meta(min_length=1)] | None = None


class FeedQuery(ApiModel):
    """The range of raw records to return."""

    log: LogName = "registry"
    start: Seq = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_RECORDS)] = 1000


class StreamQuery(ApiModel):
    """The start of the event stream."""

    start: Seq | None = None
    """The first record to send. By default, the next new one."""
