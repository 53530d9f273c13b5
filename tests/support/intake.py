"""The intake service and its workers, as their own processes on a real Postgres."""

import json
import os
import sys
from contextlib import ExitStack, contextmanager
from itertools import count

import httpx
import psycopg
import pytest

from skillauditor.skill.identity import Skill
from skillauditor_deploy.local import loopback
from skillauditor_deploy.local.process import ManagedProcess
from skillauditor_intake.auth.api_keys import ApiKeyStore
from skillauditor_intake.db import audits, database
from skillauditor_intake.db.submissions import SubmissionStore
from skillauditor_intake.models import Settlement
from skillauditor_pipeline.plugins import load_pipelines
from support.polling import wait_until
from support.skills import SKILL_MD


def make_numbered_skill(n):
    return Skill.from_files({"SKILL.md": f"{SKILL_MD}\nEdition {n}.\n".encode()})


class StubPaymentProcessor:
    """A payment processor that returns or raises `outcomes` in order."""

    def __init__(self, *outcomes):
        self._outcomes = list(outcomes)

    async def settle_payment(self, payment):
        outcome = self._outcomes.pop(0)
        if isinstance(outcome, Exception):
            raise outcome
        return Settlement(outcome, {}, "")


class IntakeEnvironment:
    """Adds `[intake]` to the devnet's config. Add other tables before `start_service`."""

    def __init__(self, devnet, database_url, **settings):
        self.devnet = devnet
        listen = f"127.0.0.1:{loopback.find_free_port()}"
        self.url = f"http://{listen}"
        addresses = {"url": self.url, "listen": listen, "database_url": database_url}
        devnet.configure(
            intake=addresses | {"auditor": devnet.auditors[0], "stalled_after": "2s"} | settings
        )
        self._cleanup, self._log_numbers = ExitStack(), count()
        self.engine = self._cleanup.enter_context(database.open_database(devnet.config))
        self.key = ApiKeyStore(self.engine).create_key("tests")
        self.auth_headers = {"Authorization": f"Bearer {self.key}"}
        self.http = self._cleanup.enter_context(
            httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        )

    def close(self):
        self._cleanup.close()

    def start_service(self):
        self.service = self._start_command("serve")
        self.service.wait_until(lambda: loopback.is_reachable(f"{self.url}/healthz"))
        return self.service

    def start_worker(self, **environment):
        """Start another worker, without waiting for it."""
        return self._start_command("work", **environment)

    def submit_skill(self, route="/v1/submit", headers=None, **fields):
        """Post a submission, with the API key unless `headers` is set."""
        body = fields if "skillArchive" in fields else {"skillContent": SKILL_MD} | fields
        headers = self.auth_headers if headers is None else headers
        return self.http.post(route, content=json.dumps(body), headers=headers)

    def get_audit(self, audit_id):
        return self.http.get(f"/v1/audits/{audit_id}").json()

    def wait_for_audit(self, audit_id, timeout=60):
        wait_until(lambda: self.get_audit(audit_id)["status"] in ("completed", "failed"), timeout)
        return self.get_audit(audit_id)

    def open_submission_store(self):
        """Open the service's submission store in this process."""
        settings = self.devnet.config.intake
        version = audits.compute_pipeline_version(load_pipelines(settings.pipelines))
        return SubmissionStore(self.engine, settings, version)

    def execute_sql(self, statement, *values):
        with psycopg.connect(database.build_conninfo(self.devnet.config)) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def read_logs(self):
        """Return the log output of the service and the workers."""
        return "".join(path.read_text() for path in self.devnet.directory.glob("intake-*.log"))

    def _start_command(self, action, **environment):
        command = [sys.executable, "-m", "skillauditor_cli", "intake", action]
        child = ManagedProcess(
            f"intake {action}",
            [*command, "--config", self.devnet.config_path],
            log_path=self.devnet.directory / f"intake-{action}-{next(self._log_numbers)}.log",
            env=os.environ | environment,
        )
        return self._cleanup.enter_context(child)


@contextmanager
def open_intake_environment(devnet, database_url, **settings):
    environment = IntakeEnvironment(devnet, database_url, **settings)
    try:
        yield environment
    finally:
        environment.close()


@pytest.fixture
def idle_intake(devnet, database_url):
    """Configure the service, without starting it."""
    with open_intake_environment(devnet, database_url) as environment:
        yield environment


@pytest.fixture
def intake(idle_intake):
    """Start the service and one worker."""
    idle_intake.start_worker()
    idle_intake.start_service()
    return idle_intake
