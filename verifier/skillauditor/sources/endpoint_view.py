"""Reads the registry through one endpoint while the mirror is out of date."""

import asyncio
import time
from contextlib import aclosing, suppress
from functools import partial

from skillauditor.chain.checkpoints import (
    BlockHeader,
    advances_log,
    fetch_checkpoint,
    fetch_header,
    fetch_latest_header,
)
from skillauditor.chain.contract import retry_lagging_backend, retry_request
from skillauditor.chain.log_fetcher import fetch_records
from skillauditor.chain.point_query import MAX_RANGE_COUNT, Baseline, RegistryReader, SkillQuery
from skillauditor.chain.rpc import RpcClient
from skillauditor.errors import InvalidResponseError, NetworkError
from skillauditor.records import NO_SKILL, Checkpoint, Log, Record
from skillauditor.sources.selection import EndpointResponse
from skillauditor.util import http

MAX_TAIL_RECORDS = 4_000
"""The most records that are read into memory, in place of a mirror that cannot be written."""
TAIL_TIMEOUT_SECONDS = 1.0
"""How long the point query waits for the tail, which discloses no skill hash."""
QUERY_ROUND_TRIPS = 3
"""The point query starts at least this many round trips before the deadline."""
QUERY_TIMEOUT_SECONDS = 4.5
"""The timeout of the point query for each skill after the first."""


class EndpointView:
    """One endpoint's responses. Attributes are set as they arrive, so a timeout loses nothing."""

    def __init__(self, log: Log, url: str, baseline: Baseline | None) -> None:
        self.url = url
        self.is_connected = False
        """Whether the endpoint accepted a connection, including any TLS handshake."""
        self.latency: float | None = None
        """The duration of the first request, once it has succeeded."""
        self.checkpoint: Checkpoint | None = None
        self.tail: dict[bytes, list[Record]] | None = None
        """The records since the baseline, by skill, once they have hashed to the log head."""
        self.error: str | None = None
        self._log, self._baseline = log, baseline
        self._header: BlockHeader | None = None
        self._reader: RegistryReader | None = None
        self._reader_task: asyncio.Task[RegistryReader] | None = None
        self._has_timed_out = False

    @property
    def needs_query(self) -> bool:
        """Whether each skill needs a point query of its own."""
        return self.tail is None and self._reader is not None

    def record_connection(self) -> None:
        """Record that the endpoint accepted a connection."""
        self.is_connected = True

    async def read_head(self, endpoint: RpcClient, minimum: Checkpoint | None) -> Checkpoint:
        """Return the checkpoint at the latest block. Call `close` afterwards.

        The local clock is not consulted, so that a wrong clock cannot hide a refusal.

        Raises:
            NetworkError, InvalidResponseError: The endpoint failed, or rolled back `minimum`.
        """
        start_time = time.monotonic()
        self._header = header = await retry_request(fetch_latest_header)(endpoint, self._log)
        self.latency = time.monotonic() - start_time
        # The state is read in the same round trip as the head, in case the head has moved.
        self._reader_task = asyncio.create_task(self._open_reader(endpoint, header.number))
        fetch_with_retries = retry_lagging_backend(retry_request(fetch_checkpoint))
        checkpoint = await fetch_with_retries(endpoint, self._log, header)
        self.checkpoint = checkpoint if advances_log(minimum, checkpoint) else minimum
        if self._baseline and self._baseline.checkpoint.head == checkpoint.head:
            self.tail = {}
        return checkpoint

    async def close(self) -> None:
        """Cancel the request that `read_head` left running."""
        if self._reader_task:
            await http.cancel_tasks([self._reader_task])

    def get_response(self, query: SkillQuery) -> EndpointResponse | None:
        """Return the response for the skill of `query`, from the tail or else from its result."""
        if self.checkpoint is None:
            return None
        if self.tail is None:
            return EndpointResponse(self.checkpoint, query.records, query.is_complete)
        skills = dict.fromkeys([NO_SKILL, query.skill])
        new_records = [record for skill in skills for record in self.tail.get(skill, [])]
        return EndpointResponse(self.checkpoint, [*query.stored, *new_records], is_complete=True)

    async def query_first_skill(
        self, endpoint: RpcClient, query: SkillQuery, deadline: float
    ) -> None:
        """Read the tail, and run `query` unless the tail arrives in time.

        Raises:
            NetworkError, InvalidResponseError: The endpoint failed.
        """
        if self.tail is not None or not (self.checkpoint and self._reader_task):
            return
        self._reader = reader = await self._reader_task
        reader.set_checkpoint(self.checkpoint)
        history_task = asyncio.create_task(self._read_history(endpoint, reader))
        try:
            if self._baseline:
                slack = deadline - time.monotonic() - QUERY_ROUND_TRIPS * (self.latency or 0)
                await asyncio.wait([history_task], timeout=max(min(slack, TAIL_TIMEOUT_SECONDS), 0))
            if self.needs_query:
                # The tail is still useful: it serves other skills without a request.
                timeout = self.latency if reader.has_all_auditors else None
                wait_for_history = partial(asyncio.wait, [history_task], timeout=timeout)
                await reader.read_skill(endpoint, query, wait_for_history)
        except NetworkError, InvalidResponseError:
            await history_task
            raise
        finally:
            await http.cancel_tasks([history_task])

    async def query_next_skill(self, query: SkillQuery) -> None:
        """Run `query` as of the same block, unless an earlier query timed out."""
        if not (self._reader and self._header and self.needs_query) or self._has_timed_out:
            return
        header = None
        try:
            async with asyncio.timeout(QUERY_TIMEOUT_SECONDS), http.open_session() as session:
                endpoint = RpcClient(session, self.url, MAX_RANGE_COUNT)
                header, _ = await http.gather_pair(
                    retry_request(fetch_header)(endpoint, self._header.number),
                    self._reader.read_skill(endpoint, query),
                )
        except TimeoutError:
            self._has_timed_out = True
        except (NetworkError, InvalidResponseError) as error:
            self.error = str(error)
        # After a reorg, the block number names a state whose auditors this view has not read.
        query.is_complete &= header == self._header

    async def _open_reader(self, endpoint: RpcClient, block: int) -> RegistryReader:
        reader = RegistryReader(self._log, block, self._baseline)
        await retry_lagging_backend(reader.read_state)(endpoint)
        return reader

    async def _read_history(self, endpoint: RpcClient, reader: RegistryReader) -> None:
        """Read all records since the baseline if they are few, else those about auditors."""
        try:
            # The filtered query may succeed even if the unfiltered one fails.
            with suppress(NetworkError, InvalidResponseError):
                await self._read_tail(endpoint, reader.checkpoint)
            if self.tail is None:
                await reader.read_auditor_events(endpoint)
        except (NetworkError, InvalidResponseError) as error:
            self.error = str(error)

    async def _read_tail(self, endpoint: RpcClient, target: Checkpoint) -> None:
        if self._baseline is None:
            return
        log, start = self._log, self._baseline.checkpoint
        if not 0 < target.size - start.size <= MAX_TAIL_RECORDS:
            return
        batches = fetch_records([endpoint], log, target, start.block + 1, start.size)
        async with aclosing(batches):
            data = b"".join([batch.records async for batch in batches])
        if log.compute_head(start.head, [data]) == target.head:
            tail: dict[bytes, list[Record]] = {}
            for record in map(Record.unpack, log.split_records(data)):
                tail.setdefault(record.skill, []).append(record)
            self.tail = tail
