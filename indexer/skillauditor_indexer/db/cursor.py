"""A position in the registry's log that stays valid across reorgs."""

from typing import Any, NamedTuple

from sqlalchemy import Row, Select, func, select

from skillauditor_indexer.db.tables import cuts


class LogCursor(NamedTuple):
    """A reader's position. Its fields are the columns of the `cursors` table."""

    cut: int
    """The ID of the last reorg (a row of `cuts`) that the reader has applied."""
    seq: int
    """The next record to read."""

    def select_new_reorgs(self) -> Select[Any]:
        """Select the last ID and the lowest start of the reorgs after this cursor."""
        return select(
            func.max(cuts.c.id).label("last_id"), func.min(cuts.c.start).label("lowest_start")
        ).where(cuts.c.id > self.cut)

    def apply_reorgs(self, reorgs: Row[Any]) -> LogCursor:
        """Return the cursor to resume from, given the row of `select_new_reorgs`."""
        if reorgs.last_id is None:
            return self
        return LogCursor(reorgs.last_id, min(self.seq, reorgs.lowest_start))
