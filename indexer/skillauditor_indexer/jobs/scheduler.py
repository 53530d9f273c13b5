"""The periodic work of the process that holds the registry's lock."""

import logging
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy import Engine, func, select

from skillauditor.config import Config
from skillauditor.records import Log
from skillauditor_indexer.db import tables
from skillauditor_indexer.db.record_mapping import parse_checkpoints, read_stored_records
from skillauditor_indexer.follower import Follower
from skillauditor_indexer.jobs.report_fetcher import ReportFetcher, enqueue_reports
from skillauditor_indexer.server import database

_logger = logging.getLogger(__name__)

# The initial delay and the interval.
REPORT_SCHEDULE_SECONDS = (1, 1)
INTEGRITY_CHECK_SCHEDULE_SECONDS = (300, 3600)


def is_stored_log_intact(engine: Engine, log: Log) -> bool:
    """Return whether the stored records hash to the stored head."""
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as db:
        checkpoint = parse_checkpoints(db.execute(select(tables.checkpoints)).all()).get(log.name)
        if checkpoint is None:
            return True
        row_count = db.scalar(select(func.count()).select_from(tables.LOG_TABLES[log.name]))
        try:
            head = log.compute_head(log.genesis, read_stored_records(db, log, 0, checkpoint.size))
        except struct.error:  # A column is out of range for its record field.
            return False
        return (row_count, head) == (checkpoint.size, checkpoint.head)


class JobScheduler:
    """Runs report fetching and integrity checks while a follower is the leader."""

    def __init__(self, engine: Engine, config: Config) -> None:
        self._engine = engine
        self._fetcher = ReportFetcher(engine, config)
        self._scheduler = BackgroundScheduler(
            timezone=UTC, job_defaults={"misfire_grace_time": None}
        )

    def start(self, followers: Sequence[Follower]) -> None:
        """Schedule the jobs. The first of `followers` must follow the registry."""
        self._schedule_job(REPORT_SCHEDULE_SECONDS, "reports", followers[0], self._fetch_reports)
        for follower in followers:
            self._schedule_job(
                INTEGRITY_CHECK_SCHEDULE_SECONDS,
                f"check-{follower.log.name}",
                follower,
                self._check_integrity,
            )
        self._scheduler.start()

    def stop(self) -> None:
        """Stop scheduling, without waiting for running jobs."""
        self._scheduler.shutdown(wait=False)
        self._fetcher.close()

    def fetch_reports_now(self) -> None:
        """Run the report job immediately."""
        with suppress(JobLookupError):
            self._scheduler.modify_job("reports", next_run_time=datetime.now(UTC))

    def _schedule_job(
        self,
        schedule: tuple[float, float],
        name: str,
        follower: Follower,
        job: Callable[[Follower], None],
    ) -> None:
        def run() -> None:
            try:
                if follower.is_leader:
                    job(follower)
            except database.DATABASE_ERRORS as error:
                _logger.warning(
                    "job failed",
                    extra={"job": name, "error": str(database.translate_database_error(error))},
                )

        delay, interval = schedule
        first_run = datetime.now(UTC) + timedelta(seconds=delay)
        self._scheduler.add_job(run, "interval", seconds=interval, next_run_time=first_run, id=name)

    def _fetch_reports(self, follower: Follower) -> None:
        enqueue_reports(self._engine)
        while self._fetcher.fetch_due_reports() and self._scheduler.running:
            enqueue_reports(self._engine)

    def _check_integrity(self, follower: Follower) -> None:
        if not is_stored_log_intact(self._engine, follower.log):
            _logger.error("the stored log is damaged", extra={"log": follower.log.name})
            follower.needs_rebuild = True
