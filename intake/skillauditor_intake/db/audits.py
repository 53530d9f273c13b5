"""Audit state transitions. Each locks the audit's row, and none replaces a result."""

import json
import time
from collections.abc import Mapping
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, delete, exists, func, select, update
from sqlalchemy.dialects.postgresql import insert

from skillauditor.reports import models as reports
from skillauditor.reports.models import Report
from skillauditor.skill.identity import Skill
from skillauditor.util.text import escape_unprintable
from skillauditor_intake.db import job_queue
from skillauditor_intake.db.tables import audits, submissions
from skillauditor_intake.retry_policy import RetryAction, RetryReason, get_retry_action
from skillauditor_pipeline.interface import Pipeline

type AuditRow = Row[*tuple[Any, ...]]
type _LogLine = tuple[str, str, str]
_OPEN_STATUSES = ("pending", "running")
# Omits the files and the report, which would otherwise be read for every log line.
_SELECT_STATE = select(
    *audits.c["id", "skill_hash", "pipeline", "status", "tries", "outages", "logs"]
)


def compute_pipeline_version(pipelines: Mapping[str, Pipeline]) -> str:
    """Return a string that identifies the names and versions of `pipelines`."""
    # Arguments are omitted: they may be local paths, and the version covers their contents.
    return json.dumps(
        [(name.partition(":")[0], pipeline.version) for name, pipeline in pipelines.items()]
    )


def pack_skill_files(skill: Skill) -> bytes:
    """Encode only the hashed files, so that unhashed files cannot affect a shared audit."""
    return msgspec.msgpack.encode(dict(skill.files))


def count_audits_by_status(connection: Connection) -> dict[str, int]:
    """Return the number of audits in each status."""
    query = select(audits.c.status, func.count()).group_by(audits.c.status)
    return dict(connection.execute(query.order_by("status")).all())


def lock_audit(connection: Connection, audit_id: int) -> AuditRow | None:
    """Lock and return the audit's row, if it exists."""
    return connection.execute(_SELECT_STATE.filter_by(id=audit_id).with_for_update()).first()


def upsert_audit(connection: Connection, skill_hash: str, version: str, files: bytes) -> AuditRow:
    """Lock and return the audit. A new or failed audit is `unpaid` until `enqueue_audit`."""
    initial_values = {"status": "unpaid", "files": files, "tries": 0, "outages": 0}
    identity = {"skill_hash": skill_hash, "pipeline": version}
    statement = insert(audits).values(identity | initial_values)
    connection.execute(
        # This locks the row even when it changes nothing.
        statement.on_conflict_do_update(
            index_elements=list(identity),
            # Avoids sending `files` twice.
            set_={name: statement.excluded[name] for name in initial_values},
            where=audits.c.status == "failed",
        )
    )
    return connection.execute(_SELECT_STATE.filter_by(**identity)).one()


def enqueue_audit(connection: Connection, audit: AuditRow, priority: int) -> None:
    """Queue an unpaid audit, or raise a pending audit to `priority`."""
    if audit.status == "unpaid":
        _update_audit(connection, audit, [("queue", "info", "queued")], status="pending")
        job_queue.enqueue_job(connection, job_queue.AUDIT_TASK, audit.id, priority)
    elif audit.status == "pending" and priority > job_queue.BULK_PRIORITY:
        job_queue.raise_job_priority(connection, job_queue.AUDIT_TASK, audit.id, priority)


def fail_audit(connection: Connection, audit: AuditRow, reason: str) -> None:
    """Mark `audit` as failed and delete its files."""
    _update_audit(connection, audit, [("queue", "error", reason)], status="failed", files=None)


def has_payment(connection: Connection, audit: AuditRow) -> bool:
    """Return whether a submission of `audit` has a pending or settled payment."""
    filters = submissions.c.audit == audit.id, submissions.c.payment.in_(["pending", "paid"])
    return bool(connection.scalar(select(exists().where(*filters))))


def is_awaiting_stamp(connection: Connection, skill_hash: str) -> bool:
    """Return whether a paid submission is pending, under any pipeline version."""
    filters = submissions.c.audit == audits.c.id, audits.c.skill_hash == skill_hash
    is_pending = (submissions.c.payment == "pending") | (submissions.c.approval == "pending")
    return bool(connection.scalar(select(exists().where(*filters, is_pending))))


def begin_attempt(
    connection: Connection, audit_id: int, version: str, priority: int
) -> tuple[Skill, RetryAction] | None:
    """Start an attempt and return the skill and action, or None if the job is finished."""
    audit = lock_audit(connection, audit_id)
    if audit is None or audit.status not in _OPEN_STATUSES:
        return None
    if audit.pipeline != version:
        _reassign_submissions(connection, audit, version, priority)
        return None
    action = get_retry_action(audit.tries, audit.outages, is_paid=has_payment(connection, audit))
    if action == "abandon":
        fail_audit(connection, audit, f"no result after {audit.tries} attempts")
        return None
    log_line = ("audit", "info", f"started, attempt {audit.tries + 1}")
    _update_audit(connection, audit, [log_line], status="running", tries=audit.tries + 1)
    return Skill.from_files(
        msgspec.msgpack.decode(_read_files(connection, audit), type=dict[str, bytes])
    ), action


def log_stage(connection: Connection, audit_id: int, stage: str) -> None:
    """Log the start of `stage`, unless the audit has ended."""
    if (audit := lock_audit(connection, audit_id)) and audit.status in _OPEN_STATUSES:
        _update_audit(connection, audit, [(stage, "info", "started")])


def postpone_audit(connection: Connection, audit_id: int, retry_reason: RetryReason) -> None:
    """Return a running audit to `pending`, and log `retry_reason`."""
    if (audit := lock_audit(connection, audit_id)) and audit.status in _OPEN_STATUSES:
        message, outages = (
            f"put off: {retry_reason.message}",
            audit.outages + retry_reason.is_outage,
        )
        _update_audit(
            connection, audit, [("audit", "warn", message)], status="pending", outages=outages
        )


def complete_audit(connection: Connection, audit_id: int, report: Report) -> None:
    """Store `report`, unless another worker has already ended the audit."""
    if (audit := lock_audit(connection, audit_id)) and audit.status in _OPEN_STATUSES:
        lines = [
            (stage.name, "warn" if stage.failure else "info", stage.failure or "done")
            for stage in report.coverage.stages
        ]
        lines.append(("result", "info", f"{report.verdict} {report.overall_score}"))
        result_values = {
            "report": reports.encode_report(report),
            "completed": func.now(),
            "files": None,
        }
        _update_audit(connection, audit, lines, status="completed", **result_values)


def _read_files(connection: Connection, audit: AuditRow) -> bytes:
    files: bytes = connection.execute(select(audits.c.files).filter_by(id=audit.id)).scalar_one()
    return files


def _reassign_submissions(
    connection: Connection, audit: AuditRow, version: str, priority: int
) -> None:
    """Move the submissions to the audit for `version`, after the pipelines changed."""
    replacement = upsert_audit(
        connection, audit.skill_hash, version, _read_files(connection, audit)
    )
    connection.execute(update(submissions).filter_by(audit=audit.id).values(audit=replacement.id))
    connection.execute(delete(audits).filter_by(id=audit.id))
    enqueue_audit(connection, replacement, priority)


def _update_audit(
    connection: Connection, audit: AuditRow, lines: list[_LogLine], **values: object
) -> None:
    # Timestamps are unique, so that `?since=` skips no line.
    first_timestamp = max(time.time_ns() // 10**6, audit.logs[-1]["ts"] + 1 if audit.logs else 0)
    logs = audit.logs + [
        {
            "ts": ts,
            "stage": escape_unprintable(stage),
            "level": level,
            "message": escape_unprintable(message),
        }
        for ts, (stage, level, message) in enumerate(lines, first_timestamp)
    ]
    connection.execute(update(audits).filter_by(id=audit.id).values(logs=logs, **values))
