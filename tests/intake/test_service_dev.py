"""The intake service of the local development stack."""

import json
import stat

import httpx

from skillauditor_deploy.stack import Stack
from support.polling import wait_until
from support.skills import SKILL_MD


def test_dev_stack_accepts_submission_with_generated_key(tmp_path):
    directory = tmp_path / "stack"
    with Stack(directory, intake=True) as stack:
        url, key = (
            json.loads((directory / "dev.json").read_text())["intake_url"],
            directory / "keys",
        )
        assert stat.S_IMODE((key / "intake.key").stat().st_mode) == 0o600
        headers = {"Authorization": f"Bearer {(key / 'intake.key').read_text().strip()}"}
        with httpx.Client(base_url=url, headers=headers, trust_env=False) as http:
            audit_id = http.post("/v1/submit", json={"skillContent": SKILL_MD}).json()["auditId"]
            wait_until(lambda: http.get(f"/v1/audits/{audit_id}").json()["status"] == "completed")
        stack.check_running()
