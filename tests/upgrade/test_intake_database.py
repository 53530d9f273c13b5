"""A release's intake schema, migrated and used by today's service and worker."""

import psycopg
import pytest

pytestmark = pytest.mark.integration

# Sorted, because a migration can only append a column that a new table has in the middle.
SCHEMA_QUERY = """
SELECT concat_ws(' ', attrelid::regclass, attname, format_type(atttypid, atttypmod), attnotnull,
                 attidentity, pg_get_expr(adbin, adrelid))
  FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
  LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
 WHERE relnamespace = 'intake'::regnamespace AND attnum > 0 AND NOT attisdropped
UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'intake'
UNION ALL SELECT concat_ws(' ', conrelid::regclass, conname, pg_get_constraintdef(oid))
  FROM pg_constraint WHERE connamespace = 'intake'::regnamespace AND contype <> 'n'
UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'intake'::regnamespace
UNION ALL SELECT pg_get_triggerdef(pg_trigger.oid)
  FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
 WHERE relnamespace = 'intake'::regnamespace AND NOT tgisinternal
UNION ALL SELECT concat_ws(' ', enumtypid::regtype, enumlabel) FROM pg_enum
UNION ALL SELECT version_num FROM intake.alembic_version
"""


def describe_schema(database_url):
    with psycopg.connect(database_url) as connection:
        return sorted(definition for (definition,) in connection.execute(SCHEMA_QUERY))


@pytest.fixture
def intake_url(database_url, installation):
    installation.load_database(database_url)
    return installation.start_intake()


def test_intake_migrates_stored_schema_to_match_new_database(database_factory, installation):
    migrated_url, new_url = database_factory(), database_factory()
    installation.load_database(migrated_url)
    for database_url in (migrated_url, new_url):
        installation.environment["SKILLAUDITOR_DATABASE_URL"] = database_url
        installation.run_as_operator("intake", "status")
    assert describe_schema(migrated_url) == describe_schema(new_url)


def test_intake_work_completes_stored_jobs(installation, intake_url):
    installation.start_command("intake", "work", "--config", installation.stack_config)
    for name in ("queued", "bulk", "interrupted"):
        audit_url = f"{intake_url}/v1/audits/{installation.expected['submission_ids'][name]}"
        audit = installation.wait_for_json(audit_url, status="completed")
        assert audit["report"]["skillHash"] == installation.skill_hashes[name]


def test_intake_serve_accepts_stored_api_key(installation, intake_url):
    body = {"skillContent": (installation.get_skill_path("unknown") / "SKILL.md").read_text()}
    headers = {"Authorization": f"Bearer {installation.expected['api_key']}"}
    response = installation.http.post(f"{intake_url}/v1/submit", json=body, headers=headers)
    assert response.status_code == 202
    assert response.json()["skillHash"] == installation.skill_hashes["unknown"]


def test_intake_propose_stamps_stored_paid_audit(installation, intake_url):
    installation.start_chains()
    submission_id = installation.expected["submission_ids"]["completed"]
    installation.wait_for_json(f"{intake_url}/v1/audits/{submission_id}", status="completed")
    assert submission_id in installation.run_as_operator("intake", "pending")
    review = ("--verdict", "safe", "--score", "90", "--note", "Read in full.")
    path = installation.run_as_operator("intake", "propose", submission_id, *review).strip()
    for action in ("sign", "relay"):
        installation.run_as_operator("proposal", action, path, "--yes")
    installation.verify_skill("completed", "--live", expected_status="verified")
    assert submission_id not in installation.run_as_operator("intake", "pending")
