"""The atomicity of submissions, and the effect of each payment outcome."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from skillauditor_intake.approvals import ApprovalQueue
from skillauditor_intake.models import ApiError, AuthResult, Payment
from support.intake import StubPaymentProcessor, make_numbered_skill


def run_concurrently(attempts):
    def get_status(attempt):
        try:
            attempt()
        except ApiError as error:
            return error.status
        return 202

    with ThreadPoolExecutor(8) as pool:
        return sorted(pool.map(get_status, attempts))


def test_create_submission_enforces_limits_under_concurrency(idle_intake):
    idle_intake.devnet.configure(intake={"daily_quota": 3})
    submissions = idle_intake.open_submission_store()

    def make_attempt(n, auth_result, payment=None):
        return lambda: submissions.create_submission(
            make_numbered_skill(n), auth_result, payment=payment
        )

    one_success, api_key_auth = [202, *[409] * 7], AuthResult("key:a", None, False)
    assert (
        run_concurrently(make_attempt(n, AuthResult("a", "ticket", False)) for n in range(8))
        == one_success
    )
    assert (
        run_concurrently(make_attempt(n, api_key_auth, Payment("once", b"")) for n in range(10, 18))
        == one_success
    )
    assert (
        run_concurrently(
            make_attempt(20, api_key_auth, Payment(f"for one skill {n}", b"")) for n in range(8)
        )
        == one_success
    )
    counted = [make_attempt(n, AuthResult("human:b", str(n), True)) for n in range(30, 38)]
    assert run_concurrently(counted) == [202] * 3 + [429] * 5
    for table in ("audits", "submissions", "procrastinate_jobs"):
        assert idle_intake.execute_sql(f"SELECT count(*) FROM {table}") == [(6,)]

    idle_intake.execute_sql("UPDATE submissions SET created = created - interval '24 hours'")
    assert run_concurrently([make_attempt(40, AuthResult("human:b", "next day", True))]) == [202]


def test_settle_payment_queues_audit_only_when_paid(idle_intake):
    intake = idle_intake
    intake.devnet.configure(intake={"daily_quota": 1})
    submissions, auth_result = intake.open_submission_store(), AuthResult("human:a", "ticket", True)
    approvals = ApprovalQueue(intake.engine, intake.devnet.config)

    def count_audit_jobs():
        return len(intake.execute_sql("SELECT 1 FROM procrastinate_jobs WHERE task_name = 'audit'"))

    def settle(audit_id, outcome):
        asyncio.run(
            submissions.settle_payment(StubPaymentProcessor(outcome), audit_id, Payment("", b""))
        )
        return intake.execute_sql(
            "SELECT payment, payload FROM submissions WHERE id = %s", audit_id
        )[0]

    unpaid = submissions.create_submission(
        make_numbered_skill(1), auth_result, payment=Payment("first", b"payload")
    )
    assert intake.execute_sql("SELECT args FROM procrastinate_jobs") == [({"subject": unpaid},)]
    assert settle(unpaid, "unknown") == settle(unpaid, TimeoutError()) == ("pending", b"payload")
    assert settle(unpaid, "failed") == ("failed", None)
    assert (intake.execute_sql("SELECT status, files FROM audits"), count_audit_jobs()) == (
        [("failed", None)],
        0,
    )

    paid = submissions.create_submission(
        make_numbered_skill(1), auth_result, payment=Payment("second", b"payload")
    )
    assert settle(paid, "paid") == settle(paid, "paid") == settle(paid, "failed") == ("paid", None)
    assert (intake.execute_sql("SELECT status FROM audits"), count_audit_jobs()) == (
        [("pending",)],
        1,
    )
    with pytest.raises(ApiError, match="that was paid for"):
        approvals.create_proposal(unpaid)
    with pytest.raises(ApiError, match="has not finished"):
        approvals.create_proposal(paid)
