"""Caches the results of point queries, one file for each skill, until the mirror passes them."""

import os
from contextlib import suppress
from typing import NamedTuple
from zlib import crc32

from skillauditor.config import Config
from skillauditor.mirror.checksum_index import CHECKPOINT
from skillauditor.mirror.database import get_query_cache_directory
from skillauditor.mirror.lookup import SkillRecords
from skillauditor.records import Checkpoint, Record
lazy from skillauditor.util.atomic_write import write_file

_HEAD_KEY = b"head"


class CachedResult(NamedTuple):
    """The records that a point query returned."""

    result: SkillRecords
    is_unanimous: bool
    """Whether every endpoint responded in full. Otherwise it can only worsen a status."""


class QueryCache:
    """The cache directory. Safe to share between threads and processes, and across a fork."""

    def __init__(self, config: Config) -> None:
        self._directory = get_query_cache_directory(config)
        self._log = config.registry
        self.unwritten: dict[bytes, CachedResult] = {}
        """The refusals, and the log head, whose files could not be written."""

    def read_result(self, skill: bytes) -> CachedResult | None:
        """Return the result for `skill`, or None if there is none or its file is damaged."""
        if skill in self.unwritten:
            return self.unwritten[skill]
        try:
            with open(f"{self._directory}/{skill.hex()}", "rb") as file:
                data = file.read()
        except OSError:
            return None
        body, checksum = data[:-4], data[-4:]
        if len(body) <= CHECKPOINT.size or crc32(skill + body).to_bytes(4) != checksum:
            return None
        checkpoint = Checkpoint._make(CHECKPOINT.unpack_from(body, 1))
        records = list(map(Record.unpack, self._log.split_records(body[1 + CHECKPOINT.size :])))
        return CachedResult(SkillRecords(checkpoint, records, None), bool(body[0]))

    def write_result(self, skill: bytes, cached: CachedResult, *, keep_in_memory: bool) -> None:
        """Store `cached`. If its file cannot be written, store it only if `keep_in_memory`."""
        body = bytes([cached.is_unanimous]) + CHECKPOINT.pack(*cached.result.checkpoint)
        body += b"".join(record.pack() for record in cached.result.records)
        try:
            write_file(f"{self._directory}/{skill.hex()}", body + crc32(skill + body).to_bytes(4))
            self.unwritten.pop(skill, None)
        except OSError:
            if keep_in_memory:
                self.unwritten[skill] = cached

    def read_head(self) -> Checkpoint | None:
        """Return the last checkpoint that an endpoint reported and the mirror did not reach."""
        cached = self.read_result(_HEAD_KEY)
        return cached.result.checkpoint if cached else None

    def write_head(self, checkpoint: Checkpoint) -> None:
        """Store `checkpoint`, if it has more records than the stored one, or corrects its size."""
        stored = self.read_head()
        if (
            stored is None
            or stored.size < checkpoint.size
            or (stored.size > checkpoint.size and stored.time < checkpoint.time)
        ):
            cached = CachedResult(SkillRecords(checkpoint, [], None), is_unanimous=False)
            self.write_result(_HEAD_KEY, cached, keep_in_memory=True)

    def prune_results(self, block: int | None) -> None:
        """Delete the results as of `block` or an earlier one. With None, delete all."""
        with suppress(OSError):
            for name in os.listdir(self._directory):
                with suppress(ValueError, OSError):  # a temporary file, or already deleted
                    cached = self.read_result(bytes.fromhex(name))
                    if not cached or block is None or cached.result.checkpoint.block <= block:
                        os.unlink(f"{self._directory}/{name}")
