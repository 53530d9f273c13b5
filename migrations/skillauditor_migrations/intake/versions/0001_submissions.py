"""Keys, audits and submissions. A released database also has the queue of Procrastinate 3.10."""

from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    """Create the tables."""
    op.execute("""
        CREATE TABLE keys (
            name text PRIMARY KEY,
            digest bytea NOT NULL UNIQUE,
            created timestamptz NOT NULL DEFAULT now()
        );
        CREATE TABLE audits (
            id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
            skill_hash text NOT NULL, pipeline text NOT NULL, status text NOT NULL,
            files bytea, report bytea, completed timestamptz,
            tries integer NOT NULL DEFAULT 0, outages integer NOT NULL DEFAULT 0,
            logs jsonb NOT NULL DEFAULT '[]',
            UNIQUE (skill_hash, pipeline),
            CHECK ((status = 'completed') = (report IS NOT NULL))
        );
        CREATE TABLE submissions (
            id text PRIMARY KEY,
            audit bigint NOT NULL REFERENCES audits,
            name text NOT NULL, submitter text NOT NULL,
            ticket bytea UNIQUE, counted boolean NOT NULL,
            created timestamptz NOT NULL DEFAULT now(),
            payment text, payment_id text UNIQUE, payload bytea,
            approval text, proposal bytea,
            CHECK (approval IS NULL OR payment IS NOT DISTINCT FROM 'paid')
        );
        CREATE INDEX submissions_of_audit ON submissions (audit);
        CREATE INDEX submissions_counted ON submissions (submitter, created) WHERE counted;
        CREATE INDEX submissions_waiting ON submissions (created) WHERE approval = 'pending';
    """)
