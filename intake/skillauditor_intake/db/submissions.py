"""Stores submissions and their payments. Every check runs before a payment is settled."""

import asyncio
import logging
import secrets
from datetime import timedelta
from hashlib import sha256
from typing import Any

from sqlalchemy import Connection, Engine, Row, Select, exists, func, select, update
from sqlalchemy.dialects.postgresql import insert

from skillauditor.config import IntakeSettings
from skillauditor.skill import frontmatter
from skillauditor.skill.identity import Skill
from skillauditor.util.text import escape_unprintable
from skillauditor_indexer.server.database import open_transaction
from skillauditor_intake.db import audits, job_queue, tables
from skillauditor_intake.db.database import QUOTA_LOCK_NAMESPACE
from skillauditor_intake.db.tables import submissions
from skillauditor_intake.models import ApiError, AuthResult, Payment, PaymentProcessor, Settlement

_logger = logging.getLogger(__name__)

type SubmissionRow = Row[*tuple[Any, ...]]

SELECT_WITH_AUDIT: Select[*tuple[Any, ...]] = select(
    submissions, *tables.audits.c["skill_hash", "status", "report", "completed", "logs"]
).join(tables.audits, tables.audits.c.id == submissions.c.audit)


def get_submission(engine: Engine, submission_id: str) -> SubmissionRow:
    """Return the submission joined with its audit, or raise a 404 ApiError."""
    with open_transaction(engine) as connection:
        # Postgres text cannot contain NUL.
        id_filter = submissions.c.id == escape_unprintable(submission_id, 64)
        if row := connection.execute(SELECT_WITH_AUDIT.where(id_filter)).first():
            return row
    raise ApiError(404, "there is no audit with that id")


class SubmissionStore:
    """Creates submissions for one pipeline version."""

    def __init__(self, engine: Engine, settings: IntakeSettings, version: str) -> None:
        self._engine = engine
        self._settings = settings
        self._version = version

    def check_quota(self, auth_result: AuthResult) -> None:
        """Raise a 429 ApiError if the quota is exhausted. `create_submission` checks again."""
        with open_transaction(self._engine) as connection:
            self._lock_and_check_quota(connection, auth_result)

    def create_submission(
        self,
        skill: Skill,
        auth_result: AuthResult,
        *,
        name: str | None = None,
        payment: Payment | None = None,
        priority: int = job_queue.FREE_PRIORITY,
    ) -> str:
        """Atomically store the submission, its replay key, payment and job. Return its ID.

        Raise ApiError if the quota is exhausted or the proof or payment was already used.
        """
        submission_id = secrets.token_hex(16)
        row: dict[str, object] = {
            "id": submission_id,
            "name": escape_unprintable(
                name or frontmatter.parse_metadata(skill).get_text("name") or "", 200
            ),
            "submitter": auth_result.submitter,
            "ticket": sha256(auth_result.replay_key.encode()).digest()
            if auth_result.replay_key
            else None,
            "counted": auth_result.has_quota,
        }
        if payment:
            row |= {"payment": "pending", "payment_id": payment.id, "payload": payment.payload}
        with open_transaction(self._engine) as connection:
            self._lock_and_check_quota(connection, auth_result)
            audit = audits.upsert_audit(
                connection, skill.identity, self._version, audits.pack_skill_files(skill)
            )
            is_already_paid = payment and (
                audits.has_payment(connection, audit)
                or audits.is_awaiting_stamp(connection, skill.identity)
            )
            statement = insert(submissions).values(audit=audit.id, **row).on_conflict_do_nothing()
            if not connection.scalar(statement.returning(submissions.c.id)):
                is_payment_reused = payment and connection.scalar(
                    select(exists().where(submissions.c.payment_id == payment.id))
                )
                raise ApiError(
                    409, f"this {'payment' if is_payment_reused else 'proof'} was used already"
                )
            if is_already_paid:
                raise ApiError(409, "Pro is already paid for on these bytes; submit them as free")
            if payment:
                # A worker settles the payment and queues the audit if this process does not.
                delay_seconds = self._settings.stalled_after
                job_queue.enqueue_job(
                    connection,
                    job_queue.SETTLE_TASK,
                    submission_id,
                    job_queue.PAID_PRIORITY,
                    delay_seconds,
                )
            else:
                audits.enqueue_audit(connection, audit, priority)
        _logger.debug("accepted a submission of %s", skill.identity)
        return submission_id

    async def settle_payment(
        self, processor: PaymentProcessor, submission_id: str, payment: Payment
    ) -> Settlement:
        """Settle `payment` and record the outcome. After `unknown`, its job stays queued."""
        try:
            settlement = await processor.settle_payment(payment)
            if settlement.outcome != "unknown":
                await asyncio.to_thread(self._record_settlement, submission_id, settlement.outcome)
        except Exception as error:
            # Only its type: the message may quote the payment.
            settlement = Settlement("unknown", {}, type(error).__name__)
        _logger.info(
            "payment",
            extra={
                "payment": payment.id,
                "outcome": settlement.outcome,
                "detail": settlement.detail,
            },
        )
        return settlement

    def _lock_and_check_quota(self, connection: Connection, auth_result: AuthResult) -> None:
        if not auth_result.has_quota:
            return
        submitter = auth_result.submitter
        quota = self._settings.daily_quota if auth_result.quota is None else auth_result.quota
        connection.execute(
            select(func.pg_advisory_xact_lock(QUOTA_LOCK_NAMESPACE, func.hashtext(submitter)))
        )
        is_recent = submissions.c.created > func.now() - timedelta(days=1)
        is_same_submitter = submissions.c.submitter == submitter
        count_result = connection.execute(
            select(func.count()).where(submissions.c.counted, is_same_submitter, is_recent)
        )
        if count_result.scalar_one() >= quota:
            raise ApiError(429, f"the quota of {quota} in 24 hours is used up")

    def _record_settlement(self, submission_id: str, outcome: str) -> None:
        extra_values = (
            {"approval": "pending"} if outcome == "paid" else {"ticket": None, "counted": False}
        )
        statement = update(submissions).filter_by(id=submission_id, payment="pending")
        statement = statement.values(payment=outcome, payload=None, **extra_values)
        with open_transaction(self._engine) as connection:
            audit_id = connection.scalar(statement.returning(submissions.c.audit))
            if audit_id is None or not (audit := audits.lock_audit(connection, audit_id)):
                return
            if outcome == "paid":
                audits.enqueue_audit(connection, audit, job_queue.PAID_PRIORITY)
            elif audit.status == "unpaid":
                audits.fail_audit(connection, audit, "the payment failed")
