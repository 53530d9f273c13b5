"""Selects which records decide a check when the mirror is out of date (docs/mirror.md).

Like `decide`, it does no I/O and is given the time.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from skillauditor.decision import BLOCKING_STATUSES, Status, decide
from skillauditor.mirror.lookup import SkillRecords
from skillauditor.policy import Policy
from skillauditor.records import Checkpoint, Record

UNCONFIRMED = Checkpoint(0, 0, 0, bytes(32))
"""The checkpoint of records that may be incomplete. It is too old to support any approval."""

UNREAD_HEAD = Checkpoint(0, 0, 2**48, bytes(32))
"""The checkpoint of an endpoint that is reachable but reports none. Its log may have any size."""

_WORST_FIRST: tuple[Status, ...] = ("revoked", "unsafe", "review", "unknown", "verified")


class EndpointResponse(NamedTuple):
    """One endpoint's view of one skill."""

    checkpoint: Checkpoint
    records: list[Record] | None = None
    """None if the endpoint reported its log head, but the point query failed."""
    is_complete: bool = False
    """Whether `records` are known to include those of every burned auditor."""


class Selection(NamedTuple):
    """The result of `select_records`."""

    result: SkillRecords | None
    origin: Literal["stored", "all endpoints", "some endpoints"]
    is_stale: bool = False
    """Whether the log has records that were not read, so that `result` cannot approve."""


def get_status(result: SkillRecords, policy: Policy, now: float) -> Status:
    """Return the status that `result` give, whatever the age of their checkpoint."""
    return decide(result.records, policy, int(now), int(now)).status


def is_blocked(result: SkillRecords, policy: Policy, now: float) -> bool:
    """Return whether `result` gives one of the `BLOCKING_STATUSES`."""
    return get_status(result, policy, now) in BLOCKING_STATUSES


def select_worst(candidates: Sequence[SkillRecords], policy: Policy, now: float) -> SkillRecords:
    """Return the candidate with the worst status. Of equals, return the oldest, then the first."""
    return min(
        candidates,
        key=lambda result: (
            _WORST_FIRST.index(get_status(result, policy, now)),
            result.checkpoint.time,
        ),
    )


def select_records(
    stored: SkillRecords | None,
    responses: Sequence[EndpointResponse | None],
    policy: Policy,
    now: float,
    last_seen: Checkpoint | None = None,
) -> Selection:
    """Select between the stored records and the endpoints' responses.

    Any endpoint can make the status worse than the stored one. Only complete responses from all
    of them, none older than `stored`, can make it better.

    Args:
        stored: The records in the mirror or in the cache of point queries, if there are any.
        responses: One item for each endpoint: None if it did not respond.
        last_seen: A checkpoint that an endpoint reported earlier. Unless the stored records or a
            complete response are as new, it counts as a response whose point query failed.
    """
    complete = [stored, *(response for response in responses if response and response.is_complete)]
    if last_seen and all(
        checkpoint.size < last_seen.size and checkpoint.time <= last_seen.time
        for checkpoint in (source.checkpoint for source in complete if source)
    ):
        responses = [*responses, EndpointResponse(last_seen)]
    received = [response for response in responses if response]
    stored_block = stored.checkpoint.block if stored else 0
    is_unanimous = bool(received) and all(
        response and response.is_complete and response.checkpoint.block >= stored_block
        for response in responses
    )
    label = stored.label if stored else None
    candidates = [stored] if stored and not is_unanimous else []
    candidates += [
        SkillRecords(response.checkpoint, response.records, label)
        for response in received
        if response.records is not None
    ]
    if not candidates:
        return Selection(None, "stored")
    worst = select_worst(candidates, policy, now)
    if is_unanimous:
        return Selection(worst, "all endpoints")
    read_size = max(
        [stored.checkpoint.size if stored else -1]
        + [response.checkpoint.size for response in received if response.is_complete]
    )
    has_unread_records = any(
        not response.is_complete
        and (response.checkpoint.size > read_size or _is_fork(response.checkpoint, stored))
        for response in received
    )
    is_stale = (has_unread_records or not stored) and not is_blocked(worst, policy, now)
    return Selection(worst, "stored" if worst is stored else "some endpoints", is_stale)


def _is_fork(checkpoint: Checkpoint, stored: SkillRecords | None) -> bool:
    """Return whether a newer `checkpoint` has another head than `stored`, but no more records."""
    return (
        stored is not None
        and checkpoint.block >= stored.checkpoint.block
        and checkpoint.size <= stored.checkpoint.size
        and checkpoint.head != stored.checkpoint.head
    )
