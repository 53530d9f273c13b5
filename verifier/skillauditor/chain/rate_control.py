"""Adapts the size and concurrency of `eth_getLogs` requests to a provider's responses."""

import re

TARGET_EVENTS = 4_000
MAX_IN_FLIGHT = 32
# Bounds memory: requests in flight, times the events that each brings.
MAX_EVENTS_IN_FLIGHT = 3 * TARGET_EVENTS
# A limit that was only inferred may have been about a range of blocks with many events.
PROBE_INTERVAL_REQUESTS = 64

_RATE_LIMIT_PATTERN = re.compile(
    r"rate.?limit|request (rate|count|limit)|too many requests|per second|throughput|quota", re.I
)
_SUGGESTED_RANGE_PATTERN = re.compile(
    r"\[(0x[\da-f]{1,16}), ?(0x[\da-f]{1,16})\]|range (\d{1,19})-(\d{1,19})"
)
_STATED_LIMIT_PATTERN = re.compile(
    r"(?:max(?:imum)?(?: block)? range:?|range exceeds|limited to a) ([1-9][\d,]{0,12})"
    r"|\b([1-9][\d,]{0,12}) blocks?\b"
    r"|range \d+ exceeds limit of ([1-9][\d,]{0,12})",
    re.I,
)


def is_rate_limit_error(status: int, code: int | None, message: str) -> bool:
    """Return whether an error is a rate limit, not a size limit. Infura's -32005 can be either."""
    return status == 429 or code in (429, -32016) or _RATE_LIMIT_PATTERN.search(message) is not None


class RangeController:
    """The width of the next `eth_getLogs` range, and how many may be in flight."""

    def __init__(self) -> None:
        self.range_size = 1
        self.concurrency = 1
        self._max_range_size: int | None = None
        self._is_limit_stated = False
        self._success_count = 0
        self._max_concurrency = MAX_IN_FLIGHT

    def plan_ranges(self, block_count: int, event_count: int) -> None:
        """Set the initial range size for `event_count` events in `block_count` blocks."""
        self._set_range_size(block_count * TARGET_EVENTS // max(event_count, 1))
        self.concurrency = 1

    def record_success(self, block_count: int, event_count: int) -> None:
        """Adapt to a response with `event_count` events for `block_count` blocks."""
        self._success_count += 1
        if self._success_count % PROBE_INTERVAL_REQUESTS == 0:
            self._max_concurrency = min(self._max_concurrency + 1, MAX_IN_FLIGHT)
            if self._max_range_size and not self._is_limit_stated:
                self._max_range_size *= 2
        self._set_range_size(
            min(block_count * TARGET_EVENTS // max(event_count, 1), 2 * self.range_size)
        )
        memory_limit = max(MAX_EVENTS_IN_FLIGHT // max(event_count, 1), 1)
        self.concurrency = min(2 * self.concurrency + 1, memory_limit, self._max_concurrency)

    def record_range_error(self, block_count: int, message: str) -> None:
        """Reduce the range size below `block_count`, to any limit that `message` states."""
        stated_limit = _parse_stated_limit(message)
        self._is_limit_stated = stated_limit is not None and stated_limit <= block_count
        if stated_limit is not None and self._is_limit_stated:
            self._max_range_size = min(
                stated_limit, block_count - 1
            )  # some providers count `to - from`
        else:
            suggested = _parse_suggested_size(message)
            self._max_range_size = suggested if 0 < suggested < block_count else block_count // 2
        self._success_count = 0
        self._set_range_size(block_count)
        self.concurrency = 1

    def record_rate_limit(self) -> None:
        """Halve the concurrency."""
        self._success_count = 0
        self.concurrency = self._max_concurrency = max(self.concurrency // 2, 1)

    def _set_range_size(self, size: int) -> None:
        self.range_size = max(min(size, self._max_range_size or size), 1)


def _parse_stated_limit(message: str) -> int | None:
    match = _STATED_LIMIT_PATTERN.search(message)
    return int(match[match.lastindex or 0].replace(",", "")) if match else None


def _parse_suggested_size(message: str) -> int:
    match = _SUGGESTED_RANGE_PATTERN.search(message)
    if not match:
        return 0
    first, last = (
        int(number, 16 if number.startswith("0x") else 10) for number in match.groups() if number
    )
    return last - first + 1
