"""The server-sent stream of the registry's new records."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.exceptions import HTTPException

from skillauditor_indexer.api import serializers
from skillauditor_indexer.api.errors import NotReadyError
from skillauditor_indexer.api.queries.repository import SkillRepository
from skillauditor_indexer.db.cursor import LogCursor
from skillauditor_indexer.server import database

MAX_LISTENERS = 1000
POLL_INTERVAL_SECONDS = 0.1
SEND_TIMEOUT_SECONDS = 30


class EventStream:
    """Serves all listeners from one poll, because Postgres replicas do not forward NOTIFY."""

    def __init__(self, repository: SkillRepository) -> None:
        self._repository = repository
        self._listener_count = 0
        self._query_semaphore = asyncio.Semaphore(2)  # Leaves pool connections for other requests.
        self._changed = asyncio.Event()
        self._poll_task: asyncio.Task[None] | None = None

    async def subscribe(self, start: int | None, last_event_id: str) -> EventSourceResponse:
        """Open a stream at `last_event_id`, else at `start`. Raise a 503 above MAX_LISTENERS."""
        if self._listener_count >= MAX_LISTENERS:
            raise HTTPException(503, "too many streams are open", {"Retry-After": "30"})
        async with self._query_semaphore:
            position = await self._repository.fetch_end_cursor()
        reorg_id, _, seq = last_event_id.partition("-")
        if all(part.isascii() and part.isdigit() and len(part) < 16 for part in (reorg_id, seq)):
            position = LogCursor(int(reorg_id), int(seq))
        elif start is not None:
            position = position._replace(seq=start)
        return EventSourceResponse(
            self._generate_events(position), send_timeout=SEND_TIMEOUT_SECONDS
        )

    async def _generate_events(self, position: LogCursor) -> AsyncIterator[ServerSentEvent]:
        if self._listener_count >= MAX_LISTENERS:  # Other streams opened since `subscribe`.
            return
        self._listener_count += 1
        try:
            if self._poll_task is None or self._poll_task.done():
                self._poll_task = asyncio.create_task(self._poll_for_changes())
            yield _make_event("start", position, {"seq": position.seq})
            while True:
                changed = self._changed
                # Shielded: canceling a query in flight would leak its connection.
                async with self._query_semaphore:
                    start, entries = await asyncio.shield(
                        self._repository.fetch_entries_after(position)
                    )
                if start.seq < position.seq:
                    yield _make_event("reorg", start, {"seq": start.seq})
                position = start
                for entry in entries:
                    position = start._replace(seq=entry.seq + 1)
                    yield _make_event("record", position, serializers.serialize_event(entry))
                if not entries:
                    await changed.wait()
        except database.DATABASE_ERRORS:
            return  # The client reconnects with Last-Event-ID.
        finally:
            self._listener_count -= 1

    async def _poll_for_changes(self) -> None:
        last_end = None
        while self._listener_count:
            with suppress(*database.DATABASE_ERRORS, NotReadyError):
                if (end := await self._repository.fetch_end_cursor()) != last_end:
                    last_end, previous_event, self._changed = end, self._changed, asyncio.Event()
                    previous_event.set()
            await asyncio.sleep(POLL_INTERVAL_SECONDS)


def _make_event(name: str, position: LogCursor, data: object) -> ServerSentEvent:
    text = msgspec.json.encode(data).decode()
    return ServerSentEvent(text, event=name, id=f"{position.cut}-{position.seq}")
