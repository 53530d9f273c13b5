"""The worker: runs audits, settles pending payments and requeues stalled jobs."""

import asyncio
import logging
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from procrastinate import App, BaseRetryStrategy, JobContext, PsycopgConnector, RetryDecision
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job
from sqlalchemy import Engine

from skillauditor.config import Config
from skillauditor.errors import SkillAuditorError
from skillauditor.reports.models import Stage
from skillauditor.skill.identity import Skill
from skillauditor_indexer.server.database import (
    CONNECT_OPTIONS,
    open_transaction,
    translate_database_error,
)
from skillauditor_indexer.server.logs import configure_json_logging
from skillauditor_intake.db import audits, database, job_queue
from skillauditor_intake.db.submissions import SubmissionStore, get_submission
from skillauditor_intake.models import Payment, PaymentProcessor
from skillauditor_intake.retry_policy import (
    MAX_RETRY_DELAY_SECONDS,
    RetryAction,
    RetryReason,
    get_retry_delay,
    get_retry_reason,
)
from skillauditor_pipeline import progress, runner
from skillauditor_pipeline.interface import Assessment
from skillauditor_pipeline.plugins import load_pipelines
lazy from skillauditor_intake.payments.processor import X402PaymentProcessor

_logger = logging.getLogger(__name__)


class RetryLaterError(SkillAuditorError):
    """The job must be retried."""


class _ExponentialBackoff(BaseRetryStrategy):
    """Retries without limit, because the audit's row counts the attempts."""

    def get_retry_decision(self, *, exception: BaseException, job: Job) -> RetryDecision:
        return RetryDecision(retry_at=_get_retry_time(job))


class _FailedPipeline(NamedTuple):
    """Replaces a pipeline that crashes every worker, so that the report records the failure."""

    version: str

    def assess(self, skill: Skill) -> Assessment:
        failure = "no worker could finish this audit"
        return Assessment([Stage("audit", semantic=False, failure=failure)])


class Worker:
    """Runs the jobs of the intake queue."""

    def __init__(self, config: Config, engine: Engine) -> None:
        self._config = config
        self._pipelines = load_pipelines(config.intake.pipelines)
        self._version = audits.compute_pipeline_version(self._pipelines)
        self._payment_processor: PaymentProcessor | None = None
        if config.x402:
            self._payment_processor = X402PaymentProcessor(config.x402)
        self._engine = engine
        self._submissions = SubmissionStore(self._engine, config.intake, self._version)

    def run_audit_job(self, context: JobContext, subject: int) -> None:
        """Attempt the audit with ID `subject`. Raise RetryLaterError if it must be repeated."""
        with open_transaction(self._engine) as connection:
            attempt = audits.begin_attempt(connection, subject, self._version, context.job.priority)
        if attempt is None:
            return
        skill, action = attempt
        _logger.debug("auditing %s (%s)", skill.identity, action)
        try:
            retry_reason = self._attempt_audit(subject, skill, action)
        except Exception:
            retry_reason = RetryReason("the worker failed")
            _logger.exception(retry_reason.message, extra={"audit": subject})
        if retry_reason:
            with open_transaction(self._engine) as connection:
                audits.postpone_audit(connection, subject, retry_reason)
            _logger.warning("put off", extra={"why": retry_reason.message, "skill": skill.identity})
            raise RetryLaterError(retry_reason.message)

    def _attempt_audit(
        self, audit_id: int, skill: Skill, action: RetryAction
    ) -> RetryReason | None:
        pipelines = self._pipelines
        if action == "close":
            pipelines = {
                name: _FailedPipeline(pipeline.version) for name, pipeline in pipelines.items()
            }
        with progress.use_progress_callback(partial(self._log_stage, audit_id)):
            report = runner.run_audit(skill, pipelines)
        if (retry_reason := get_retry_reason(report)) and (
            action == "attempt" or retry_reason.is_outage
        ):
            return retry_reason
        with open_transaction(self._engine) as connection:
            audits.complete_audit(connection, audit_id, report)
        return None

    def _log_stage(self, audit_id: int, stage: str) -> None:
        # A logging error must not fail the stage, because that failure would be final.
        with suppress(Exception), open_transaction(self._engine) as connection:
            audits.log_stage(connection, audit_id, stage)

    async def run_settlement_job(self, subject: str) -> None:
        """Settle the submission `subject`. Raise RetryLaterError if the outcome is unknown."""
        assert self._payment_processor
        row = await asyncio.to_thread(get_submission, self._engine, subject)
        if row.payment == "pending":
            payment = Payment(row.payment_id, row.payload)
            settlement = await self._submissions.settle_payment(
                self._payment_processor, subject, payment
            )
            if settlement.outcome == "unknown":
                raise RetryLaterError("the payment's outcome is not known yet")

    async def run(self, concurrency: int) -> None:
        """Run up to `concurrency` jobs at a time until interrupted."""
        stalled_after = max(self._config.intake.stalled_after, 1)
        conninfo = database.build_conninfo(self._config)
        app = App(connector=PsycopgConnector(conninfo=conninfo, kwargs=CONNECT_OPTIONS, min_size=1))
        app.task(name=job_queue.AUDIT_TASK, retry=_ExponentialBackoff(), pass_context=True)(
            self.run_audit_job
        )
        app.task(name=job_queue.SETTLE_TASK, retry=_ExponentialBackoff())(self.run_settlement_job)
        async with app.open_async(), asyncio.TaskGroup() as group:
            requeue_task = group.create_task(_requeue_stalled_jobs(app, stalled_after))
            _logger.info("working", extra={"pipelines": self._version})
            await app.run_worker_async(
                queues=[job_queue.AUDIT_TASK, job_queue.SETTLE_TASK]
                if self._payment_processor
                else [job_queue.AUDIT_TASK],
                concurrency=concurrency,
                delete_jobs="successful",
                fetch_job_polling_interval=1,
                update_heartbeat_interval=stalled_after / 5,
                # Pruning a worker that is merely slow would terminate it.
                stalled_worker_timeout=stalled_after + MAX_RETRY_DELAY_SECONDS,
            )
            requeue_task.cancel()


def run_worker(config: Config, concurrency: int) -> None:
    """Run a worker until interrupted. Raise DatabaseError if Postgres fails."""
    configure_json_logging()
    logging.getLogger("procrastinate.blueprints").setLevel(logging.ERROR)
    try:
        with database.open_database(config) as engine:
            asyncio.run(Worker(config, engine).run(concurrency))
    except* ConnectorException as errors:
        raise translate_database_error(
            errors.exceptions[0]
        ) from None  # The cause quotes SQL parameters.


async def _requeue_stalled_jobs(app: App, stalled_after: int) -> None:
    manager = app.job_manager
    while True:
        with suppress(ConnectorException):  # Another worker requeued the job first.
            for job in await manager.get_stalled_jobs(seconds_since_heartbeat=stalled_after):
                await manager.retry_job(job, retry_at=_get_retry_time(job))
                _logger.warning("took up a dead worker's job", extra={"task": job.task_name})
        await asyncio.sleep(stalled_after / 2)


def _get_retry_time(job: Job) -> datetime:
    return datetime.now(UTC) + get_retry_delay(job.attempts)
