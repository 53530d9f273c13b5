"""Runs on the intake service's own connection, whose search path is its schema."""

from alembic import context

from skillauditor_migrations.intake.queue_schema import create_queue_schema

connection = context.config.attributes["connection"]
context.configure(connection=connection)
context.run_migrations()
create_queue_schema(connection)
