"""The record source that reads the local mirror."""

import os
import time

from skillauditor.config import Config
from skillauditor.errors import ConfigError, MirrorError
from skillauditor.mirror.checksum_index import MirrorCorruptError
from skillauditor.mirror.database import MirrorNotFoundError, get_query_cache_directory
from skillauditor.mirror.lookup import FRESH_SECONDS, Mirror, SkillRecords
from skillauditor.records import NO_SKILL
from skillauditor.util.fork_safety import ForkBarrier, sqlite_lock
from skillauditor.util.text import escape_unprintable, is_hash_label, parse_subname_label
lazy from skillauditor.sources.updater import Updater


class MirrorSource:
    """Reads the mirror. Refreshes a stale mirror, and falls back to a point query on failure."""

    def __init__(self, config: Config, offline: bool) -> None:
        self._config, self._offline = config, offline
        self._mirror = Mirror(config)
        self._cache_directory = get_query_cache_directory(config)
        self._fresh_seconds = min(FRESH_SECONDS, config.policy.max_age)
        self._updater: Updater | None = None

    def fetch_skill_records(self, skill: bytes) -> SkillRecords:
        """Return the records for `skill`. Raise `MirrorError` if no source can be read."""
        # Tested before the mirror is read, because a sync commits before it prunes the cache.
        is_cached = os.access(f"{self._cache_directory}/{skill.hex()}", os.F_OK)
        if not (is_cached or (self._updater and skill in self._updater.cache.unwritten)):
            try:
                result = self._mirror.read_skill_records(skill)
                if self._offline or time.time() - result.checkpoint.time <= self._fresh_seconds:
                    return result
            except MirrorNotFoundError, MirrorCorruptError:
                pass
        if self._updater is None:
            # A fork during the lazy import of `Updater` could deadlock the child.
            with ForkBarrier():
                updater = Updater(self._config, self._mirror, self._fresh_seconds, self._offline)
            with sqlite_lock:  # threads must share one updater, and this lock survives a fork
                self._updater = self._updater or updater
        return self._updater.fetch_skill_records(skill)

    def refresh_if_stale(self) -> None:
        """Refresh the mirror unless it is fresh. Raise `MirrorError` if no source can be read."""
        self.fetch_skill_records(NO_SKILL)

    def resolve_name(self, name: str) -> bytes | None:
        """Return the skill hash that `name` points to, if there is one.

        Raises:
            ConfigError: Names are not configured, or `name` is not under the parent name.
            MirrorError: The mirror has no names.
        """
        config = self._config
        label = parse_subname_label(config.parent, name)
        if config.names is None:
            raise ConfigError("names cannot be looked up: the config has no [names] table")
        if label is None:
            raise ConfigError(
                f"'{escape_unprintable(name, 100)}' is not under {config.parent}, so the "
                "mirror does not hold it; pass --live to ask ENS"
            )
        self.refresh_if_stale()
        if self._mirror.get_checkpoint(config.names) is None:
            raise MirrorError("the mirror holds no names yet; run `skillauditor sync`")
        record = self._mirror.find_by_label(label) if is_hash_label(label) else None
        return record.skill if record else None

    def find_by_skill_name(self, skill_name: bytes) -> list[bytes]:
        """Return the hashes of the skills registered with `skill_name`, newest first."""
        try:
            return [record.skill for record in self._mirror.find_by_skill_name(skill_name)]
        except MirrorNotFoundError, MirrorCorruptError:  # a point query needs no mirror
            return []
