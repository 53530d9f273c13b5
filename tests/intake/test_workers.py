"""Workers, retries and job priorities."""

import asyncio
import os
import random
import signal
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from skillauditor.reports import models as reports
from skillauditor.skill.identity import Skill
from skillauditor_deploy.local import loopback
from skillauditor_indexer.server.database import open_transaction
from skillauditor_intake import retry_policy
from skillauditor_intake.approvals import ApprovalQueue
from skillauditor_intake.db import audits, job_queue
from skillauditor_intake.models import ApiError, AuthResult, Payment
from skillauditor_intake.retry_policy import RetryReason, get_retry_reason
from skillauditor_intake.worker import RetryLaterError, Worker
from skillauditor_pipeline.plugins import load_pipelines
from skillauditor_pipeline.runner import run_audit
from support.intake import StubPaymentProcessor, make_numbered_skill
from support.models import ScriptedResponse, start_scripted_model
from support.polling import wait_until
from support.skills import write_skill

AUDITS = int(os.environ.get("SKILLAUDITOR_TEST_AUDITS", "60"))
API_KEY_AUTH = AuthResult("key:a", None, False)
JOB = SimpleNamespace(job=SimpleNamespace(priority=0))
# Long enough that a kill usually lands within an audit.
SCRIPT = "".join(f"def step_{n}(rows):\n    return sorted(rows)[:{n}]\n" for n in range(400))
WRITE_TRIGGER_SQL = """
    CREATE TABLE written (audit bigint);
    CREATE FUNCTION witness() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO written VALUES (NEW.id); RETURN NULL; END';
    CREATE TRIGGER witness AFTER UPDATE OF report ON audits FOR EACH ROW EXECUTE FUNCTION witness()
"""


@pytest.mark.timeout(120 + AUDITS)
def test_killed_workers_leave_exactly_one_result_each(idle_intake, cli, tmp_path):
    intake, rng = idle_intake, random.Random(0)
    for n in range(AUDITS):
        write_skill(tmp_path / f"tree/{n}", {**make_numbered_skill(n).files, "steps.py": SCRIPT})
    write_skill(tmp_path / "tree/copy", {**make_numbered_skill(0).files, "steps.py": SCRIPT})
    intake.execute_sql(WRITE_TRIGGER_SQL)
    queued = [line.split() for line in cli("intake", "queue", tmp_path / "tree").out.splitlines()]
    assert len(queued) == AUDITS + 1

    def count_results():
        return intake.execute_sql("SELECT count(*) FROM written")[0][0]

    start_time, workers, kill_count, target_count = (
        time.monotonic(),
        [intake.start_worker() for _ in range(3)],
        0,
        0,
    )
    while (target_count := target_count + rng.randint(5, max(15, AUDITS // 30))) < AUDITS:
        wait_until(lambda target=target_count: count_results() >= target, 60)
        time.sleep(rng.random() / 20)
        # The newest may still be starting.
        victim = workers.pop(rng.randrange(2))
        os.kill(victim.pid, signal.SIGKILL)
        victim.stop()
        workers.append(intake.start_worker())
        kill_count += 1
    wait_until(lambda: not intake.execute_sql("SELECT 1 FROM procrastinate_jobs LIMIT 1"), 90)

    assert intake.execute_sql("SELECT count(*), count(DISTINCT audit) FROM written") == [
        (AUDITS, AUDITS)
    ]
    assert cli("intake", "status").out == f"completed {AUDITS}\n"
    results = intake.execute_sql(
        "SELECT s.id, report FROM submissions s JOIN audits a ON a.id = s.audit"
    )
    identities = {
        audit_id: reports.decode_report(report).skill_hash for audit_id, report in results
    }
    assert identities == {audit_id: identity for audit_id, identity, _ in queued}
    ((repeated,),) = intake.execute_sql("SELECT count(*) FROM audits WHERE tries > 1")
    assert repeated
    duration = time.monotonic() - start_time
    print(f"{AUDITS} audits in {duration:.0f} s, {kill_count} kills, {repeated} taken up again")


def test_worker_retries_outage_and_never_abandons_paid_audit(idle_intake, monkeypatch):
    intake = idle_intake
    monkeypatch.setenv("SKILLAUDITOR_MODEL", "openai:absent")
    monkeypatch.setenv("SKILLAUDITOR_MODEL_URL", f"http://127.0.0.1:{loopback.find_free_port()}/v1")
    monkeypatch.setenv("SKILLAUDITOR_MODEL_RETRIES", "0")
    monkeypatch.setattr(retry_policy, "MAX_ATTEMPTS", 1)
    submissions, worker = (
        intake.open_submission_store(),
        Worker(intake.devnet.config, intake.engine),
    )
    submissions.create_submission(make_numbered_skill(1), API_KEY_AUTH)
    paid = submissions.create_submission(
        make_numbered_skill(2), API_KEY_AUTH, payment=Payment("a", b"")
    )
    asyncio.run(submissions.settle_payment(StubPaymentProcessor("paid"), paid, Payment("a", b"")))

    for audit_id in (1, 2, 2):
        with pytest.raises(RetryLaterError, match="could not be reached"):
            worker.run_audit_job(JOB, audit_id)
    ((logs,),) = intake.execute_sql("SELECT logs FROM audits WHERE id = 1")
    started = [line["stage"] for line in logs if line["message"] == "started"]
    assert started == ["four-stage", "content", "behaviour", "verdict"]
    worker.run_audit_job(JOB, 1)
    states = "SELECT status, report FROM audits ORDER BY id"
    assert intake.execute_sql(states) == [("failed", None), ("pending", None)]
    submissions.create_submission(make_numbered_skill(1), API_KEY_AUTH)
    assert intake.execute_sql(states) == [("pending", None)] * 2


def create_paid_audit(intake, skill):
    submissions, payment = intake.open_submission_store(), Payment("a", b"")
    asyncio.run(
        submissions.settle_payment(
            StubPaymentProcessor("paid"),
            submissions.create_submission(skill, API_KEY_AUTH, payment=payment),
            payment,
        )
    )
    return Worker(intake.devnet.config, intake.engine)


def get_failed_stages(intake):
    ((row, state),) = ApprovalQueue(intake.engine, intake.devnet.config).list_open_approvals()
    report = reports.decode_report(row.report)
    assert (row.payment, state, report.verdict) == ("paid", "pending", "review_required")
    return {stage.name: stage.cause for stage in report.coverage.stages if stage.failure}


def test_worker_reports_paid_skill_that_always_times_out(idle_intake, monkeypatch):
    monkeypatch.setenv("SKILLAUDITOR_MODEL_TIMEOUT", "1")
    monkeypatch.setattr(retry_policy, "MAX_ATTEMPTS", 2)
    idle_intake.devnet.configure(intake={"pipelines": ["specialists"]})
    outage_response, empty_result = (
        ScriptedResponse(status=503),
        {"aimed_at_scanner": "", "findings": [], "false_alarms": []},
    )

    def respond_slowly(request):
        return ScriptedResponse(
            empty_result, delay=30 if "the supply-chain analyst" in request.system else 0
        )

    with start_scripted_model(monkeypatch, "openai", None) as server:
        worker = create_paid_audit(idle_intake, make_numbered_skill(1))
        for server.script in (
            lambda _: outage_response,
            respond_slowly,
            lambda _: outage_response,
            lambda _: outage_response,
        ):
            with pytest.raises(RetryLaterError):
                worker.run_audit_job(JOB, 1)
        server.script = respond_slowly
        worker.run_audit_job(JOB, 1)
    assert get_failed_stages(idle_intake) == {"supply-chain": "overrun"}


def test_worker_reports_paid_skill_that_crashes_every_attempt(idle_intake):
    worker = create_paid_audit(idle_intake, make_numbered_skill(1))
    for _ in range(retry_policy.MAX_ATTEMPTS):
        with open_transaction(idle_intake.engine) as connection:
            assert audits.begin_attempt(connection, 1, worker._version, job_queue.PAID_PRIORITY)
    worker.run_audit_job(JOB, 1)
    assert get_failed_stages(idle_intake) == {"audit": None}


def test_worker_ignores_stage_logging_error(idle_intake, monkeypatch):
    idle_intake.open_submission_store().create_submission(make_numbered_skill(1), API_KEY_AUTH)
    monkeypatch.setattr(audits, "log_stage", lambda connection, *_: connection.scalar("no SQL"))
    Worker(idle_intake.devnet.config, idle_intake.engine).run_audit_job(JOB, 1)
    ((stored_report,),) = idle_intake.execute_sql("SELECT report FROM audits")
    assert {stage.failure for stage in reports.decode_report(stored_report).coverage.stages} == {
        None
    }


def test_submission_raises_priority_of_bulk_job(idle_intake):
    submissions = idle_intake.open_submission_store()
    for n in range(3):
        submissions.create_submission(
            make_numbered_skill(n), API_KEY_AUTH, priority=job_queue.BULK_PRIORITY
        )
    paid = submissions.create_submission(
        make_numbered_skill(2), API_KEY_AUTH, payment=Payment("a", b"")
    )
    asyncio.run(submissions.settle_payment(StubPaymentProcessor("paid"), paid, Payment("a", b"")))
    for n in (1, 2):
        submissions.create_submission(make_numbered_skill(n), API_KEY_AUTH)
    priority_query = "SELECT priority FROM procrastinate_jobs WHERE task_name = 'audit' ORDER BY id"
    assert idle_intake.execute_sql(priority_query) == [
        (job_queue.BULK_PRIORITY,),
        (job_queue.FREE_PRIORITY,),
        (job_queue.PAID_PRIORITY,),
    ]


def test_create_submission_rejects_second_payment_across_versions(idle_intake):
    older = idle_intake.open_submission_store()
    older._version = "an older version"
    paid = older.create_submission(make_numbered_skill(1), API_KEY_AUTH, payment=Payment("a", b""))
    asyncio.run(older.settle_payment(StubPaymentProcessor("paid"), paid, Payment("a", b"")))
    Worker(idle_intake.devnet.config, idle_intake.engine).run_audit_job(JOB, 1)
    with pytest.raises(ApiError, match="already paid"):
        older.create_submission(make_numbered_skill(1), API_KEY_AUTH, payment=Payment("b", b""))
    older.create_submission(make_numbered_skill(2), API_KEY_AUTH, payment=Payment("b", b""))
    assert idle_intake.execute_sql("SELECT count(*) FROM submissions") == [(2,)]


def test_get_retry_reason_treats_verdict_as_final():
    clean = run_audit(make_numbered_skill(1), load_pipelines(["static"]))

    def get_reason_for_causes(*causes, **changes):
        stages = tuple(reports.Stage("content", True, "in any words", cause) for cause in causes)
        coverage = replace(clean.coverage, stages=stages)
        return get_retry_reason(replace(clean, coverage=coverage, **changes))

    assert get_reason_for_causes("outage") == RetryReason("in any words", is_outage=True)
    assert not get_reason_for_causes("outage", "overrun").is_outage
    assert not get_reason_for_causes(
        "outage", usage=(reports.Usage("a model", 2, 900, 10),)
    ).is_outage
    assert not get_retry_reason(clean)
    assert not get_reason_for_causes(None)
    assert not get_reason_for_causes("outage", None)
    assert not get_reason_for_causes("outage", findings=(reports.Finding("high", "", "", ""),))
    assert not get_reason_for_causes("outage", overall_score=40)


@pytest.mark.parametrize(
    ("error", "cause"),
    [(ConnectionResetError, "outage"), (MemoryError, "overrun"), (FileExistsError, None)],
)
def test_run_audit_classifies_pipeline_exception(error, cause):
    report = run_audit(
        make_numbered_skill(1),
        {"own": SimpleNamespace(version="1", assess=Mock(side_effect=error))},
    )
    assert report.coverage.stages[0].cause == cause


def test_get_retry_reason_does_not_treat_long_path_as_outage():
    skill = Skill.from_files({**make_numbered_skill(1).files, "/".join(["x" * 250] * 18): b""})
    report = run_audit(skill, load_pipelines(["sarif:true {skill}"]))
    assert "too long" in report.coverage.stages[0].failure
    assert not get_retry_reason(report)


def test_complete_audit_writes_one_result_per_version(idle_intake):
    intake, skill = idle_intake, make_numbered_skill(1)
    worker, older = Worker(intake.devnet.config, intake.engine), intake.open_submission_store()
    older._version = "an older version"
    first, second = (
        older.create_submission(skill, API_KEY_AUTH),
        intake.open_submission_store().create_submission(skill, API_KEY_AUTH),
    )
    worker.run_audit_job(JOB, 2)
    ((stored_report,),) = intake.execute_sql("SELECT report FROM audits WHERE id = 2")

    with open_transaction(intake.engine) as connection:
        audits.complete_audit(
            connection, 2, replace(reports.decode_report(stored_report), verdict="safe")
        )
        audits.postpone_audit(connection, 2, RetryReason("late"))
    worker.run_audit_job(JOB, 2)
    worker.run_audit_job(JOB, 1)
    assert intake.execute_sql("SELECT status, report, tries FROM audits") == [
        ("completed", stored_report, 1)
    ]
    assert dict(intake.execute_sql("SELECT id, audit FROM submissions")) == {first: 2, second: 2}
