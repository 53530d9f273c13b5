"""Reads one skill's records from the registry contract, for a check that the mirror cannot make.

`auditors()` omits burned auditors, but their refusals still count. Burned auditors are found in
the stored records and in the later `AuditorChanged` events. Until those events have been read, a
result is incomplete: it can refuse a skill, but cannot approve one.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import NamedTuple

from skillauditor.chain import contract
from skillauditor.chain.checkpoints import fetch_header
from skillauditor.chain.events import AUDITOR_CHANGED, Event
from skillauditor.chain.log_fetcher import Topics, get_events, read_ranges
from skillauditor.chain.rpc import RpcClient
from skillauditor.decision import is_refusal
from skillauditor.errors import InvalidResponseError, NetworkError
from skillauditor.records import BURNED, NO_SKILL, STAMPED, Checkpoint, Log, Record
from skillauditor.util.http import gather_or_cancel, gather_pair
from skillauditor.util.text import to_hex

MIN_HIDDEN_RECORDS = 3
"""An auditor with an entry is absent from both the baseline and `auditors()` only after this many
new records: its admission, the entry and its burn."""
UNPRUNED_BLOCKS = 10_000
"""Even a pruned endpoint keeps the logs of this many blocks. For older ones it may return `[]`."""
MAX_RANGE_COUNT = 512
"""A point query immediately aborts a scan that needs more `eth_getLogs` requests than this."""


class Baseline(NamedTuple):
    """The records about auditors, complete as of `checkpoint`."""

    checkpoint: Checkpoint
    records: list[Record]


@dataclass
class SkillQuery:
    """The progress of a point query. It is updated in place, so that a timeout loses nothing."""

    skill: bytes
    stored: Sequence[Record]
    """The skill's records as of the baseline."""
    entries: dict[bytes, Record | None] = field(default_factory=dict)
    records: list[Record] | None = None
    """The input for `decide`, once any entry has been read."""
    is_complete: bool = False
    """Whether `records` are known to include those of every burned auditor."""


def build_baseline(checkpoint: Checkpoint, records: Iterable[Record]) -> Baseline:
    """Return the baseline at `checkpoint`, from `records` that may include a skill's own."""
    return Baseline(checkpoint, [record for record in records if record.skill == NO_SKILL])


def merge_entries(stored: Sequence[Record], entries: Iterable[Record]) -> list[Record]:
    """Return one skill's `stored` records, followed by the newer of the contract's `entries`.

    An entry that contradicts a stored record shows a fork. It replaces that record, unless the
    record is a refusal: only a sync can tell whether that was final.
    """
    records = list(stored)
    for entry in entries:
        reverted = [
            record
            for record in records
            if record.auditor == entry.auditor and record.revision >= entry.revision
        ]
        if is_refusal(entry) or not (reverted and is_refusal(reverted[-1])):
            records = [record for record in records if record not in reverted] + [entry]
    return records


class RegistryReader:
    """One endpoint's view of the registry at `block`. It may outlive the `RpcClient`.

    Call `read_state`, then `set_checkpoint`, before any other method.
    """

    checkpoint: Checkpoint

    def __init__(self, log: Log, block: int, baseline: Baseline | None) -> None:
        self.auditor_records = list(baseline.records) if baseline else []
        self.has_all_auditors = False
        """Whether every auditor that has an entry is in `auditors()` or in `auditor_records`."""
        self._log, self._block = log, block
        self._baseline_checkpoint = baseline.checkpoint if baseline else None
        self._baseline_head = baseline.checkpoint.head if baseline else None
        self._auditors: list[bytes] = []

    async def read_state(self, endpoint: RpcClient) -> None:
        """Read the unburned auditors, and check that the baseline is on the same fork.

        Raises:
            NetworkError, InvalidResponseError: The endpoint failed.
        """
        _, data = await gather_pair(
            self._check_baseline(endpoint), self._call(endpoint, "auditors()")
        )
        self._auditors = contract.decode_auditors(data)

    def set_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Set the log head at `block`."""
        self.checkpoint = checkpoint
        if self._baseline_head == checkpoint.head:
            self.has_all_auditors = True
        elif self._baseline_checkpoint:
            new_count = checkpoint.size - self._baseline_checkpoint.size
            self.has_all_auditors = 0 <= new_count < MIN_HIDDEN_RECORDS

    async def read_auditor_events(self, endpoint: RpcClient) -> None:
        """Read the changes of auditors since the baseline, which sets `has_all_auditors`.

        Raises:
            NetworkError, InvalidResponseError: The endpoint failed, or omitted events.
        """
        if self.has_all_auditors:
            return
        events = await self._read_events(endpoint, [AUDITOR_CHANGED])
        if self._baseline_checkpoint and self._baseline_checkpoint.size:
            if self.checkpoint.block - self._baseline_checkpoint.block > UNPRUNED_BLOCKS:
                block = self._baseline_checkpoint.last_block
                if not await get_events(endpoint, self._log, block, block):
                    raise InvalidResponseError(
                        f"{endpoint.host} has pruned the logs of block {block}"
                    )
        elif self.checkpoint.size and not (events and events[0].seq == 0):
            raise InvalidResponseError(f"{endpoint.host} omitted record 0 of the registry log")
        records = self.auditor_records + [Record.unpack(event.record) for event in events]
        burned = {record.auditor for record in records if record.kind == BURNED}
        if {record.auditor for record in records} - burned != set(self._auditors):
            raise InvalidResponseError(
                f"the events from {endpoint.host} do not agree with auditors()"
            )
        self.auditor_records, self.has_all_auditors = records, True

    async def read_skill(
        self,
        endpoint: RpcClient,
        query: SkillQuery,
        read_auditor_history: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        """Run `query`: first for the known auditors, then for those from `read_auditor_history`.

        Raises:
            NetworkError, InvalidResponseError: The endpoint failed. `query` keeps what was read.
        """
        if read_auditor_history:
            await self._update_query(endpoint, query)
            await read_auditor_history()
        has_all_auditors = self.has_all_auditors  # another task may set it after this point
        records = await self._update_query(endpoint, query)
        query.records = await self.add_burned_history(endpoint, query.skill, records)
        query.is_complete = has_all_auditors

    async def read_entries(
        self, endpoint: RpcClient, skill: bytes, entries: dict[bytes, Record | None]
    ) -> None:
        """Add to `entries` the entry for `skill` of each known auditor that it lacks.

        Raises:
            NetworkError, InvalidResponseError: The endpoint failed. `entries` keeps what was read.
        """

        async def read_entry(auditor: bytes) -> None:
            data = await self._call(endpoint, "entryOf(bytes32,address)", skill, auditor)
            entries[auditor] = contract.decode_entry(data, skill, auditor)

        if skill != NO_SKILL:
            auditors = {*self._auditors, *(record.auditor for record in self.auditor_records)}
            await gather_or_cancel(map(read_entry, sorted(auditors - entries.keys())))

    def build_records(
        self, stored: Sequence[Record], entries: dict[bytes, Record | None]
    ) -> list[Record]:
        """Return the input for `decide`, from one skill's `stored` records and its `entries`."""
        records = list(self.auditor_records)
        known_burns = {record.auditor for record in records if record.kind == BURNED}
        # Without its event, a burn gets the latest possible time, so that no existing stamp
        # supersedes the auditor's refusals.
        records += [
            Record(NO_SKILL, bytes(32), BURNED, 0, 0, 0, self.checkpoint.time, auditor)
            for auditor in sorted(self._get_burned_auditors() - known_burns)
        ]
        # A fork may have undone every record of an auditor.
        absent = {auditor for auditor, entry in entries.items() if entry is None}
        history = [
            record
            for record in stored
            if record.kind >= STAMPED and (record.auditor not in absent or is_refusal(record))
        ]
        return records + merge_entries(history, filter(None, map(entries.get, sorted(entries))))

    async def add_burned_history(
        self, endpoint: RpcClient, skill: bytes, records: list[Record]
    ) -> list[Record]:
        """Return `records` with every revision of each burned auditor's entry for `skill`.

        A refusal counts even if the auditor replaced it before the burn, and `entryOf` has only
        the last revision.

        Raises:
            NetworkError, InvalidResponseError: The endpoint failed, or omitted a revision.
        """
        for auditor in sorted(self._get_burned_auditors()):
            history = {
                record.revision: record
                for record in records
                if record.skill == skill and record.auditor == auditor
            }
            if skill == NO_SKILL or len(history) == max(history, default=0):
                continue
            topics = [None, to_hex(skill), to_hex(auditor.rjust(32, b"\0"))]
            for event in await self._read_events(endpoint, topics):
                record = Record.unpack(event.record)
                if (record.skill, record.auditor) == (skill, auditor):
                    history.setdefault(record.revision, record)
            if len(history) != max(history):
                raise InvalidResponseError(
                    f"{endpoint.host} omitted a record of auditor {to_hex(auditor)}"
                )
            records = [
                record for record in records if (record.skill, record.auditor) != (skill, auditor)
            ]
            records += [history[revision] for revision in sorted(history)]
        return records

    async def _update_query(self, endpoint: RpcClient, query: SkillQuery) -> list[Record]:
        try:
            await self.read_entries(endpoint, query.skill, query.entries)
        finally:
            records = self.build_records(query.stored, query.entries)
            if query.entries:
                query.records = records
        return records

    def _get_burned_auditors(self) -> set[bytes]:
        return {record.auditor for record in self.auditor_records} - set(self._auditors)

    async def _call(self, endpoint: RpcClient, signature: str, *arguments: bytes) -> bytes:
        data = contract.encode_call(signature, *arguments)
        return await contract.call_contract(endpoint, self._log.address, data, self._block)

    async def _check_baseline(self, endpoint: RpcClient) -> None:
        if self._baseline_checkpoint is None:
            return
        try:
            block = await contract.retry_request(fetch_header)(
                endpoint, self._baseline_checkpoint.block
            )
        except NetworkError:
            block = None
        if block is None or block.hash != self._baseline_checkpoint.block_hash:
            self._baseline_checkpoint = None

    async def _read_events(self, endpoint: RpcClient, topics: Topics) -> list[Event]:
        first = (
            self._baseline_checkpoint.block + 1
            if self._baseline_checkpoint
            else self.checkpoint.first_block
        )
        record_count = self.checkpoint.size - (
            self._baseline_checkpoint.size if self._baseline_checkpoint else 0
        )
        last = self.checkpoint.last_block
        ranges = read_ranges(endpoint, self._log, first, last, record_count, topics)
        async with aclosing(ranges):
            return [event async for _, events in ranges for event in events]
