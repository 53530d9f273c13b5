"""Builds API models from records and reports, without I/O."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from time import gmtime, strftime
from typing import Literal, NamedTuple

from msgspec.structs import asdict, replace
lazy from eth_utils.address import to_checksum_address

from skillauditor.config import Config
from skillauditor.decision import decide
from skillauditor.mirror.circuit_breaker import FRESH_SECONDS
from skillauditor.policy import Policy
from skillauditor.records import ADMITTED, REASONS, STAMPED, VERDICTS, Checkpoint, Record
from skillauditor.reports.models import Report, encode_cid
from skillauditor.util.text import to_hex
from skillauditor_indexer.api import models
from skillauditor_indexer.api.models import AsOf, Event, EventKind

MAX_HISTORY_EVENTS = 200

_KINDS: tuple[EventKind, ...] = ("admitted", "retired", "burned", "stamped", "revoked")
_STANDINGS: tuple[Literal["active", "retired", "burned"], ...] = ("active", "retired", "burned")
_DEFAULT_POLICY = Policy()


class LogEntry(NamedTuple):
    """A record, with its sequence number, block and transaction."""

    seq: int
    record: Record
    block: int
    tx_hash: bytes


class SkillMetadata(NamedTuple):
    """A skill's self-declared metadata, from a report whose skill hash matches."""

    name: str | None = None
    version: str | None = None
    description: str | None = None


_NO_METADATA = SkillMetadata()


class SkillSnapshot(NamedTuple):
    """All stored data about one skill, at one checkpoint."""

    skill: bytes
    as_of: AsOf
    history: list[LogEntry]
    burns: Sequence[Record]
    label: str | None
    registered_name: bytes | None
    metadata_by_report: dict[bytes, SkillMetadata]
    """Keyed by the digest of each stored report about this skill."""


@lru_cache(maxsize=4096)
def format_timestamp(time: int) -> str:
    """Format the Unix `time` in ISO 8601."""
    return strftime("%Y-%m-%dT%H:%M:%SZ", gmtime(time))


@lru_cache(maxsize=1024)
def format_address(address: bytes) -> str:
    """Format `address` with its EIP-55 checksum."""
    return to_checksum_address(address)


def serialize_as_of(checkpoint: Checkpoint) -> AsOf:
    """Build the `asOf` field for `checkpoint`."""
    return AsOf(checkpoint.block, checkpoint.time)


def serialize_event(entry: LogEntry) -> Event:
    """Build the event for `entry`."""
    record = entry.record
    is_stamp, is_skill_record = record.kind == STAMPED, record.kind >= STAMPED
    return Event(
        seq=entry.seq,
        kind=_KINDS[record.kind - 1],
        skill_hash=to_hex(record.skill) if is_skill_record else None,
        auditor=format_address(record.auditor),
        verdict=VERDICTS[record.code] if is_stamp else None,
        reason=REASONS[record.code] if is_skill_record and not is_stamp else None,
        score=record.score if is_stamp else None,
        revision=record.revision,
        report_cid=encode_cid(record.report) if is_stamp else None,
        time=format_timestamp(record.time),
        block=entry.block,
        tx_hash=to_hex(entry.tx_hash),
    )


def serialize_auditors(
    auditor_records: Sequence[Record], counts: Mapping[bytes, int]
) -> list[models.Auditor]:
    """Build the auditor list, in order of first admission."""
    latest = {record.auditor: record for record in auditor_records}
    admission_times = {record.auditor: record.time for record in reversed(auditor_records)}
    return [
        models.Auditor(
            address=format_address(address),
            standing=_STANDINGS[record.kind - ADMITTED],
            admitted_at=format_timestamp(admission_times[address]),
            changed_at=format_timestamp(record.time),
            skill_count=counts.get(address, 0),
        )
        for address, record in latest.items()
    ]


def get_sync_state(config: Config, block_time: int, now: float) -> Literal["ok", "behind"]:
    """Return "behind" if `block_time` is older than the freshness limit."""
    return "behind" if now - block_time > min(FRESH_SECONDS, config.policy.max_age) else "ok"


def serialize_node_status(
    config: Config, checkpoints: Mapping[str, Checkpoint], now: float
) -> models.NodeStatus:
    """Build the status of each configured log. A log with no checkpoint is `syncing`."""
    logs = []
    for log in config.logs:
        status = models.LogStatus(log.name, log.chain_id, format_address(log.address), "syncing")
        if checkpoint := checkpoints.get(log.name):
            status = replace(
                status,
                state=get_sync_state(config, checkpoint.time, now),
                size=checkpoint.size,
                head=to_hex(checkpoint.head),
                block=checkpoint.block,
                time=checkpoint.time,
                final_block=checkpoint.final_block,
            )
        logs.append(status)
    return models.NodeStatus(logs[0].state, config.parent if config.names else None, logs)


class SkillSerializer:
    """Decides one skill's status and builds its API models."""

    def __init__(self, snapshot: SkillSnapshot, config: Config, now: float) -> None:
        self.snapshot = snapshot
        self._config = config
        records = [*snapshot.burns, *[entry.record for entry in snapshot.history]]
        # `decision` uses the operator's policy, and `onchain_decision` the default policy.
        self.decision = self.onchain_decision = decide(
            records, config.policy, snapshot.as_of.time, now
        )
        if config.policy != _DEFAULT_POLICY:
            self.onchain_decision = decide(records, _DEFAULT_POLICY, snapshot.as_of.time, now)
        self.ens_subname = snapshot.label and f"{snapshot.label}.{config.parent}"
        burned_auditors = [burn.auditor for burn in snapshot.burns]
        self.stamps = [
            entry
            for entry in snapshot.history
            if entry.record.kind == STAMPED and entry.record.auditor not in burned_auditors
        ]
        """The stamps of unburned auditors, oldest first."""

    @property
    def latest_report_digest(self) -> bytes | None:
        """The digest of the newest stamp's report, if that report is stored."""
        digest = self.stamps[-1].record.report if self.stamps else None
        return digest if digest in self.snapshot.metadata_by_report else None

    def get_standing_entries(self) -> list[LogEntry]:
        """Return the effective stamps and blocks, worst first, with retained objections."""
        entries_by_record = {entry.record: entry for entry in self.snapshot.history}
        return [entries_by_record[record] for record in self.onchain_decision.effective_entries]

    def to_summary(self) -> models.SkillSummary:
        """Build the summary, with the metadata of the newest stored report."""
        snapshot, stamps = self.snapshot, self.stamps
        metadata = _NO_METADATA
        for stamp in stamps:
            metadata = snapshot.metadata_by_report.get(stamp.record.report, metadata)
        name = metadata.name or (snapshot.registered_name or b"").decode(errors="replace")
        return models.SkillSummary(
            hash=to_hex(snapshot.skill),
            name=name or None,
            version=metadata.version,
            description=metadata.description,
            latest_verdict=self.onchain_decision.verdict,
            latest_score=self.onchain_decision.score,
            verified=self.decision.status == "verified",
            status=self.decision.status,
            trust=self.onchain_decision.trust,
            ens_subname=self.ens_subname,
            audit_count=len(stamps),
            first_audited_at=format_timestamp(stamps[0].record.time) if stamps else None,
            last_audited_at=format_timestamp(stamps[-1].record.time) if stamps else None,
        )

    def to_detail(self, report: Report | None) -> models.SkillDetail:
        """Build the detail model. `report` is the report of `latest_report_digest`."""
        history = self.snapshot.history
        events = {
            entry.seq: serialize_event(entry) for entry in reversed(history[-MAX_HISTORY_EVENTS:])
        }
        newest = self.stamps[-1] if self.stamps else None
        return models.SkillDetail(
            **asdict(self.to_summary()),
            reason=self.decision.reason,
            latest_audit=newest
            and _serialize_audit(
                newest.record, events.get(newest.seq) or serialize_event(newest), report
            ),
            stamps=[
                events.get(entry.seq) or serialize_event(entry)
                for entry in self.get_standing_entries()
            ],
            history=list(events.values()),
            as_of=self.snapshot.as_of,
        )

    def to_verification(self) -> models.Verification:
        """Build the response of `POST /v1/verify`."""
        registry = self._config.registry
        stamps = [
            models.OnchainStamp(
                tx_hash=event.tx_hash,
                chain_id=registry.chain_id,
                contract_address=format_address(registry.address),
                ens_name=self.ens_subname,
                stamped_at=event.time,
                auditor=event.auditor,
                report_cid=event.report_cid,
            )
            for event in map(serialize_event, self.get_standing_entries()[:1])
        ]
        return models.Verification(
            skill_hash=to_hex(self.snapshot.skill),
            verified=self.decision.status == "verified",
            status=self.decision.status,
            reason=self.decision.reason,
            verdict=self.onchain_decision.verdict,
            score=self.onchain_decision.score,
            trust=self.onchain_decision.trust,
            audited_at=format_timestamp(self.stamps[-1].record.time) if self.stamps else None,
            ens_subname=self.ens_subname,
            onchain_stamp=stamps[0] if stamps else None,
            as_of=self.snapshot.as_of,
        )


def _serialize_audit(stamp: Record, event: Event, report: Report | None) -> models.Audit:
    return models.Audit(
        audit_id=event.report_cid or "",
        verdict=VERDICTS[stamp.code],
        score=stamp.score,
        auditor=event.auditor,
        report_cid=event.report_cid or "",
        completed_at=event.time,
        findings=report.findings if report else (),
        recommendation=report.recommendation if report else None,
        dimensions=report.dimensions if report else None,
        review=report.review if report else None,
    )
