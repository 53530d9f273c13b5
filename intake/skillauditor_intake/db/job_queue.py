"""Puts jobs on the queue within the caller's transaction."""

from procrastinate import App, SyncPsycopgConnector
from sqlalchemy import Connection, text

from skillauditor_indexer.server.database import get_driver_connection

# Each names a task and its queue, so that only workers with a payment processor settle.
AUDIT_TASK, SETTLE_TASK = "audit", "settle"
BULK_PRIORITY, FREE_PRIORITY, PAID_PRIORITY = range(3)

_queue = App(connector=SyncPsycopgConnector())  # never opened: each call brings its connection


def enqueue_job(
    connection: Connection, task: str, subject: int | str, priority: int, delay_seconds: int = 0
) -> None:
    """Queue `task` for `subject`, an audit or submission ID."""
    _queue.configure_task(
        task,
        queue=task,
        priority=priority,
        schedule_in={"seconds": delay_seconds} if delay_seconds else None,
        connection=get_driver_connection(connection),
    ).defer(subject=subject)


def raise_job_priority(connection: Connection, task: str, subject: int, priority: int) -> None:
    """Raise a queued job to `priority`. Procrastinate has no API for this."""
    statement = text(
        "UPDATE procrastinate_jobs SET priority = :priority WHERE status = 'todo'"
        " AND priority < :priority AND task_name = :task AND args ->> 'subject' = :subject"
    )
    connection.execute(statement, {"priority": priority, "task": task, "subject": str(subject)})
