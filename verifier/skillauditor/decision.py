"""The function that derives a skill's status from its records.

The library, the commands, the node and the guard all call `decide`. It performs no I/O, and takes
the current time as an argument.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from skillauditor.policy import Policy
from skillauditor.records import (
    BURNED,
    MALICIOUS,
    REASONS,
    REVOKED,
    SAFE,
    STAMPED,
    UNSAFE,
    VERDICTS,
    WITHDRAWN,
    Record,
    Verdict,
)
from skillauditor.util.text import format_count, format_duration

Status = Literal["verified", "review", "unsafe", "revoked", "modified", "unknown", "stale"]
TrustLevel = Literal["mutawatir", "thiqah", "daif", "matruk", "kadhdhab"]

TRUST_LEVELS: tuple[TrustLevel, ...] = ("kadhdhab", "matruk", "daif", "thiqah", "mutawatir")
"""The Isnad levels, lowest first."""
BLOCKING_STATUSES: tuple[Status, ...] = ("revoked", "unsafe")
"""The statuses that no other stamp, local approval or repair can override."""
MAX_CLOCK_SKEW_SECONDS = 300

_RETAINED_REASON = "whose key was later burned; that holds until a trusted auditor stamps it again"


class Decision(NamedTuple):
    """A skill's status, with its reason and the records that determine it."""

    status: Status
    reason: str
    trust: TrustLevel
    standing_entries: tuple[Record, ...] = ()
    """The stamps and blocks of unburned auditors that count, worst first."""
    retained_objections: tuple[Record, ...] = ()
    """The objections of burned auditors that still count, worst first. They grant nothing."""

    @property
    def effective_entries(self) -> list[Record]:
        """`standing_entries` and `retained_objections` together, worst first."""
        return sorted(self.retained_objections + self.standing_entries, key=_rank_entry)

    @property
    def worst_entry(self) -> Record | None:
        """The first record of `effective_entries`, if any."""
        if self.retained_objections:
            return self.effective_entries[0]
        return self.standing_entries[0] if self.standing_entries else None

    @property
    def verdict(self) -> Verdict | None:
        """The verdict of `worst_entry`. A block maps to unsafe, as it does in `getStamp`."""
        if not (worst := self.worst_entry):
            return None
        return VERDICTS[worst.code if worst.kind == STAMPED else UNSAFE]

    @property
    def score(self) -> int | None:
        """The score of `worst_entry`, if any."""
        return worst.score if (worst := self.worst_entry) else None


def decide(records: Iterable[Record], policy: Policy, as_of: int, now: float) -> Decision:
    """Decide the status of one skill from its own records and the records about auditors.

    Burning an auditor never makes a skill verified. Its approvals are void, and its objections
    are retained until a trusted, unburned auditor has a stamp that is dated after the burn.

    Args:
        records: Each auditor's records for the skill must be in log order. `BURNED` records may
            be at any index, because burns and stamps are compared by `time`: neither the mirror
            nor `entryOf` has sequence numbers. A stamp with the burn's own timestamp counts as
            earlier. A caller that does not know the time of a burn passes an upper bound.
        as_of: The time of the block up to which `records` are known to be complete.
    """
    # 1. Each unburned auditor's last record counts, and so do the retained objections.
    history = []
    latest: dict[bytes, Record] = {}
    burn_times: dict[bytes, int] = {}
    for record in records:
        if record.kind >= STAMPED:
            history.append(record)
            latest[record.auditor] = record
        elif record.kind == BURNED:
            burn_times[record.auditor] = record.time
    entries = [entry for entry in latest.values() if entry.auditor not in burn_times]
    standing = [entry for entry in entries if entry.kind == STAMPED or entry.code != WITHDRAWN]
    retained: tuple[Record, ...] = ()
    if len(entries) < len(latest):
        retained = _find_retained_objections(history, standing, burn_times, policy)
    if not standing and not retained:
        return Decision("unknown", _explain_unknown_status(bool(latest), bool(entries)), "daif")
    if len(standing) > 1:
        standing.sort(key=_rank_entry)

    # 2. A refusal by any auditor applies, regardless of its age and the checkpoint's age.
    worst = min([*standing[:1], retained[0]], key=_rank_entry) if retained else standing[0]
    if is_refusal(worst):
        return _build_refusal(worst, tuple(standing), retained)

    # 3. Only trusted auditors approve.
    if policy.trusted_auditors is not None:
        standing = [stamp for stamp in standing if stamp.auditor in policy.trusted_auditors]
        if not standing and not retained:
            return Decision("unknown", "stamped only by auditors that you do not trust", "daif")
    return _evaluate_stamps(tuple(standing), retained, policy, as_of, now)


def is_refusal(record: Record) -> bool:
    """Return whether `record` is an unsafe stamp, or a revocation other than a withdrawal."""
    if record.kind == STAMPED:
        return record.code == UNSAFE
    return record.kind == REVOKED and record.code != WITHDRAWN


def is_approval(record: Record, policy: Policy) -> bool:
    """Return whether `record` is a safe stamp with a score of at least `policy.min_score`."""
    return record.kind == STAMPED and record.code == SAFE and record.score >= policy.min_score


def find_objection(records: Sequence[Record], policy: Policy) -> Record | None:
    """Return the record that burning an auditor retains, of its `records` for one skill.

    That is its worst refusal, even if it later replaced it: the holder of a stolen key can
    do that. Without a refusal it is the last record, if that is a trusted stamp that does not
    approve. `records` must be in log order, and not empty.
    """
    if refusals := [record for record in reversed(records) if is_refusal(record)]:
        return min(refusals, key=_rank_entry)
    last = records[-1]
    if last.kind == STAMPED and _is_trusted(last, policy) and not is_approval(last, policy):
        return last
    return None


def _find_retained_objections(
    history: list[Record], standing: list[Record], burn_times: dict[bytes, int], policy: Policy
) -> tuple[Record, ...]:
    """Return the objections of the auditors burned since the newest trusted stamp, worst first."""
    newest_stamp_time = max(
        (entry.time for entry in standing if entry.kind == STAMPED and _is_trusted(entry, policy)),
        default=0,
    )
    records_by_auditor: dict[bytes, list[Record]] = {}
    for record in history:
        if burn_times.get(record.auditor, -1) >= newest_stamp_time:
            records_by_auditor.setdefault(record.auditor, []).append(record)
    objections = [find_objection(records, policy) for records in records_by_auditor.values()]
    return tuple(sorted(filter(None, objections), key=_rank_entry))


def _is_trusted(record: Record, policy: Policy) -> bool:
    return policy.trusted_auditors is None or record.auditor in policy.trusted_auditors


def _build_refusal(
    refusal: Record, standing: tuple[Record, ...], retained: tuple[Record, ...]
) -> Decision:
    auditor = f"0x{refusal.auditor.hex()}"
    suffix = f", {_RETAINED_REASON}" if refusal in retained else "; remove it"
    if refusal.kind == REVOKED:
        reason = f"revoked as {REASONS[refusal.code]} by {auditor}{suffix}"
        trust: TrustLevel = "kadhdhab" if refusal.code == MALICIOUS else "matruk"
        return Decision("revoked", reason, trust, standing, retained)
    reason = f"stamped unsafe, score {refusal.score}, by {auditor}{suffix}"
    return Decision("unsafe", reason, "matruk", standing, retained)


def _evaluate_stamps(
    stamps: tuple[Record, ...], retained: tuple[Record, ...], policy: Policy, as_of: int, now: float
) -> Decision:
    cutoff_time = 0 if policy.max_audit_age is None else now - policy.max_audit_age
    approval_count = len(
        [stamp for stamp in stamps if stamp.code == SAFE and stamp.time >= cutoff_time]
    )
    trust: TrustLevel = (
        "mutawatir" if approval_count >= 3 else "thiqah" if approval_count else "daif"
    )

    # 4. Every trusted stamp must be an approval, and enough approvals must be recent.
    if retained:
        objection = retained[0]
        reason = (
            f"stamped {VERDICTS[objection.code]}, score {objection.score}, by "
            f"0x{objection.auditor.hex()}, {_RETAINED_REASON}"
        )
        return Decision("review", reason, trust, stamps, retained)
    worst = stamps[0]
    if worst.code != SAFE:
        reason = f"an auditor asks for a review, score {worst.score}; read the report first"
    elif worst.score < policy.min_score:
        reason = f"safe, but score {worst.score} is under the minimum of {policy.min_score}"
    elif not approval_count:
        age = format_duration(now - max(stamp.time for stamp in stamps))
        reason = f"last audited {age} ago, which is outdated; ask for a new audit"
    elif approval_count < policy.min_auditors:
        reason = (
            f"approved by {approval_count} of the {policy.min_auditors} auditors that you require"
        )
    else:
        # 5. The checkpoint must be recent, or a revocation could be missing from the records.
        if stale_reason := get_stale_reason(as_of, policy, now):
            return Decision("stale", stale_reason, trust, stamps)
        auditors = format_count(approval_count, "auditor")
        reason = f"safe, score {worst.score}, approved by {auditors} ({trust})"
        return Decision("verified", reason, trust, stamps)
    return Decision("review", reason, trust, stamps)


def get_stale_reason(as_of: int, policy: Policy, now: float) -> str | None:
    """Return why a checkpoint with timestamp `as_of` cannot support an approval, or else None."""
    if not as_of:  # The checkpoint is unconfirmed.
        return "the registry may have records that could not be read; run `skillauditor sync`"
    age = now - as_of
    if age > policy.max_age:
        return f"last checked against the chain {format_duration(age)} ago; run `skillauditor sync`"
    if age < -MAX_CLOCK_SKEW_SECONDS:
        return f"the last check is dated {format_duration(-age)} from now; set this machine's clock"
    return None


def _rank_entry(entry: Record) -> tuple[int, int, bytes]:
    """Return the contract's sort key: malicious, compromised, then verdict, score and address."""
    severity = 2 + entry.code if entry.kind == STAMPED else MALICIOUS - entry.code
    return severity, entry.score, entry.auditor


def _explain_unknown_status(had_entries: bool, is_withdrawn: bool) -> str:
    if is_withdrawn:
        return "its stamp was withdrawn; ask for a new audit"
    if had_entries:
        return "its auditor's key was burned; ask for a new audit"
    return "no auditor has stamped these bytes"
