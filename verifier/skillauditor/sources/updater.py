"""Gets a skill's records when the mirror is old, missing, or older than a cached result."""

import time
from itertools import islice

from skillauditor.config import Config
from skillauditor.decision import MAX_CLOCK_SKEW_SECONDS, is_refusal
from skillauditor.errors import ConfigError, MirrorError
from skillauditor.mirror.checksum_index import MirrorCorruptError
from skillauditor.mirror.circuit_breaker import CircuitBreaker
from skillauditor.mirror.lookup import Mirror, SkillRecords
from skillauditor.mirror.query_cache import CachedResult, QueryCache
from skillauditor.records import NO_SKILL
from skillauditor.sources.selection import (
    UNCONFIRMED,
    UNREAD_HEAD,
    EndpointResponse,
    is_blocked,
    select_records,
)
from skillauditor.sources.stored import StoredRecords
from skillauditor.util.fork_safety import ForkBarrier, ProcessLock, import_fork_hook_modules
from skillauditor.util.log import log_debug
from skillauditor.util.proxies import compute_route_key
from skillauditor.util.text import format_duration
lazy from skillauditor.mirror.sync import Refresh
lazy from skillauditor.sources.refresh_round import RefreshRound

ROUND_SECONDS = 20
"""How long a refresh round is reused. An endpoint may keep only 128 blocks of state."""
MAX_TAIL_REFUSALS = 100
"""How many of a tail's refusals are cached. Each costs a file."""


class Updater:
    """Runs refresh rounds. Safe to share between threads, and across a fork."""

    def __init__(self, config: Config, mirror: Mirror, fresh_seconds: int, offline: bool) -> None:
        self.cache = QueryCache(config)
        self._config, self._mirror = config, mirror
        self._fresh_seconds, self._offline = fresh_seconds, offline
        self._circuit_breaker = CircuitBreaker(config, "refresh")
        self._lock = ProcessLock()
        self._last_round: tuple[float, RefreshRound, str] | None = None
        """Its end time, the round, and why the mirror was not refreshed."""

    def fetch_skill_records(self, skill: bytes) -> SkillRecords:
        """Return the records for `skill`. Raise `MirrorError` if no source can be read."""
        stored = self._read_stored(skill)
        if self._offline or self._is_fresh(stored):
            return _get_records(stored)
        with self._lock.get_lock():
            stored = self._read_stored(skill)  # another thread may have refreshed the mirror
            if self._is_fresh(stored):
                return _get_records(stored)
            with ForkBarrier():
                refresh_round, failure = self._get_round(stored) or self._run_round(skill, stored)
        mirrored = stored.mirrored  # the round's responses extend these records
        stored = self._read_stored(skill)
        if not failure or stored.is_cached_refusal:
            return _get_records(stored, failure)
        responses = refresh_round.fetch_responses(skill, mirrored) if refresh_round else []
        urls = self._config.registry.rpc_urls
        if urls and not any(url.lower().startswith("http") for url in urls):
            responses = [EndpointResponse(UNREAD_HEAD)]  # misconfigured, which is not offline
        return self._select_records(skill, stored, responses, refresh_round, failure)

    def _read_stored(self, skill: bytes) -> StoredRecords:
        return StoredRecords(self._mirror, self.cache, self._config.policy, skill)

    def _is_fresh(self, stored: StoredRecords) -> bool:
        return any(
            -MAX_CLOCK_SKEW_SECONDS <= time.time() - result.checkpoint.time <= self._fresh_seconds
            for result in filter(None, (stored.mirrored, stored.effective))
        )

    def _get_round(self, stored: StoredRecords) -> tuple[RefreshRound, str] | None:
        if self._last_round is None:
            return None
        end_time, refresh_round, failure = self._last_round
        lifetime = max(min(ROUND_SECONDS, self._fresh_seconds), 1)
        base = stored.mirrored.checkpoint if stored.mirrored else None
        if 0 <= time.time() - end_time < lifetime and refresh_round.base == base:
            return refresh_round, failure
        return None

    def _run_round(
        self, skill: bytes, stored: StoredRecords
    ) -> tuple[RefreshRound | None, str | None]:
        """Return the round if an endpoint was reached, and why the mirror is still not fresh.

        If none was reached, the back-off stops all requests by processes with the same routes.
        Any other failure stops only the refresh, so that point queries still find revocations.
        """
        config, route_key = self._config, compute_route_key(self._config.registry.rpc_urls)
        recent_failure = self._circuit_breaker.get_recent_failure()
        if recent_failure and recent_failure.scope == route_key:
            log_debug(__name__, "no request during the back-off: %s", recent_failure.message)
            return None, recent_failure.message
        import_fork_hook_modules()
        failure = recent_failure.message if recent_failure and not recent_failure.scope else None
        is_corrupt = isinstance(stored.error, MirrorCorruptError)
        refresh = None if failure else Refresh(config, self._fresh_seconds, rebuild=is_corrupt)
        first_skill = NO_SKILL if stored.is_cached_refusal else skill
        try:
            refresh_round = RefreshRound(config, first_skill, stored.mirrored, refresh)
        except ConfigError as error:
            return None, str(error)
        refresh_round.run()
        if refresh_round.is_mirror_fresh:
            return None, None
        if refresh_round.synced:
            age = format_duration(time.time() - refresh_round.synced.time)
            failure = f"the newest block that the RPC endpoints have is {age} old"
        failure = failure or refresh_round.error_message
        if not refresh_round.is_connected:
            self._circuit_breaker.record_failure(failure, route_key)
            return None, failure
        # Each process must see an integrity error itself, because that withholds new approvals.
        if refresh and not (refresh.made_progress or refresh_round.has_integrity_error):
            self._circuit_breaker.record_failure(failure)
        self._last_round = time.time(), refresh_round, failure
        self._cache_round(refresh_round, first_skill)
        return refresh_round, failure

    def _cache_round(self, refresh_round: RefreshRound, first_skill: bytes) -> None:
        """Store that the log head has moved, and the refusals of other skills in the tails."""
        newest, mirrored = (
            refresh_round.newest_checkpoint,
            refresh_round.synced or refresh_round.base,
        )
        if newest and mirrored and newest.size > mirrored.size:
            self.cache.write_head(newest._replace(time=min(newest.time, int(time.time()))))
        refused_skills = (
            skill
            for view in refresh_round.views
            for skill, records in (view.tail or {}).items()
            if skill != first_skill and is_refusal(records[-1])
        )
        for skill in islice(refused_skills, MAX_TAIL_REFUSALS):
            stored = self._read_stored(skill)
            if stored.mirrored and not stored.is_cached_refusal:
                responses = refresh_round.get_tail_responses(skill, stored.mirrored)
                self._select_records(skill, stored, responses, refresh_round, "")

    def _select_records(
        self,
        skill: bytes,
        stored: StoredRecords,
        responses: list[EndpointResponse | None],
        refresh_round: RefreshRound | None,
        failure: str,
    ) -> SkillRecords:
        """Return the records that decide the check, and cache them if they are new."""
        policy, now = self._config.policy, time.time()
        result, origin, is_stale = select_records(
            stored.effective, responses, policy, now, self.cache.read_head()
        )
        is_consistent = refresh_round is not None and not refresh_round.has_integrity_error
        if result is None and is_consistent and refresh_round and refresh_round.newest_checkpoint:
            return SkillRecords(UNCONFIRMED, [], None, _build_notes(failure))
        if result is None or (is_stale and not stored.effective and not is_consistent):
            return _get_records(stored, failure)
        if refresh_round and origin != "stored" and skill != NO_SKILL:
            is_changed = not stored.effective or result.records != stored.effective.records
            is_refused = is_blocked(result, policy, now)
            is_future = result.checkpoint.time > now + MAX_CLOCK_SKEW_SECONDS
            if (is_changed or refresh_round.needs_query) and (is_refused or not is_future):
                cached = CachedResult(result, origin == "all endpoints")
                self.cache.write_result(skill, cached, keep_in_memory=is_refused)
        checkpoint = UNCONFIRMED if is_stale else result.checkpoint
        return result._replace(checkpoint=checkpoint, notes=_build_notes(failure))


def _get_records(stored: StoredRecords, failure: str | None = None) -> SkillRecords:
    """Return the stored records, with `failure` as a note.

    Raise `MirrorError` if neither the mirror nor the cache is readable.
    """
    if stored.effective:
        return stored.effective._replace(notes=_build_notes(failure))
    if stored.error and not failure:
        raise stored.error
    raise MirrorError(f"{stored.error} ({failure})") from stored.error


def _build_notes(failure: str | None) -> tuple[str, ...]:
    return (f"the mirror was not refreshed: {failure}",) if failure else ()
