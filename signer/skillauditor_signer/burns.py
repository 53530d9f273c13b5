"""What burning an auditor affects, and what a later stamp supersedes. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from skillauditor.decision import decide, find_objection, is_approval, is_refusal
from skillauditor.policy import Policy
from skillauditor.records import BURNED, REVOKED, STAMPED, WITHDRAWN, Record


class BurnImpact(NamedTuple):
    """One auditor's records by the effect of its burn, at most one for each skill."""

    approvals: list[Record]
    """Void at once."""
    refusals: list[Record]
    """Retained: revocations and unsafe stamps, including those that the auditor later replaced."""
    reviews: list[Record]
    """Retained: `review_required` stamps and scores under the minimum."""


def compute_burn_impact(log: Iterable[Record], auditor: bytes) -> BurnImpact:
    """Classify the records of `auditor` in `log` under the default policy."""
    policy = Policy()
    records_by_skill = defaultdict[bytes, list[Record]](list)
    for record in log:
        if record.auditor == auditor and record.kind >= STAMPED:
            records_by_skill[record.skill].append(record)
    impact = BurnImpact([], [], [])
    for records in records_by_skill.values():
        if objection := find_objection(records, policy):
            (impact.refusals if is_refusal(objection) else impact.reviews).append(objection)
        elif is_approval(records[-1], policy):
            impact.approvals.append(records[-1])
    return impact


def find_superseded_objections(records: Sequence[Record], auditor: bytes) -> tuple[Record, ...]:
    """Return the burned auditors' objections that a new stamp by `auditor` would supersede.

    Stamps by other auditors are ignored, because a verifier may trust only `auditor`.
    """
    burned = {record.auditor for record in records if record.kind == BURNED}
    return decide(records, Policy(frozenset({auditor, *burned})), 0, 0).retained_objections


def find_revocations(records: Sequence[Record], auditor: bytes) -> list[Record]:
    """Return the current revocation by `auditor`, and the current blocks by unburned auditors."""
    burned = {record.auditor for record in records if record.kind == BURNED}
    entries = {record.auditor: record for record in records if record.kind >= STAMPED}
    return [
        entry
        for entry in entries.values()
        if entry.kind == REVOKED
        and (entry.auditor == auditor or (entry.code != WITHDRAWN and entry.auditor not in burned))
    ]
