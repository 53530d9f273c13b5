"""Syncs the mirror on request, then prefetches the file lists of the newest reports."""

import asyncio
from contextlib import suppress

from skillauditor.chain.log_sync import ProgressCallback
from skillauditor.config import Config
from skillauditor.errors import SkillAuditorError
from skillauditor.mirror.file_list_cache import FileListCache, FileListRow
from skillauditor.mirror.store import MirrorStore
from skillauditor.mirror.sync import SyncResult, lock_mirror, open_mirror, sync_logs
from skillauditor.records import STAMPED, Record
from skillauditor.reports.fetch import fetch_file_lists
from skillauditor.util.packages import require_package

PREFETCH_RECORD_COUNT = 2_000
PREFETCH_TIMEOUT_SECONDS = 15


def sync_mirror(
    config: Config, *, reset: bool = False, progress: ProgressCallback | None = None
) -> SyncResult:
    """Run `sync_logs`, then cache file lists. Raise `SkillAuditorError` if the sync fails."""
    result = sync_logs(config, reset=reset, progress=progress)
    if config.reports.ipfs and not config.node.url:  # IPFS is the only source of reports.
        require_package("ipfshttpclient", "reports.ipfs")
    cache, rows = FileListCache(config), list[FileListRow]()
    cached = cache.list_report_digests()
    digests = [digest for digest in _read_newest_digests(config) if digest not in cached]
    with suppress(TimeoutError, SkillAuditorError):  # `verify` fetches any that it needs
        fetch = fetch_file_lists(config, digests, rows)
        asyncio.run(asyncio.wait_for(fetch, PREFETCH_TIMEOUT_SECONDS))
    cache.save_rows(reversed(rows))
    return result


def _read_newest_digests(config: Config) -> list[bytes]:
    """Return the report digests of the newest stamps, newest first."""
    with lock_mirror(config) as path, open_mirror(path) as database:
        store = MirrorStore(database, config.registry)
        size = checkpoint.size if (checkpoint := store.get_checkpoint()) else 0
        data = b"".join(store.read_records(max(size - PREFETCH_RECORD_COUNT, 0), size))
    records = map(Record.unpack, reversed(config.registry.split_records(data)))
    return list(dict.fromkeys(record.report for record in records if record.kind == STAMPED))
