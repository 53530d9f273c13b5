"""Find the audited skills that an unstamped copy may be an install or an edited version of."""

import os
import re
import time
from collections.abc import Sequence
lazy import asyncio

from skillauditor.config import Config
from skillauditor.decision import decide
from skillauditor.installs.matching import Candidates
from skillauditor.mirror.circuit_breaker import CircuitBreaker
from skillauditor.mirror.file_list_cache import FileListCache
from skillauditor.records import STAMPED, encode_onchain_name
from skillauditor.reports.file_lists import FileListRow
from skillauditor.skill.declared_name import parse_declared_name
from skillauditor.skill.identity import Skill
from skillauditor.sources.protocol import RecordSource
from skillauditor.util.log import log_debug
from skillauditor.util.text import parse_hash, to_hex
lazy from skillauditor.reports.fetch import fetch_file_lists

MAX_FETCHED_REPORTS = 16


class CandidateFinder:
    """Looks up file lists in the cache, and fetches missing reports unless it is `offline`."""

    def __init__(self, config: Config, source: RecordSource, offline: bool) -> None:
        self._config = config
        self._source = source
        self._cache = FileListCache(config)
        self._circuit_breaker = None if offline else CircuitBreaker(config, "reports")

    def find_candidates(
        self, skill: Skill, path: str | None, pinned_identity: str | None
    ) -> Candidates:
        """Find `pinned_identity`, or else the skills with the name or the SKILL.md of `skill`."""
        if pinned_identity:
            rows, skill_hashes = [], [parse_hash(pinned_identity)]
        else:
            names = _list_names(skill, path)
            rows = self._cache.find_similar(names, skill.digests[skill.main])
            skill_hashes = [
                skill_hash
                for name in names
                for skill_hash in self._source.find_by_skill_name(encode_onchain_name(name))
            ]
        listed_identities = {row.skill for row in rows}
        skill_hashes = [value for value in skill_hashes if to_hex(value) not in listed_identities]
        identities_by_report: dict[bytes, str] = {}
        for skill_hash in skill_hashes[:MAX_FETCHED_REPORTS]:
            cached_rows = self._cache.find_by_skill_hash(to_hex(skill_hash))
            rows += cached_rows
            if not cached_rows:
                for record in self._source.fetch_skill_records(skill_hash).records:
                    if record.kind == STAMPED:
                        identities_by_report[record.report] = to_hex(skill_hash)
        rows += self._fetch_rows(list(identities_by_report)[-MAX_FETCHED_REPORTS:])
        file_lists = {
            row.skill: file_list for row in reversed(rows) if (file_list := row.parse_file_list())
        }
        if b"github-" in skill.files.get("SKILL.md", b""):  # only `gh skill` keys need a source
            for row in rows:
                file_list = file_lists.get(row.skill)
                if file_list and (source := self._get_trusted_source(row)):
                    file_lists[row.skill] = file_list._replace(sources=(*file_list.sources, source))
        identities = dict.fromkeys(identities_by_report.values())
        return Candidates(
            list(reversed(file_lists.values())),
            [identity for identity in identities if identity not in file_lists],
        )

    def _get_trusted_source(self, row: FileListRow) -> dict[str, str] | None:
        """Return the source in `row`, if a trusted, unburned auditor stamped its report."""
        if not ((source := row.get_source()) and re.fullmatch("0x[0-9a-f]{64}", row.skill)):
            return None
        checkpoint, records, *_ = self._source.fetch_skill_records(parse_hash(row.skill))
        for stamp in records:
            if stamp.kind == STAMPED and stamp.report == row.report_digest:
                own_records = [record for record in records if record.auditor == stamp.auditor]
                decision = decide(own_records, self._config.policy, checkpoint.time, time.time())
                if decision.standing_entries and decision.status != "unknown":
                    return source
        return None

    def _fetch_rows(self, report_digests: Sequence[bytes]) -> list[FileListRow]:
        rows: list[FileListRow] = []

        def fetch_reports(deadline: float) -> None:
            coroutine = fetch_file_lists(self._config, report_digests, rows)
            asyncio.run(asyncio.wait_for(coroutine, deadline - time.monotonic()))

        if report_digests and self._circuit_breaker:
            log_debug(__name__, "fetching %d reports for their file lists", len(report_digests))
            self._circuit_breaker.run_operation(fetch_reports)
            self._cache.save_rows(rows[:])
        return rows[:]  # after a timeout, the fetching thread can still append


def _list_names(skill: Skill, path: str | None) -> list[str]:
    """Return the skill's declared name, else the name of its directory, else nothing."""
    delimiter = b"---\n" if skill.main == "manifest.yaml" else b""
    if name := parse_declared_name(delimiter + skill.files[skill.main]):
        return [name]
    return [os.path.basename(os.path.abspath(path))] if path else []
