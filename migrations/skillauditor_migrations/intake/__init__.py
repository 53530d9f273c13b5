"""Alembic migrations of the intake schema, whose history is separate from the node's."""
