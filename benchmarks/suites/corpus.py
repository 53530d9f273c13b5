"""Real skills, once stamped, verify as they are and as installed, but not with a byte changed."""

import json
import os
import random
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from web3 import HTTPProvider, Web3

from benchmarks import environments
from benchmarks.context import BenchmarkContext, SuiteSkippedError, log_progress
from benchmarks.process import BenchmarkError, build_environment, capture_output
from benchmarks.table import Row
from skillauditor import Config, load_config, read_skill
from skillauditor.errors import SkillError
from skillauditor.records import SAFE, Log, encode_onchain_name
from skillauditor.reports import models as reports
from skillauditor.reports.store import open_report_store
from skillauditor.util.text import escape_unprintable, parse_hash
from skillauditor_contracts import load_artifact
from skillauditor_deploy.stack import Stack
from skillauditor_pipeline.plugins import load_pipeline
from skillauditor_pipeline.runner import run_audit
from skillauditor_signer.proposals.override import apply_review

BATCH_SIZE = 100
INSTALL_COUNT = 20
SCORE = 90

SkillFilePaths = Mapping[Path, list[str]]
"""The paths within each skill."""


def run_suite(context: BenchmarkContext) -> Iterator[Row]:
    """Yield the shares of real skills that get the expected status."""
    if context.skills_directory is None:
        raise SuiteSkippedError("pass --skills DIR")
    skills = sorted(path.parent for path in context.skills_directory.rglob("SKILL.md"))
    if not skills:
        raise BenchmarkError(f"there is no SKILL.md under {context.skills_directory}")
    program, home = context.product.get_executable("skillauditor"), context.create_directory("home")
    with Stack(context.create_directory("stack")) as stack:
        env = build_environment(home, SKILLAUDITOR_CONFIG=str(stack.config))
        log_progress(f"auditing and stamping {len(skills)} skills")
        files = stamp_skills(load_config(stack.config, {}), stack.deployment.auditors[0], skills)
        capture_output([program, "sync"], env)

        def count_expected_results(
            workload: str, paths: Sequence[Path], total: int, *, verified: bool
        ) -> Row:
            expected_count = 0
            for offset in range(0, len(paths), BATCH_SIZE):
                batch = paths[offset : offset + BATCH_SIZE]
                lines = capture_output(
                    [program, "verify", "--json", *batch], env, expected_exit_codes=(0, 1, 2)
                )
                results = {result["path"]: result for result in map(json.loads, lines.splitlines())}
                for path in map(str, batch):
                    result = results.get(path)
                    if result and result["verified"] is verified:
                        expected_count += 1
                    else:
                        log_progress(
                            escape_unprintable(
                                f"{path}: {result['reason'] if result else 'no answer'}"
                            )
                        )
            return Row(workload, expected_count, "tried", total, "skills", ">=", 1)

        yield count_expected_results(
            "Stamped skills that verify", skills, len(skills), verified=True
        )
        changed = [
            _copy_with_changed_byte(skill, paths, context.create_directory("changed"))
            for skill, paths in files.items()
        ]
        yield count_expected_results(
            "Refused with one byte changed", changed, len(skills), verified=False
        )
        dependent = [skill for skill, paths in files.items() if _needs_metadata(skill, paths)]
        sample = _select_install_sample(
            {skill: files[skill] for skill in files if skill not in dependent}
        )
        for workload, selected, verified in (
            ("Verified after `npx skills add`", sample, True),
            ("Refused after it drops a metadata.json that a file names", dependent, False),
        ):
            log_progress(f"installing {len(selected)} skills")
            installed = [
                path
                for skill in selected
                if (path := _install_with_npx(skill, context.create_directory("npx")))
            ]
            if selected:
                yield count_expected_results(workload, installed, len(selected), verified=verified)


def stamp_skills(config: Config, auditor: str, skills: list[Path]) -> SkillFilePaths:
    """Publish a report, a safe stamp and a name for each skill, regardless of its findings."""
    store, pipelines = open_report_store(config), {"static": load_pipeline("static")}
    files, stamps, names = {}, {}, {}
    for path in skills:
        try:
            skill = read_skill(path)
        except SkillError as error:
            log_progress(str(error))
            continue
        report = apply_review(
            run_audit(skill, pipelines), "safe", SCORE, "For a benchmark; not read."
        )
        key = parse_hash(skill.identity)
        files[path] = sorted(skill.files)
        stamps[key] = (key, SAFE, SCORE, store.put(reports.encode_report(report)), 0)
        names[key] = (key, encode_onchain_name(report.skill_name).decode())
    assert config.names
    _send_batches(config.registry, "SkillRegistry", "stampBatch", auditor, list(stamps.values()))
    _send_batches(
        config.names, "SkillSubnameRegistrar", "registerBatch", auditor, list(names.values())
    )
    return files


def _send_batches(log: Log, contract: str, function: str, sender: str, requests: list[Any]) -> None:
    eth = Web3(HTTPProvider(log.rpc_urls[0], {"proxies": {"http": ""}, "timeout": 60})).eth
    deployed = eth.contract(
        Web3.to_checksum_address(log.address), abi=load_artifact(contract)["abi"]
    )
    for offset in range(0, len(requests), BATCH_SIZE):
        call = deployed.functions[function](requests[offset : offset + BATCH_SIZE])
        transaction_hash = call.transact({"from": sender, "gas": 25_000_000})
        if not eth.wait_for_transaction_receipt(transaction_hash)["status"]:
            raise BenchmarkError(f"{function} reverted")


def _copy_with_changed_byte(skill: Path, paths: list[str], directory: Path) -> Path:
    """Copy `skill`, and change one random byte of one random file."""
    copy, rng = directory / skill.name, random.Random(skill.name)
    shutil.copytree(skill, copy, copy_function=shutil.copyfile)
    file = rng.choice([copy / path for path in paths if (copy / path).stat().st_size])
    content = bytearray(file.read_bytes())
    content[rng.randrange(len(content))] ^= rng.randrange(1, 256)
    file.write_bytes(content)
    return copy


def _needs_metadata(skill: Path, paths: list[str]) -> bool:
    """Report whether the skill has a metadata.json, and another file contains that name."""
    others = [path for path in paths if Path(path).name != "metadata.json"]
    return others != paths and any(b"metadata.json" in (skill / p).read_bytes() for p in others)


def _select_install_sample(files: SkillFilePaths) -> list[Path]:
    """Sample skills to install. Up to half have a metadata.json, which the installer drops."""
    skills = random.Random(0).sample(list(files), len(files))
    altered = [s for s in skills if any(Path(path).name == "metadata.json" for path in files[s])]
    return list(dict.fromkeys([*altered[: INSTALL_COUNT // 2], *skills]))[:INSTALL_COUNT]


def _install_with_npx(skill: Path, directory: Path) -> Path | None:
    """Install `skill` into a new project, and return the link that a host would follow."""
    node, modules, project = (
        environments.install_nodejs(),
        environments.install_npm_peer("skills"),
        directory / "project",
    )
    (project / ".claude").mkdir(parents=True)
    env = build_environment(directory, DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")
    env |= {"PATH": f"{node}{os.pathsep}{env['PATH']}", "npm_config_update_notifier": "false"}
    npx = [str(node / "npx"), "--offline", "--no", "--prefix", str(modules.parent), "--"]
    add = ["skills", "add", str(skill), "--yes", "--agent", "claude-code", "codex"]
    try:
        capture_output([*npx, *add], env, cwd=project, timeout=120)
    except BenchmarkError as error:
        log_progress(escape_unprintable(f"{skill}: {error}", 1000))
        return None
    return next((project / ".claude" / "skills").glob("*"), None)
