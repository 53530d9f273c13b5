"""The queue's tables, from Procrastinate 3.10 to 3.12."""

from alembic import op

from skillauditor_migrations.intake.queue_schema import migrate_queue_schema

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Apply Procrastinate's migrations to an existing queue."""
    migrate_queue_schema(
        op.get_bind(),
        "03.11.00_01_pre_fetch_job_skip_null_lock.sql",
        "03.12.00_01_pre_add_lock_mode.sql",
        "03.12.00_02_pre_retry_job_fail_on_queueing_lock_conflict.sql",
        "03.12.00_03_pre_add_todo_doing_lock_index.sql",
        "03.12.00_50_post_add_lock_mode.sql",
        "03.12.00_51_post_drop_id_lock_index.sql",
    )
