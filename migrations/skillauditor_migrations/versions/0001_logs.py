"""The two logs, and what is derived from them."""

from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.execute("""
        CREATE TABLE logs (
            name text PRIMARY KEY, chain_id bigint NOT NULL, address bytea NOT NULL
        );
        CREATE TABLE checkpoints (
            log text PRIMARY KEY,
            block bigint NOT NULL, time bigint NOT NULL, size bigint NOT NULL,
            head bytea NOT NULL, block_hash bytea NOT NULL,
            final_block bigint NOT NULL, final_time bigint NOT NULL,
            first_block bigint NOT NULL, last_block bigint NOT NULL
        );
        CREATE UNLOGGED TABLE staged (
            log text, seq bigint,
            records bytea NOT NULL, block bigint NOT NULL, places bytea NOT NULL,
            PRIMARY KEY (log, seq)
        );
        -- Hashes do not compress, and trying is slow.
        ALTER TABLE staged ALTER records SET STORAGE EXTERNAL, ALTER places SET STORAGE EXTERNAL;
        CREATE TABLE records (
            seq bigint PRIMARY KEY,
            skill bytea NOT NULL, report bytea NOT NULL,
            kind smallint NOT NULL, code smallint NOT NULL, score smallint NOT NULL,
            revision bigint NOT NULL, time bigint NOT NULL, auditor bytea NOT NULL,
            block bigint NOT NULL, log_index bigint NOT NULL, tx_hash bytea NOT NULL
        );
        CREATE INDEX records_skill ON records (skill);
        CREATE TABLE names (
            seq bigint PRIMARY KEY,
            skill bytea NOT NULL, name bytea NOT NULL,
            kind smallint NOT NULL, digits smallint NOT NULL,
            time bigint NOT NULL, account bytea NOT NULL,
            block bigint NOT NULL, log_index bigint NOT NULL, tx_hash bytea NOT NULL
        );
        CREATE INDEX names_skill ON names (skill);
        CREATE TABLE skills (
            seq bigint PRIMARY KEY, hash bytea NOT NULL,
            verdict smallint NOT NULL, trust smallint NOT NULL, auditors bytea NOT NULL
        );
        CREATE TABLE tallies (
            auditor bytea, shelf bigint, verdict smallint, trust smallint, count smallint NOT NULL,
            PRIMARY KEY (auditor, shelf, verdict, trust)
        );
    """)


def downgrade() -> None:
    op.execute("DROP TABLE tallies, skills, names, records, staged, checkpoints, logs")
