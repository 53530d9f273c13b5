"""Fetch reports by digest from the configured store or the node, and check each digest."""

import asyncio
import json
import logging
from collections.abc import Sequence
from contextlib import suppress

import aiohttp

from skillauditor.config import Config
from skillauditor.errors import NetworkError, ReportError
from skillauditor.reports.file_lists import FileListRow
from skillauditor.reports.models import MAX_REPORT_BYTES, decode_report, encode_cid, verify_digest
from skillauditor.reports.store import open_report_store
from skillauditor.skill.identity import find_main_file
from skillauditor.util import http

logger = logging.getLogger(__name__)

MAX_CONCURRENT_FETCHES = 8
# A source that lacks this many reports in a row has probably none of them.
MAX_CONSECUTIVE_MISSES = 64


async def fetch_report_bytes(
    session: aiohttp.ClientSession, config: Config, digest: bytes
) -> bytes | None:
    """Return the report's bytes, or None if no source has bytes that hash to `digest`.

    Raises:
        NetworkError: The node is unreachable, and no IPFS store is configured.
    """
    store = open_report_store(config)
    if not config.reports.ipfs:
        with suppress(ReportError, OSError):
            if data := store.get(digest):
                return data
    try:
        if config.node.url:
            url = f"{config.node.url}/v1/reports/{encode_cid(digest)}"
            status, body = await http.send_request(session, url, MAX_REPORT_BYTES)
            logger.debug("the node returned %d for report %s", status, encode_cid(digest))
            if status == 200:
                return verify_digest(body, digest)
    except ReportError, http.ResponseLimitError:
        pass
    except NetworkError:
        if not config.reports.ipfs:
            raise
    with suppress(ReportError):
        return await asyncio.to_thread(store.get, digest) if config.reports.ipfs else None
    return None


async def fetch_file_lists(
    config: Config, digests: Sequence[bytes], rows: list[FileListRow]
) -> None:
    """Append the file list of each report to `rows` on arrival, so that a timeout loses none."""
    pending_digests, miss_count = iter(digests), 0

    async def run_worker(session: aiohttp.ClientSession) -> None:
        nonlocal miss_count
        for digest in pending_digests:
            data = await fetch_report_bytes(session, config, digest)
            miss_count = 0 if data else miss_count + 1
            if miss_count >= MAX_CONSECUTIVE_MISSES:
                return
            with suppress(ReportError):
                rows.append(_build_row(digest, data or b""))

    async with http.open_session() as session:
        await http.gather_or_cancel(run_worker(session) for _ in range(MAX_CONCURRENT_FETCHES))


def _build_row(digest: bytes, data: bytes) -> FileListRow:
    report = decode_report(data)
    digests = report.digests
    parts: list[object] = [digests, {entry.path: entry.text for entry in report.frontmatter}]
    if report.source:  # only the whole report proves its source against the stamp
        parts.append(data.decode(errors="surrogateescape"))
    body = json.dumps(parts)
    main_digest = digests.get(find_main_file(digests) or "", "")
    return FileListRow(digest, report.skill_hash, report.skill_name, main_digest, body)
