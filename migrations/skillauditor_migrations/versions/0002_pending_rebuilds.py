"""Schedule a rebuild of `skills` and `tallies`, which omit burned auditors' objections.

The follower runs the rebuild once it holds the registry's lock, because a follower of the previous
release may still be writing to those tables during this migration.
"""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Create `pending_rebuilds`, with a request to rebuild the listing."""
    op.execute("""
        CREATE TABLE pending_rebuilds (name text PRIMARY KEY);
        INSERT INTO pending_rebuilds VALUES ('listing');
    """)


def downgrade() -> None:
    """Drop `pending_rebuilds`."""
    op.execute("DROP TABLE pending_rebuilds")
