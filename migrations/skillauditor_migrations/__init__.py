"""Alembic migrations of the node's database. The node applies them when it starts."""
