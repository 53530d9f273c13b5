"""The life cycle of one skill, from audit to revocation, on a temporary local stack."""

import json
import tempfile
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ens import ENS
from tenacity import Retrying, stop_after_delay, wait_fixed
from web3 import HTTPProvider

from skillauditor import Config, Skill, Verifier, load_config, read_skill
from skillauditor.sources.sync import sync_mirror
from skillauditor.util.text import escape_unprintable, format_count, parse_hash
from skillauditor_deploy.local import loopback
from skillauditor_deploy.local.loopback import create_direct_session
from skillauditor_deploy.stack import Stack
from skillauditor_pipeline.plugins import load_pipeline
from skillauditor_pipeline.runner import run_audit
from skillauditor_signer.proposals.override import apply_review
from skillauditor_signer.publish import Publisher

EXAMPLE_SKILL_PATH = Path(__file__).with_name("example")
REVIEW_NOTE = "Stamped by the demo on a throwaway chain. Nobody has read this skill."


class DemoStep(NamedTuple):
    """The result of one step of the demo."""

    name: str
    is_expected: bool
    message: str


def run_demo(path: str | None) -> Generator[DemoStep]:
    """Yield each step of the demo on a copy of the skill at `path`, or of the example skill.

    Raises:
        SkillAuditorError: The skill is unreadable, or the stack fails.
    """
    skill = read_skill(path or EXAMPLE_SKILL_PATH, confine=True)
    with tempfile.TemporaryDirectory(prefix="skillauditor-demo-") as temporary_directory:
        directory = Path(temporary_directory)
        with Stack(directory / "stack") as stack:
            yield DemoStep("start", True, f"two chains, Postgres and a node at {stack.node_url}")
            # Ignore the user's environment overrides and mirror.
            config = load_config(stack.config, environ={})._replace(home=str(directory / "home"))
            yield from _run_steps(skill, config, directory)


def _run_steps(skill: Skill, config: Config, directory: Path) -> Iterator[DemoStep]:
    report = run_audit(skill, {"static": load_pipeline("static")})
    yield DemoStep(
        "audit",
        report.verdict != "safe",  # static rules alone never give this verdict
        f"{escape_unprintable(report.skill_name)}: {format_count(len(report.files), 'file')}, "
        f"{format_count(len(report.findings), 'finding')}, {report.verdict} {report.overall_score}",
    )

    publisher = Publisher(config)
    name = publisher.publish_report(apply_review(report, "safe", 90, REVIEW_NOTE))
    yield DemoStep("stamp", name is not None, f"{skill.identity} safe 90, by the demo's operator")

    route = f"/v1/skills/{skill.identity}"
    response = _wait_for_named_skill(f"{config.node.url}{route}")
    summary = {key: response.get(key) for key in ("name", "latestVerdict", "latestScore")}
    is_expected = (summary["latestVerdict"], summary["latestScore"]) == ("safe", 90)
    yield DemoStep("api", is_expected, f"GET {route[:21]}… {json.dumps(summary)}")

    assert config.names and name
    provider = HTTPProvider(config.names.rpc_urls[0], session=create_direct_session())
    # `skill_hash` is stored onchain, and web3 would send `.netrc` credentials to a CCIP gateway.
    provider.global_ccip_read_enabled = False
    resolved = ENS(provider).get_text(name, "skill_hash")
    yield DemoStep("resolve", resolved == skill.identity, f"{name} → {resolved[:18]}…")

    installed_path = _write_files(skill.files, directory / "installed")
    tampered_files = {**skill.files, skill.main: skill.files[skill.main] + b"\n# One more line.\n"}
    tampered_path = _write_files(tampered_files, directory / "tampered")
    verifier = Verifier(config, offline=True)

    def verify_copy(step: str, path: Path, *expected: str) -> DemoStep:
        result = verifier.verify(path)
        return DemoStep(step, result.status in expected, f"{result.status}: {result.reason}")

    sync_mirror(config)
    yield verify_copy("verify", installed_path, "verified")
    yield verify_copy("tamper", tampered_path, "modified")

    publisher.revoke_skill(parse_hash(skill.identity), "compromised")
    checkpoint = sync_mirror(config).registry
    yield DemoStep("revoke", True, f"as compromised; the mirror is at block {checkpoint.block}")
    yield verify_copy("verify", installed_path, "revoked")


def _write_files(files: Mapping[str, bytes], directory: Path) -> Path:
    for path, content in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(content)
    return directory


def _wait_for_named_skill(url: str) -> dict[str, Any]:
    """Poll `url` until the node has indexed the skill's stamp and name, and return the response."""

    def fetch_skill() -> dict[str, Any]:
        response: dict[str, Any] = json.loads(loopback.fetch_url(url))
        if not response["ensSubname"]:
            raise ConnectionError("the node has not indexed the skill's name")
        return response

    return Retrying(wait=wait_fixed(0.05), stop=stop_after_delay(20), reraise=True)(fetch_skill)
