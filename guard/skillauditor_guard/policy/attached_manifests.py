"""Loads the manifests attached to reports. A cached report needs no slow import."""

import json
import os
from contextlib import suppress
from hashlib import sha256
lazy from functools import partial

from skillauditor import Config, Result, Verifier
from skillauditor.errors import NetworkError, ReportError
from skillauditor.records import STAMPED
from skillauditor.reports.cid import MAX_REPORT_BYTES, encode_cid
from skillauditor.util.atomic_write import write_file
lazy from skillauditor.mirror.circuit_breaker import CircuitBreaker
lazy from skillauditor.permissions.manifests import MANIFEST_FILE_NAMES
lazy from skillauditor.reports.fetch import fetch_report_bytes
lazy from skillauditor.util import http

BEST_EFFORT_TIMEOUT_SECONDS = 1
RETRY_DELAY_SECONDS = 600
CACHE_DIRECTORY = "kept-reports"


class ReportUnavailableError(Exception):
    """A stamp's report cannot be fetched or parsed."""


def get_attached_manifests(
    verifier: Verifier, result: Result, *, best_effort: bool
) -> list[tuple[bytes, str]]:
    """Return the text and format of each manifest in the reports of standing, trusted stamps.

    Args:
        best_effort: Use a short timeout, and skip an unavailable report. It is for callers that
            grant no permission from the result.

    Raises:
        ReportUnavailableError: A report is unavailable, and `best_effort` is false.
    """
    policy = verifier.config.policy
    identity = result.skill_hash
    digests = {
        stamp.report
        for stamp in (result.decision.standing_entries if result.decision else ())
        if stamp.kind == STAMPED
        and any(stamp.report)  # the contract admits a stamp that names no report
        and (policy.trusted_auditors is None or stamp.auditor in policy.trusted_auditors)
    }
    manifests = []
    for digest in sorted(digests):
        try:
            if manifest := _load_manifest(verifier, digest, identity, best_effort):
                manifests.append(manifest)
        except ReportUnavailableError:
            if not best_effort:
                raise
    return manifests


def _load_manifest(
    verifier: Verifier, digest: bytes, identity: str, best_effort: bool
) -> tuple[bytes, str] | None:
    data = _load_report(verifier, digest, best_effort)
    if data is None:
        hint = "go online once" if verifier.offline else "set node.url or [reports], and try again"
        raise ReportUnavailableError(
            f"the report {encode_cid(digest)} cannot be had, and may limit this skill; {hint}"
        )
    # In UTF-8, only an escape can spell the key in another way.
    if best_effort and data[:2] == b'{"' and b'"permissions"' not in data and b"\\u00" not in data:
        return None
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        report = json.loads(data)
        if report["skillHash"] == identity:
            if (manifest := report.get("permissions")) is None:
                return None

            if manifest["format"] in MANIFEST_FILE_NAMES:
                return manifest["text"].encode(), manifest["format"]
    raise ReportUnavailableError(
        f"{encode_cid(digest)} is not a readable report of this skill; ask for a new audit"
    )


def _load_report(verifier: Verifier, digest: bytes, best_effort: bool) -> bytes | None:
    config, cid = verifier.config, encode_cid(digest)
    state_directory = config.state_directory
    cache_path = f"{state_directory}/{CACHE_DIRECTORY}/{cid}"
    if data := _read_report_file(cache_path, digest):
        return data
    data = _read_report_file(
        f"{config.reports.folder or f'{state_directory}/reports'}/{cid}", digest
    )
    if data and best_effort:
        return data
    if data is None and not verifier.offline:
        data = _fetch_from_node(config, digest) if best_effort else _fetch_report(config, digest)
    if data:
        with suppress(OSError):  # a read-only home only costs another fetch
            write_file(cache_path, data)
    return data


def _read_report_file(path: str, digest: bytes) -> bytes | None:
    if not os.access(path, os.R_OK):  # the usual case, and it raises nothing
        return None
    try:
        size = os.stat(path).st_size  # `read` reserves the whole requested size
        with open(path, "rb", buffering=0) as file:
            data = file.read(min(size, MAX_REPORT_BYTES))
    except OSError:
        return None
    return data if sha256(data).digest() == digest else None


def _fetch_report(config: Config, digest: bytes) -> bytes | None:
    if config.node.url or config.reports.ipfs:
        with suppress(NetworkError, ReportError):
            return http.run_in_session(partial(fetch_report_bytes, config=config, digest=digest))
    return None


def _fetch_from_node(config: Config, digest: bytes) -> bytes | None:
    """Make one short attempt, unless the node recently failed or lacked this report."""
    if not config.node.url:
        return None
    node_breaker, report_breaker = (
        CircuitBreaker(config, f"{CACHE_DIRECTORY}/{cid}", RETRY_DELAY_SECONDS)
        for cid in ("node", encode_cid(digest))
    )
    if node_breaker.get_recent_failure() or report_breaker.get_recent_failure():
        return None
    config = config._replace(reports=config.reports._replace(ipfs=None))
    fetch = partial(fetch_report_bytes, config=config, digest=digest)
    try:
        data = http.run_in_session(fetch, BEST_EFFORT_TIMEOUT_SECONDS)
    except NetworkError as error:
        node_breaker.record_failure(str(error))
        return None
    if data is None:
        report_breaker.record_failure("the node does not have this report")
    return data
