"""Exports and imports the mirror. The file is untrusted, and the checkpoint is trusted."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from typing import BinaryIO

import msgspec

from skillauditor.chain import log_sync
from skillauditor.chain.checkpoints import ASSUMED_FINALITY_SECONDS, is_newer_checkpoint
from skillauditor.chain.feed import FeedPage
from skillauditor.chain.log_fetcher import RecordBatch
from skillauditor.config import Config
from skillauditor.errors import ConfigError, ForkError, InvalidResponseError
from skillauditor.mirror.checksum_index import MirrorCorruptError
from skillauditor.mirror.database import MirrorNotFoundError, get_mirror_path
from skillauditor.mirror.file_list_cache import FileListCache, FileListRow
from skillauditor.mirror.store import MirrorStore
from skillauditor.mirror.sync import (
    check_mirror_integrity,
    lock_mirror,
    open_log_store,
    open_mirror,
    read_last_checkpoint,
    rebuild_mirror,
)
from skillauditor.records import Checkpoint, LogName
from skillauditor.util.text import escape_unprintable, parse_hash, to_hex

EXPORT_HEADER = b'{"skillauditorMirror":1}'
MAX_LINE_BYTES = 16 * 2**20


class _Line(msgspec.Struct, omit_defaults=True):
    page: FeedPage | None = None
    hint: FileListRow | None = None


def format_checkpoint(checkpoint: Checkpoint) -> str:
    """Return `checkpoint` as BLOCK:TIME:SIZE:HEAD."""
    return f"{checkpoint.block}:{checkpoint.time}:{checkpoint.size}:{to_hex(checkpoint.head)}"


def parse_checkpoint(text: str) -> Checkpoint:
    """Parse BLOCK:TIME:SIZE:HEAD. Raise `ConfigError` if `text` is malformed."""
    *numbers, head = text.strip().split(":")
    if len(numbers) != 3 or not all(
        number.isascii() and number.isdigit() and len(number) < 16 for number in numbers
    ):
        raise ConfigError(
            f"'{escape_unprintable(text, 40)}' is not a checkpoint: BLOCK:TIME:SIZE:HEAD"
        )
    block, timestamp, size = map(int, numbers)
    final_block, final_time = (
        max(number - ASSUMED_FINALITY_SECONDS, 0) for number in (block, timestamp)
    )
    return Checkpoint(
        block, timestamp, size, parse_hash(head), final_block=final_block, final_time=final_time
    )


def export_mirror(config: Config, file: BinaryIO) -> dict[LogName, Checkpoint]:
    """Write the mirror to `file` as JSON lines, and return the checkpoint of each log.

    Raises:
        MirrorError: The mirror is missing or corrupt.
    """
    checkpoints = {}
    path = get_mirror_path(config)
    if not os.path.exists(path):
        raise MirrorNotFoundError
    file.write(EXPORT_HEADER + b"\n")
    # A reader without write access cannot take the lock, and reads a snapshot instead.
    with (
        lock_mirror(config) if os.access(path, os.W_OK) else nullcontext(),
        open_mirror(path) as database,
    ):
        database.execute("BEGIN")
        for log in config.logs:
            store, seq, head = MirrorStore(database, log), 0, log.genesis
            if log.name == "names" and store.has_different_contract():
                continue
            if (checkpoint := store.get_checkpoint()) is None:
                continue
            for chunk in store.read_records(0, checkpoint.size):
                page = FeedPage(log.name, seq, chunk, checkpoint.block, checkpoint.size)
                file.write(msgspec.json.encode(_Line(page=page)) + b"\n")
                seq, head = seq + len(chunk) // log.record_size, log.compute_head(head, [chunk])
            if head != checkpoint.head:
                raise MirrorCorruptError
            checkpoints[log.name] = checkpoint
    if "registry" not in checkpoints:
        raise MirrorNotFoundError
    for row in FileListCache(config):
        file.write(msgspec.json.encode(_Line(hint=row)) + b"\n")
    return checkpoints


def import_mirror(
    config: Config, file: BinaryIO, checkpoints: Mapping[LogName, Checkpoint]
) -> None:
    """Store each log in `file` that hashes to its checkpoint, unless the mirror is newer.

    Raises:
        InvalidResponseError: `file` is malformed, or does not hash to a checkpoint.
        ForkError: `file` drops finalized records.
        MirrorError: The mirror cannot be written.
    """
    logs = [log for log in config.logs if log.name in checkpoints]
    with lock_mirror(config) as path:
        if not is_newer_checkpoint(
            read_last_checkpoint(config), checkpoints["registry"], time.time()
        ):
            return
        open_database = rebuild_mirror
        with suppress(MirrorCorruptError), open_mirror(path) as database:
            check_mirror_integrity(database, config)
            open_database = open_mirror
        with open_database(path) as database:
            for log in logs:
                _import_log(open_log_store(database, log), file, checkpoints[log.name])
    FileListCache(config).save_rows(line.hint for line in _read_lines(file) if line.hint)


def _import_log(store: MirrorStore, file: BinaryIO, target: Checkpoint) -> None:
    log, old = store.log, store.get_checkpoint()
    if not is_newer_checkpoint(old, target, time.time()):
        return
    # Usually the file only appends to the stored log.
    for first in (old.size, 0) if old else (0,):
        store.clear_staged()
        for batch in _read_batches(store, file, first, target.size):
            store.stage_batch(batch)
        start = log_sync.verify_staged_records(store, old, target)
        if start is None:
            continue
        if old and log_sync.has_finalized_record_conflict(store, old, start):
            store.clear_staged()
            raise ForkError(
                f"this export drops {log.name} records that were final; if that is right, delete "
                "the mirror and import again"
            )
        log_sync.commit_checkpoint(store, old, start, target)
        return
    store.clear_staged()
    raise InvalidResponseError(
        f"the {log.name} records in this file do not hash to the given checkpoint"
    )


def _read_batches(store: MirrorStore, file: BinaryIO, seq: int, size: int) -> Iterator[RecordBatch]:
    record_size = store.log.record_size
    for page in (line.page for line in _read_lines(file)):
        if page and page.log == store.log.name and page.start <= seq < size:
            end = min(size - page.start, len(page.records) // record_size)
            if records := page.records[(seq - page.start) * record_size : end * record_size]:
                yield RecordBatch(seq, records, 0)
                seq += len(records) // record_size


def _read_lines(file: BinaryIO) -> Iterator[_Line]:
    file.seek(0)
    if file.readline(100).strip().removeprefix(b"\xef\xbb\xbf") != EXPORT_HEADER:
        raise InvalidResponseError("this is not a file that `skillauditor mirror export` wrote")
    while line := file.readline(MAX_LINE_BYTES):
        try:
            yield msgspec.json.decode(line, type=_Line) if line.strip() else _Line()
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise InvalidResponseError("the exported file is damaged or cut short") from error
