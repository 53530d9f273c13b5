"""Fetches, validates and pins the reports that stamps name, independently of the follower."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Engine, bindparam, func, literal, select, update
from sqlalchemy.dialects.postgresql import insert

from skillauditor.config import Config
from skillauditor.errors import ReportError, SkillAuditorError
from skillauditor.records import STAMPED
from skillauditor.reports import models as reports
from skillauditor.reports.store import DirectoryReportStore, open_report_store
from skillauditor.util.text import parse_hash
from skillauditor_indexer import metrics
from skillauditor_indexer.db import tables
from skillauditor_indexer.db.cursor import LogCursor
from skillauditor_indexer.db.tokenizer import tokenize_text

_logger = logging.getLogger(__name__)

QUEUE_BATCH_SIZE = 5_000
# First attempts and retries have separate limits, because IPFS searches for a missing report until
# it times out.
MAX_CONCURRENT_FIRST_ATTEMPTS = 64
MAX_CONCURRENT_RETRIES = 8
FETCH_WAIT_SECONDS = 0.25
BACKOFF_RANGE_SECONDS = (2, 6 * 3600)  # Initial and maximum.

_EMPTY_REPORT_COLUMNS = dict.fromkeys(
    ("body", "skill", "name", "version", "description", "words", "problem")
)


def enqueue_reports(engine: Engine) -> None:
    """Queue the reports that the next QUEUE_BATCH_SIZE unread records name."""
    records, cursors, report_table = tables.records, tables.cursors, tables.reports
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as db:
        saved = LogCursor(*db.execute(select(cursors.c.cut, cursors.c.seq)).first() or (0, 0))
        start = saved.apply_reorgs(db.execute(saved.select_new_reorgs()).one())
        size = db.scalar(select(func.max(records.c.seq) + 1)) or 0
        end = LogCursor(start.cut, min(start.seq + QUEUE_BATCH_SIZE, size))
        if end == saved:
            return
        stamps = select(records.c.report, records.c.seq, literal(0), literal(0)).where(
            records.c.seq.between(start.seq, end.seq - 1),
            records.c.kind == STAMPED,
            records.c.report != bytes(32),
        )
        report_insert = insert(report_table).from_select(
            ["digest", "seq", "attempts", "due"], stamps
        )
        db.execute(report_insert.on_conflict_do_nothing())
        cursor_upsert = insert(cursors).values(job="reports", **end._asdict())
        db.execute(cursor_upsert.on_conflict_do_update(index_elements=["job"], set_=end._asdict()))
        db.commit()


class ReportFetcher:
    """Fetches queued reports in a thread pool, with exponential backoff."""

    def __init__(self, engine: Engine, config: Config) -> None:
        self._engine = engine
        self._store = open_report_store(config)
        # If both stores are configured, reports from the directory are also pinned.
        self._should_pin = config.reports.ipfs is not None
        self._directory_store = (
            DirectoryReportStore(config.reports.folder) if config.reports.folder else None
        )
        self._pool = ThreadPoolExecutor(MAX_CONCURRENT_FIRST_ATTEMPTS + MAX_CONCURRENT_RETRIES)
        self._first_attempts: dict[bytes, Future[dict[str, Any]]] = {}
        self._retries: dict[bytes, Future[dict[str, Any]]] = {}

    def close(self) -> None:
        """Cancel the attempts that have not started."""
        self._pool.shutdown(wait=False, cancel_futures=True)

    def fetch_due_reports(self) -> bool:
        """Start the attempts that are due, and return whether any report was fetched.

        A slow attempt keeps running, and a later call saves its outcome.
        """
        report_table = tables.reports
        rows = select(report_table.c.digest, report_table.c.attempts)
        # The newest of the untried come first, so that no backlog delays a fresh stamp.
        unattempted = rows.where(report_table.c.due == 0).order_by(
            report_table.c.due.desc(), report_table.c.seq.desc()
        )
        retries = rows.where(report_table.c.due.between(1, int(time.time()))).order_by(
            report_table.c.due
        )
        queues = (
            (self._first_attempts, unattempted, MAX_CONCURRENT_FIRST_ATTEMPTS),
            (self._retries, retries, MAX_CONCURRENT_RETRIES),
        )
        started = []
        with self._engine.connect() as db:
            for running, query, max_concurrency in queues:
                for digest, attempts in db.execute(query.limit(max_concurrency)).all():
                    if digest not in running and len(running) < max_concurrency:
                        with suppress(RuntimeError):  # the node is stopping
                            running[digest] = self._pool.submit(
                                self._attempt_fetch, digest, attempts
                            )
                            started.append(running[digest])
            db.commit()
            wait(started, FETCH_WAIT_SECONDS)
            finished = [
                running.pop(digest)
                for running, _, _ in queues
                for digest in [digest for digest, attempt in running.items() if attempt.done()]
            ]
            outcomes = [attempt.result() for attempt in finished if not attempt.cancelled()]
            _save_outcomes(db, outcomes)
        return any(outcome["body"] for outcome in outcomes)

    def _attempt_fetch(self, digest: bytes, attempts: int) -> dict[str, Any]:
        row: dict[str, Any] = {
            **_EMPTY_REPORT_COLUMNS,
            "key": digest,
            "attempts": min(attempts + 1, 999),
        }
        _logger.debug("fetching report %s, attempt %d", digest.hex(), attempts + 1)
        try:
            data = self._read_report(digest)
            row |= _parse_report_columns(data)
            if self._should_pin:
                self._store.put(data)
        except Exception as error:  # Even a bug must fail only this report.
            if not isinstance(error, SkillAuditorError | OSError):
                _logger.exception("cannot read a report", extra={"digest": digest.hex()})
            initial_delay, max_delay = BACKOFF_RANGE_SECONDS
            metrics.REPORT_FETCHES.labels("failed").inc()
            return row | {
                "problem": _sanitize_text(str(error), 500),
                "due": int(time.time()) + min(initial_delay << attempts, max_delay),
            }
        metrics.REPORT_FETCHES.labels("malformed" if row["problem"] else "held").inc()
        return row | {"due": None}

    def _read_report(self, digest: bytes) -> bytes:
        if self._should_pin and self._directory_store:
            with suppress(ReportError, OSError):
                if (local_data := self._directory_store.get(digest)) is not None:
                    return local_data
        data = self._store.get(digest)
        if data is None:
            raise ReportError("it is not in the report store")
        return data


def _parse_report_columns(data: bytes) -> dict[str, Any]:
    try:
        report = reports.decode_report(data)
    except ReportError as error:  # The data matches its digest, so a retry cannot help.
        return {"body": data, "problem": str(error)}
    name, description = (
        _sanitize_text(report.skill_name, 200),
        _sanitize_text(report.skill_description, 2000),
    )
    return {
        "body": data,
        "skill": parse_hash(report.skill_hash),
        "name": name,
        "version": _sanitize_text(report.skill_version, 100),
        "description": description,
        "words": tokenize_text(f"{name or ''} {description or ''}"),
    }


def _sanitize_text(text: str | None, limit: int) -> str | None:
    return text[:limit].replace("\0", "\ufffd") if text else None


def _save_outcomes(db: Connection, outcomes: list[dict[str, Any]]) -> None:
    report_table = tables.reports
    # A failed attempt must not erase a body that an earlier attempt stored but could not pin.
    failures = [
        {key: row[key] for key in ("key", "attempts", "problem", "due")}
        for row in outcomes
        if row["body"] is None
    ]
    for rows in (failures, [row for row in outcomes if row["body"] is not None]):
        if rows:
            db.execute(update(report_table).where(report_table.c.digest == bindparam("key")), rows)
    db.commit()
