"""Updates to an auditor's registry entry, and which update can undo another. No I/O."""

from typing import NamedTuple

from skillauditor.policy import Policy
from skillauditor.records import MALICIOUS, REVOKED, SAFE, STAMPED, WITHDRAWN, Record
from skillauditor_signer.contract import decode_call


class EntryUpdate(NamedTuple):
    """A stamp or a revocation that would replace an auditor's entry for a skill."""

    skill: bytes
    auditor: str
    """In lower case."""
    kind: int
    code: int
    score: int
    replaces: int | None
    """The revision that it replaces. A direct revocation names none, so nothing voids it."""

    @property
    def entry_key(self) -> tuple[bytes, str]:
        """The skill and the auditor, which identify the entry."""
        return self.skill, self.auditor

    @property
    def is_approval(self) -> bool:
        """Whether the default policy counts this update as an approval."""
        return _is_approval(self)

    def has_stale_revision(self, entry: Record) -> bool:
        """Return whether `entry` is newer than the revision that this update replaces."""
        return self.replaces is not None and self.replaces < entry.revision

    def is_superseded_by(self, entry: Record) -> bool:
        """Return whether `entry` voids this update. Only a later block voids a block."""
        return self.has_stale_revision(entry) and (_is_block(entry) or not _is_block(self))

    def is_more_restrictive_than(self, other: EntryUpdate | Record) -> bool:
        """Return whether this update is less favorable to the skill than `other`."""
        return _rank_permissiveness(self) < _rank_permissiveness(other)

    def can_weaken(self, other: EntryUpdate) -> bool:
        """Return whether this update weakens `other` if mined later. Only a stamp ends a block."""
        can_replace = self.kind == STAMPED or not _is_block(other)
        return can_replace and other.is_more_restrictive_than(self)

    def has_precedence_over(self, other: EntryUpdate) -> bool:
        """Return whether `other` is a less restrictive update to the same entry."""
        return self.entry_key == other.entry_key and self.is_more_restrictive_than(other)


def decode_entry_updates(data: bytes, sender: str) -> list[EntryUpdate]:
    """Return the stamps or the revocations in the calldata `data` of `sender`."""
    function, arguments = decode_call(data)
    auditor = arguments.get("auditor", sender).lower()
    if function.startswith("stamp"):
        stamps = arguments.get("stamps", [arguments.get("request", arguments)])
        return [
            EntryUpdate(s["skillHash"], auditor, STAMPED, s["verdict"], s["score"], s["replaces"])
            for s in stamps
        ]
    if function.startswith("revoke"):
        return [
            EntryUpdate(r["skillHash"], auditor, REVOKED, r["reason"], 0, r.get("replaces"))
            for r in arguments.get("revocations", [arguments])
        ]
    return []


def _is_approval(entry: EntryUpdate | Record) -> bool:
    return (entry.kind, entry.code) == (STAMPED, SAFE) and entry.score >= Policy().min_score


def _is_block(entry: EntryUpdate | Record) -> bool:
    return entry.kind == REVOKED and entry.code != WITHDRAWN


def _rank_permissiveness(entry: EntryUpdate | Record) -> tuple[int, ...]:
    """Return a sort key: blocks, then non-approving stamps, then withdrawals, then approvals."""
    if _is_block(entry):
        return 0, MALICIOUS - entry.code
    if entry.kind != STAMPED:
        return (2,)
    return 3 if _is_approval(entry) else 1, entry.code, entry.score
