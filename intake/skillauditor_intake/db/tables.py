"""The service's tables, in the Postgres schema `intake`. The migrations hold their constraints."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)
from sqlalchemy.dialects.postgresql import JSONB

metadata = MetaData()

keys = Table(
    "keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", LargeBinary),
    Column("created", DateTime(timezone=True)),
)

# One row per skill hash and pipeline version, shared by all of its submissions.
audits = Table(
    "audits",
    metadata,
    Column("id", BigInteger, primary_key=True),
    Column("skill_hash", Text),
    Column("pipeline", Text),
    Column("status", Text),  # unpaid, pending, running, completed or failed
    Column("files", LargeBinary),  # Null once the audit has ended.
    Column("report", LargeBinary),
    Column("completed", DateTime(timezone=True)),
    Column("tries", Integer),
    Column("outages", Integer),  # Attempts that failed in an outage, at no model cost.
    Column("logs", JSONB),
)

submissions = Table(
    "submissions",
    metadata,
    Column("id", Text, primary_key=True),  # the API's auditId and approvalId
    Column("audit", BigInteger),
    Column("name", Text),
    Column("submitter", Text),
    Column("ticket", LargeBinary),
    Column("counted", Boolean),
    Column("created", DateTime(timezone=True)),
    Column("payment", Text),  # for Pro: pending, paid or failed
    Column("payment_id", Text),
    Column("payload", LargeBinary),  # only while the payment is pending
    Column("approval", Text),  # once paid: pending, stamped or declined
    Column("proposal", LargeBinary),  # the latest, signed or not
)
