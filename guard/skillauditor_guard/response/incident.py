"""Collects what a revoked or unsafe skill may have accessed on this machine."""

import asyncio
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from skillauditor import Result, Verifier
from skillauditor.decision import BLOCKING_STATUSES
from skillauditor.errors import SkillAuditorError
from skillauditor.records import STAMPED
from skillauditor.reports import models as reports
from skillauditor.reports.fetch import fetch_report_bytes
from skillauditor.reports.models import Report
from skillauditor.util import http
from skillauditor.util.secret_names import is_secret_name
from skillauditor.util.text import parse_hash
from skillauditor_guard.discovery.inventory import (
    DiscoveredSkill,
    discover_skills,
    find_loose_skill_files,
    get_movable_paths,
)
from skillauditor_guard.paths import is_within_any
from skillauditor_guard.policy.authorization import AuthorizationResult, authorize_skill
from skillauditor_guard.response.quarantine import resolve_parent_path
from skillauditor_guard.state.load_log import LoadLog, LoadRecord

logger = logging.getLogger(__name__)
MAX_REPORTS = 5

_CREDENTIAL_FILES = (
    *(".ssh", ".aws", ".azure", ".config/gcloud", ".config/gh", ".kube", ".docker", ".gnupg"),
    *(".netrc", ".git-credentials", ".npmrc", ".pypirc", ".env", ".claude/.credentials.json"),
    *(".codex/auth.json", ".gemini/oauth_creds.json", ".openclaw/credentials"),
)


class Incident(NamedTuple):
    """The evidence about one skill on this machine."""

    result: Result
    installed_paths: list[str]
    load_records: list[LoadRecord]
    reports: list[Report]
    referenced_credentials: list[str]
    """Local credentials that the skill or its reports mention."""
    readable_credentials: list[str]
    """The other local credentials, which the skill could also have read."""
    file_changes: list[tuple[str, list[str]]]


def find_incidents(verifier: Verifier, project: str, identities: Sequence[str]) -> list[Incident]:
    """Return an incident for each of `identities`.

    If `identities` is empty, use every revoked or unsafe skill that is installed or was loaded.
    """
    log = LoadLog(verifier.config.home)
    history = {identity: list(log.iter_records(identity)) for identity in log.list_identities()}
    loads = [load for records in history.values() for load in records]
    paths = [skill.path for skill in _discover_installed(_list_projects(log, project))]
    paths += [load.path for load in loads if os.path.isdir(load.path)]
    checks = {
        path: authorize_skill(verifier, path, project=project) for path in dict.fromkeys(paths)
    }
    local_identities = [
        *history,
        *(check.result.skill_hash for check in checks.values() if check.skill),
    ]
    logger.debug("checked %d paths and %d load records", len(checks), len(loads))
    results = map(verifier.verify_hash, dict.fromkeys(identities or local_identities))
    return [
        _build_incident(verifier, result, checks, history.get(result.skill_hash, []), project)
        for result in results
        if identities or result.status in BLOCKING_STATUSES
    ]


def partition_movable_paths(
    home: str, project: str, paths: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Split `paths` into those to quarantine and the checkouts, which contain other work.

    A clone in a host's skills directory counts as an installed skill, unless it contains a project.
    """
    projects = _list_projects(LoadLog(home), project)
    skills = _discover_installed(projects)
    installed = {resolve_parent_path(skill.path) for skill in skills}
    loose_files = find_loose_skill_files(skills)
    in_use = [os.path.realpath(directory) for directory in (*projects, os.path.expanduser("~"))]
    resolved_paths = dict.fromkeys(
        resolve_parent_path(part)
        for path in paths
        if os.path.isdir(path)
        for part in get_movable_paths(path, loose_files)
    )
    checkouts = [
        path
        for path in resolved_paths
        if any(is_within_any(directory, [path]) for directory in in_use)
        or (path not in installed and os.path.lexists(f"{path}/.git"))
    ]
    return [path for path in resolved_paths if path not in checkouts], checkouts


def _list_projects(log: LoadLog, project: str) -> list[str]:
    logged_projects = [
        load.project for identity in log.list_identities() for load in log.iter_records(identity)
    ]
    return list(dict.fromkeys([project, *logged_projects]))


def _discover_installed(projects: Sequence[str]) -> list[DiscoveredSkill]:
    return [skill for path in filter(os.path.isdir, projects) for skill in discover_skills(path)]


def _build_incident(
    verifier: Verifier,
    result: Result,
    checks: dict[str, AuthorizationResult],
    loads: list[LoadRecord],
    project: str,
) -> Incident:
    loaded_from = {load.path for load in loads}
    # A failing skill at a path that the skill loaded from counts too: it may have modified itself.
    copies = {
        path: check.skill
        for path, check in checks.items()
        if check.result.skill_hash == result.skill_hash or (path in loaded_from and not check)
    }
    skill_reports = _fetch_reports(verifier, result.skill_hash)
    texts = [content for skill in copies.values() if skill for content in skill.files.values()]
    texts += [finding.evidence.encode() for report in skill_reports for finding in report.findings]
    projects = list(dict.fromkeys(load.project for load in loads))
    credentials = _find_credentials(projects or [project])
    referenced = [
        name for name, word in credentials.items() if any(word.encode() in text for text in texts)
    ]
    changes: dict[str, list[str]] = {}
    log = LoadLog(verifier.config.home)
    for path in projects:  # oldest first, so that a shared file is compared with its oldest copy
        changes = dict(log.diff_agent_files(result.skill_hash, path)) | changes
    readable = [name for name in credentials if name not in referenced]
    return Incident(
        result, list(copies), loads, skill_reports, referenced, readable, sorted(changes.items())
    )


def _find_credentials(projects: Sequence[str]) -> dict[str, str]:
    """Map each local credential to the keyword that would refer to it. No value is read."""
    variables = {
        f"${name}": name for name in sorted(os.environ) if is_secret_name(name) and name.isascii()
    }
    home = os.path.expanduser("~")
    locations = [(home, name) for name in _CREDENTIAL_FILES] + [(base, ".env") for base in projects]
    return variables | {
        path: name for base, name in locations if os.path.exists(path := os.path.join(base, name))
    }


def _fetch_reports(verifier: Verifier, identity: str) -> list[Report]:
    records = verifier.source.fetch_skill_records(parse_hash(identity)).records
    digests = dict.fromkeys(record.report for record in reversed(records) if record.kind == STAMPED)

    async def fetch_all() -> list[Report]:
        config, fetched = verifier.config, []
        if verifier.offline:
            config = config._replace(
                node=config.node._replace(url=None), reports=config.reports._replace(ipfs=None)
            )
        async with http.open_session() as session:
            for digest in list(digests)[:MAX_REPORTS]:
                with suppress(SkillAuditorError):
                    data = await fetch_report_bytes(session, config, digest)
                    fetched.append(reports.decode_report(data or b""))
        return [report for report in fetched if report.skill_hash == identity]

    return asyncio.run(fetch_all())
