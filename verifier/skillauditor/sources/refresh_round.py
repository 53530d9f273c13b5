"""Refreshes the mirror, and queries the endpoints directly if that does not finish in time.

Importing this module imports the whole network stack, so no deadline includes that time.
"""

import asyncio
import logging
import time
from contextlib import AsyncExitStack, suppress
from math import inf

from skillauditor.chain.checkpoints import fetch_agreed_checkpoint
from skillauditor.chain.point_query import MAX_RANGE_COUNT, SkillQuery, build_baseline
from skillauditor.chain.rpc import RpcClient, get_http_urls
from skillauditor.config import Config
from skillauditor.errors import ForkError, InvalidResponseError, NetworkError, SkillAuditorError
from skillauditor.mirror.circuit_breaker import TIMEOUT_SECONDS
from skillauditor.mirror.lookup import FRESH_SECONDS, SkillRecords
from skillauditor.mirror.sync import TIMEOUT_MESSAGE, Refresh, read_last_checkpoint
from skillauditor.records import Checkpoint
from skillauditor.sources.endpoint_view import QUERY_ROUND_TRIPS, EndpointView
from skillauditor.sources.selection import UNREAD_HEAD, EndpointResponse, get_status, is_blocked
from skillauditor.util import http
from skillauditor.util.threads import run_coroutine

CONNECTED_TIMEOUT_SECONDS = 5.0
"""The timeout of a check once an endpoint has accepted a connection."""
CLEANUP_SECONDS = 0.1
POLL_SECONDS = 0.005
SLOW_LATENCY_SECONDS = 0.4
"""Above this, a sync cannot finish in `TIMEOUT_SECONDS`, so it continues beside the point query."""
GRACE_SECONDS = 0.25
"""During a back-off, how long to wait for silent endpoints after another has settled the check."""

logger = logging.getLogger(__name__)


class RefreshRound:
    """One attempt to refresh the mirror, and the endpoints' responses during that attempt.

    After `run`, it serves queries for other skills as of the same blocks, from any thread.
    """

    def __init__(
        self, config: Config, skill: bytes, mirrored: SkillRecords | None, refresh: Refresh | None
    ) -> None:
        """Start the timeouts of a round for `skill`, whose records in the mirror are `mirrored`.

        Raises:
            ConfigError: No HTTP endpoint is configured.
        """
        self.refresh = refresh
        self.synced: Checkpoint | None = None
        """The mirror's new checkpoint, if the refresh succeeded."""
        self.base = mirrored.checkpoint if mirrored else None
        """The mirror's checkpoint that the responses extend."""
        self._config, self._skill, self._mirrored = config, skill, mirrored
        self._minimum = self.base or read_last_checkpoint(config)
        stored = mirrored.records if mirrored else []
        baseline = self.base and build_baseline(self.base, stored)
        urls = dict.fromkeys(get_http_urls(config.registry))
        self.views = [EndpointView(config.registry, url, baseline) for url in urls]
        self._first_queries = {view: SkillQuery(skill, stored) for view in self.views}
        self._refresh_error: SkillAuditorError | None = None
        self._refresh_task: asyncio.Task[None] | None = None
        self._short_deadline = time.monotonic() + TIMEOUT_SECONDS - CLEANUP_SECONDS
        self._deadline = time.monotonic() + CONNECTED_TIMEOUT_SECONDS - 2 * CLEANUP_SECONDS
        self._settled_time = inf

    @property
    def is_connected(self) -> bool:
        """Whether any endpoint accepted a connection, so that this machine is not offline."""
        return any(view.is_connected for view in self.views)

    @property
    def is_mirror_fresh(self) -> bool:
        """Whether the refresh succeeded, and reached a recent block."""
        return self.synced is not None and time.time() - self.synced.time <= FRESH_SECONDS

    @property
    def newest_checkpoint(self) -> Checkpoint | None:
        """The checkpoint with the most records that an endpoint reported."""
        checkpoints = [view.checkpoint for view in self.views if view.checkpoint]
        return max(checkpoints, key=lambda checkpoint: checkpoint.size, default=None)

    @property
    def has_integrity_error(self) -> bool:
        """Whether the refresh found that the endpoints contradict the log or each other."""
        return isinstance(self._refresh_error, InvalidResponseError | ForkError)

    @property
    def needs_query(self) -> bool:
        """Whether responses come from point queries, and not from records that are in memory."""
        return any(view.needs_query for view in self.views)

    @property
    def error_message(self) -> str:
        """Why the mirror was not refreshed."""
        errors = [self._refresh_error, *(view.error for view in self.views)]
        return str(next(filter(None, errors), TIMEOUT_MESSAGE))

    def run(self) -> None:
        """Refresh the mirror and, if that fails, query the endpoints for the first skill."""
        with suppress(NetworkError):
            run_coroutine(self._run_tasks(), CONNECTED_TIMEOUT_SECONDS)
        logger.debug("round ended: connected %s, synced to %s", self.is_connected, self.synced)

    def fetch_responses(
        self, skill: bytes, mirrored: SkillRecords | None
    ) -> list[EndpointResponse | None]:
        """Return each endpoint's response for `skill`, making point queries if they are needed."""
        queries = self._first_queries
        if skill != self._skill:
            stored = mirrored.records if mirrored else []
            queries = {view: SkillQuery(skill, stored) for view in self.views}
            if self.needs_query:
                calls = (view.query_next_skill(query) for view, query in queries.items())
                with suppress(NetworkError):
                    run_coroutine(http.gather_or_cancel(calls), CONNECTED_TIMEOUT_SECONDS)
        responses = [view.get_response(query) for view, query in queries.items()]
        if not any(responses):
            responses.append(EndpointResponse(UNREAD_HEAD))
        if self.has_integrity_error:  # so that the endpoints are not unanimous
            responses.append(None)
        return responses

    def get_tail_responses(
        self, skill: bytes, mirrored: SkillRecords
    ) -> list[EndpointResponse | None]:
        """Return the responses for `skill` that need no request. They are never unanimous."""
        if mirrored.checkpoint != self.base:
            return []
        return [
            None,
            *(view.get_response(SkillQuery(skill, mirrored.records)) for view in self.views),
        ]

    async def _run_tasks(self) -> None:
        """Read each endpoint's head once, and give it to both the refresh and the point query."""
        heads: dict[RpcClient, asyncio.Task[Checkpoint]] = {}
        query_tasks: dict[EndpointView, asyncio.Task[None]] = {}
        async with AsyncExitStack() as stack:
            for view in self.views:
                session = await stack.enter_async_context(http.open_session(view.record_connection))
                stack.push_async_callback(view.close)
                endpoint = RpcClient(session, view.url, MAX_RANGE_COUNT)
                head = asyncio.create_task(view.read_head(endpoint, self._minimum))
                heads[RpcClient(session, view.url)] = head  # a sync has no limit on ranges
                query_tasks[view] = asyncio.create_task(self._query_view(view, endpoint, head))
            tasks = list(query_tasks.values())
            if self.refresh:
                self._refresh_task = asyncio.create_task(self._refresh_mirror(self.refresh, heads))
                tasks.append(self._refresh_task)
            stack.push_async_callback(http.cancel_tasks, tasks)
            while not self.is_mirror_fresh and time.monotonic() < self._deadline:
                if not (self._awaits_queries(query_tasks) or self._awaits_refresh()):
                    break
                await asyncio.sleep(POLL_SECONDS)
        for task in tasks:
            if not task.cancelled():
                task.result()  # raises any unexpected error

    async def _refresh_mirror(
        self, refresh: Refresh, heads: dict[RpcClient, asyncio.Task[Checkpoint]]
    ) -> None:
        try:
            # A failed endpoint must not cancel the others, as `gather_or_cancel` would.
            latest = await asyncio.gather(*heads.values())
            target = await fetch_agreed_checkpoint(list(heads), self._config.registry, latest)
            refresh.deadline = self._deadline if self._is_slow() else self._short_deadline
            self.synced = await refresh.run(list(heads), target, self._short_deadline)
        except SkillAuditorError as error:
            self._refresh_error = error

    async def _query_view(
        self, view: EndpointView, endpoint: RpcClient, head: asyncio.Task[Checkpoint]
    ) -> None:
        try:
            checkpoint = await head
            round_trips = QUERY_ROUND_TRIPS * (view.latency or 0)
            latest_start = min(self._short_deadline, self._deadline - round_trips)
            while self._is_refreshing(latest_start):
                await asyncio.sleep(POLL_SECONDS)
            if not (self.is_mirror_fresh or (self.synced and self.synced.head == checkpoint.head)):
                await view.query_first_skill(endpoint, self._first_queries[view], self._deadline)
        except (NetworkError, InvalidResponseError) as error:
            view.error = str(error)

    def _is_refreshing(self, deadline: float) -> bool:
        """Return whether the refresh is running before `deadline`, or has only the names left."""
        if not (self.refresh and self._refresh_task) or self._refresh_task.done():
            return False
        return self.refresh.is_registry_synced or time.monotonic() < deadline

    def _is_slow(self) -> bool:
        return any((view.latency or 0) > SLOW_LATENCY_SECONDS for view in self.views)

    def _awaits_queries(self, tasks: dict[EndpointView, asyncio.Task[None]]) -> bool:
        """Return whether an endpoint has not finished, and has not reached its timeout."""
        now = time.monotonic()
        if self._settled_time == inf and any(map(self._settles_check, self.views)):
            self._settled_time = now
        silent_deadline = self._settled_time + GRACE_SECONDS
        if self.refresh:
            silent_deadline = max(self._settled_time, self._short_deadline)
        return any(
            view.latency is not None
            or now < min(silent_deadline, inf if view.is_connected else self._short_deadline)
            for view, task in tasks.items()
            if not task.done()
        )

    def _awaits_refresh(self) -> bool:
        """Return whether to wait for the refresh, once the queries have ended."""
        if not self.refresh:
            return False
        has_all_heads = all(view.checkpoint for view in self.views)
        is_decided = self._settled_time < inf or all(
            (response := view.get_response(query)) and response.is_complete
            for view, query in self._first_queries.items()
        )
        if has_all_heads and (self._is_slow() or not is_decided):
            self.refresh.deadline = self._deadline
        return self._is_refreshing(max(self.refresh.deadline, self._short_deadline))

    def _settles_check(self, view: EndpointView) -> bool:
        """Return whether `view` refuses the skill, or confirms the mirror as of a recent block."""
        response = view.get_response(self._first_queries[view])
        if response is None or response.records is None:
            return False
        policy, now = self._config.policy, time.time()
        result = SkillRecords(response.checkpoint, response.records, None)
        return is_blocked(result, policy, now) or (
            response.is_complete
            and now - response.checkpoint.time <= FRESH_SECONDS
            and self._mirrored is not None
            and get_status(result, policy, now) == get_status(self._mirrored, policy, now)
        )
