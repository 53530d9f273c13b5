"""Reads what this machine has stored about one skill, from the mirror and the query cache."""

import time

from skillauditor.errors import MirrorError
from skillauditor.mirror.lookup import Mirror, SkillRecords
from skillauditor.mirror.query_cache import QueryCache
from skillauditor.policy import Policy
from skillauditor.sources.selection import is_blocked, select_worst


class StoredRecords:
    """One skill's records in the mirror, and those that count once the cache is considered."""

    def __init__(self, mirror: Mirror, cache: QueryCache, policy: Policy, skill: bytes) -> None:
        # A sync commits before it prunes the cache, so this order cannot miss both.
        cached = cache.read_result(skill)
        self.mirrored: SkillRecords | None = None
        self.error: MirrorError | None = None
        try:
            self.mirrored = mirror.read_skill_records(skill)
        except MirrorError as error:
            self.error = error
            mirror.close()  # The traceback's reference cycle would keep the file open.
        self.effective = mirrored = self.mirrored
        self.is_cached_refusal = False
        if not cached or (mirrored and mirrored.checkpoint.block >= cached.result.checkpoint.block):
            return
        result, now = cached.result._replace(label=mirrored and mirrored.label), time.time()
        self.is_cached_refusal = is_blocked(result, policy, now)
        if cached.is_unanimous or self.is_cached_refusal:
            self.effective = result
        elif mirrored:
            result = result._replace(checkpoint=mirrored.checkpoint)  # it may be incomplete
            self.effective = select_worst([mirrored, result], policy, now)
