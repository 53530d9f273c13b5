"""The record source for `--live`, which queries every configured endpoint for each check."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp

from skillauditor.chain import contract
from skillauditor.chain.checkpoints import fetch_agreed_checkpoint, require_past_checkpoint
from skillauditor.chain.point_query import (
    MAX_RANGE_COUNT,
    RegistryReader,
    SkillQuery,
    build_baseline,
)
from skillauditor.chain.rpc import RpcClient, create_rpc_clients
from skillauditor.config import Config
from skillauditor.errors import (
    ConfigError,
    InvalidResponseError,
    NetworkError,
    SkillAuditorError,
)
from skillauditor.mirror.lookup import Mirror, SkillRecords
from skillauditor.mirror.query_cache import QueryCache
from skillauditor.mirror.sync import Refresh
from skillauditor.records import Checkpoint, Log, Record
from skillauditor.sources.selection import UNCONFIRMED, is_blocked, select_worst
from skillauditor.sources.stored import StoredRecords
from skillauditor.util import http
from skillauditor.util.packages import require_package
from skillauditor.util.text import parse_subname_label
lazy from skillauditor.chain.ens import resolve_skill_hash

LABEL_TIMEOUT_SECONDS = 2
HISTORY_TIMEOUT_SECONDS = 5
"""The timeout for reading the events about burned auditors."""
SYNC_TIMEOUT_SECONDS = 10
"""The timeout of the sync that replaces those events if they cannot be read."""

logger = logging.getLogger(__name__)


class _Chain:
    """One chain's endpoints, at the newest block that they agree on."""

    def __init__(self, endpoints: list[RpcClient], checkpoint: Checkpoint) -> None:
        self.endpoints = endpoints
        self.checkpoint = checkpoint

    @classmethod
    async def connect(cls, session: aiohttp.ClientSession, log: Log) -> _Chain:
        endpoints = create_rpc_clients(session, log, MAX_RANGE_COUNT)
        checkpoint = await fetch_agreed_checkpoint(endpoints, log)
        require_past_checkpoint(checkpoint, time.time())
        return cls(endpoints, checkpoint)

    async def call_contract(self, address: bytes, data: bytes) -> bytes:
        block = self.checkpoint.block
        results = await http.gather_or_cancel(
            contract.call_contract(endpoint, address, data, block) for endpoint in self.endpoints
        )
        self.require_equal(results)
        return results[0]

    def require_equal(self, results: list[Any]) -> None:
        if any(result != results[0] for result in results):
            raise InvalidResponseError(
                f"the RPC endpoints disagree about block {self.checkpoint.block}"
            )


class RpcSource:
    """Point queries. The mirror, if there is one, supplies the history of burned auditors."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._mirror = Mirror(config)
        self._cache = QueryCache(config)

    def fetch_skill_records(self, skill: bytes) -> SkillRecords:
        """Return the records for `skill`.

        Raises:
            NetworkError, InvalidResponseError: An endpoint failed, or the endpoints disagree.
        """
        return http.run_in_session(partial(self._fetch_skill_records, skill))

    def resolve_name(self, name: str) -> bytes | None:
        """Return the hash that ENS has for `name`. Raise `SkillAuditorError` on failure."""
        names, parent = self._config.names, self._config.parent
        if names is None:
            raise ConfigError("names cannot be looked up: the config has no [names] table")
        for package in ("ens", "eth_abi"):
            require_package(package, "resolving an ENS name live")
        label = parse_subname_label(parent, name)

        async def resolve_name(session: aiohttp.ClientSession) -> bytes | None:
            chain = await _Chain.connect(session, names)
            return await resolve_skill_hash(
                f"{label}.{parent}" if label else name, chain.call_contract
            )

        return http.run_in_session(resolve_name)

    def find_by_skill_name(self, skill_name: bytes) -> list[bytes]:
        """Return no hashes, because a contract cannot be searched."""
        return []

    async def _fetch_skill_records(
        self, skill: bytes, session: aiohttp.ClientSession
    ) -> SkillRecords:
        log = self._config.registry
        chain = await _Chain.connect(session, log)
        result = await self._query_skill(chain, skill)
        if result.checkpoint == UNCONFIRMED:
            # Unlike the filtered query, a sync can use the node's feed, and resumes next time.
            logger.debug("syncing the mirror, because %s", result.notes[0])
            refresh = Refresh(self._config, fresh_seconds=0, rebuild=False)
            refresh.deadline = time.monotonic() + SYNC_TIMEOUT_SECONDS
            with suppress(SkillAuditorError, TimeoutError):
                async with asyncio.timeout(SYNC_TIMEOUT_SECONDS):
                    await refresh.run(create_rpc_clients(session, log), chain.checkpoint, 0)
                result = await self._query_skill(chain, skill)
        return result._replace(label=await self._read_label(session, skill))

    async def _query_skill(self, chain: _Chain, skill: bytes) -> SkillRecords:
        log, policy, checkpoint = self._config.registry, self._config.policy, chain.checkpoint
        stored = StoredRecords(self._mirror, self._cache, policy, skill)
        records, baseline, errors = list[Record](), None, list[str]()
        if mirrored := stored.mirrored:
            # If a backend lags, the mirror already has every auditor up to that backend's block.
            start = min(mirrored.checkpoint, checkpoint, key=lambda candidate: candidate.block)
            records, baseline = mirrored.records, build_baseline(start, mirrored.records)

        async def run_query(endpoint: RpcClient) -> SkillQuery:
            reader = RegistryReader(log, checkpoint.block, baseline)
            await reader.read_state(endpoint)
            reader.set_checkpoint(checkpoint)
            query = SkillQuery(skill, records)
            await reader.read_entries(endpoint, skill, query.entries)
            first_entries.append(dict(query.entries))
            try:
                async with asyncio.timeout(HISTORY_TIMEOUT_SECONDS):
                    read_auditor_history = partial(reader.read_auditor_events, endpoint)
                    await reader.read_skill(endpoint, query, read_auditor_history)
            except (NetworkError, InvalidResponseError, TimeoutError) as error:
                errors.append(
                    str(error) or f"{endpoint.host} took over {HISTORY_TIMEOUT_SECONDS} s"
                )
            return query

        first_entries: list[dict[bytes, Record | None]] = []
        queries = await http.gather_or_cancel(map(run_query, chain.endpoints))
        chain.require_equal(first_entries)
        candidates = [SkillRecords(checkpoint, query.records or [], None) for query in queries]
        if stored.effective and stored.effective.checkpoint.block > checkpoint.block:
            candidates.append(stored.effective)
        result = select_worst(candidates, policy, time.time())
        if errors and not is_blocked(result, policy, time.time()):
            note = f"the events about burned auditors could not be read: {errors[0]}"
            return result._replace(checkpoint=UNCONFIRMED, notes=(note,))
        return result

    async def _read_label(self, session: aiohttp.ClientSession, skill: bytes) -> str | None:
        if names := self._config.names:
            # A check by hash does not need the label.
            with suppress(SkillAuditorError, TimeoutError, UnicodeDecodeError):
                async with asyncio.timeout(LABEL_TIMEOUT_SECONDS):
                    chain = await _Chain.connect(session, names)
                    data = contract.encode_call("labelOf(bytes32)", skill)
                    label = contract.decode_array(
                        await chain.call_contract(names.address, data), 1
                    ).decode()
                    return label if label and skill.hex().startswith(label) else None
        return None
