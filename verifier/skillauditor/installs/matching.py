"""Evaluate a copy that its own hash does not settle: installs, ENS names and unhashed content."""

from collections.abc import Callable
from typing import NamedTuple

from skillauditor.decision import BLOCKING_STATUSES
from skillauditor.installs import messages, normalization
from skillauditor.installs.normalization import Comparison
from skillauditor.reports.file_lists import AuditedFileList
from skillauditor.result import Result
from skillauditor.skill.identity import Skill
from skillauditor.util.text import escape_unprintable

_STATUSES_WORST_FIRST = ("revoked", "unsafe", "review", "stale", "verified")
_MAX_STAMPED_CANDIDATES = 16

type ResultLookup = Callable[[str], Result]
"""Returns the registry's result for an identity."""


class Candidates(NamedTuple):
    """The audited skills that a copy may derive from."""

    file_lists: list[AuditedFileList]
    identities_without_file_list: list[str]
    """Stamped skills of the same name whose reports are unavailable."""


class Outcome(NamedTuple):
    """A result, and the audited bytes behind it."""

    result: Result
    audited: Skill | None = None
    """The restored bytes, if the copy is an install of the skill that `result` is about."""
    repair: Skill | None = None
    """The restored bytes, if writing them would make a `modified` copy equivalent."""

    @property
    def is_stamped(self) -> bool:
        """Whether the copy matches a skill that is stamped and not refused."""
        return self.result.status in ("verified", "stale", "review")


class InstallMatcher(NamedTuple):
    """Matches one installed copy against the audited skills that it may derive from."""

    skill: Skill
    exact: Result
    """The result for the copy's own identity."""
    root: str | None
    """The copy's directory, or None for an archive or a stream."""
    look_up_result: ResultLookup
    find_candidates: Callable[[str | None], Candidates]
    """Takes the only acceptable identity, if there is one."""

    def match_copy(self, name: str | None, pinned_identity: str | None) -> Outcome:
        """Evaluate the copy. An ENS `name` requires it to match `pinned_identity`."""
        outcome = Outcome(self.exact)
        if name is not None:
            outcome = self._match_name(escape_unprintable(name, 100), pinned_identity)
        elif self.exact.status == "unknown":
            outcome = self._match_install(None)
        if outcome.is_stamped and self.skill.has_unhashed_content:
            return Outcome(reject_unhashed(self.skill, self.exact, self.root, is_stamped=True))
        return outcome

    def _match_name(self, name: str, pinned_identity: str | None) -> Outcome:
        exact = self.exact
        if pinned_identity is None:
            result = _mark_modified(exact, f"{name} points to no skill")
            return Outcome(result._replace(status="unknown"))
        if pinned_identity == exact.skill_hash:
            return Outcome(exact)
        outcome = self._match_install(pinned_identity)
        if outcome.result is exact:
            reason = f"{name} points to {pinned_identity}, which is not these bytes"
            return Outcome(_mark_modified(exact, reason))
        # A `review` stamp on the copy's own identity outranks an approval of its original.
        return Outcome(exact) if outcome.result.verified and exact.status == "review" else outcome

    def _match_install(self, pinned_identity: str | None) -> Outcome:
        """Return the result of the skill that the copy is an install of, else how it differs."""
        skill, candidates = self.skill, self.find_candidates(pinned_identity)
        comparisons: dict[str, Comparison] = {}
        for file_list in (*candidates.file_lists, *normalization.generate_normalized_skills(skill)):
            if file_list.identity not in comparisons and (
                comparison := normalization.compare_with_audited(skill, file_list)
            ):
                comparisons[file_list.identity] = comparison
        originals = []
        for identity, comparison in comparisons.items():
            if not comparison.is_install:
                continue
            result = self.look_up_result(identity)
            is_accepted = not comparison.difference_count and pinned_identity in (None, identity)
            # A refusal also covers the installs that an approval would not.
            if result.status in BLOCKING_STATUSES or (is_accepted and result.status != "unknown"):
                notes = result.notes + messages.format_notes(comparison)
                originals.append((result._replace(notes=notes), comparison))
        if originals:  # of several possible originals, the worst counts
            result, comparison = min(
                originals, key=lambda original: _STATUSES_WORST_FIRST.index(original[0].status)
            )
            return Outcome(result, audited=Skill.from_files(comparison.audited_files))
        differing: dict[str, Comparison | None] = {
            comparison.identity: comparison
            for comparison in sorted(comparisons.values(), key=_rank_comparison)
            if comparison.difference_count and pinned_identity in (None, comparison.identity)
        }
        for identity in candidates.identities_without_file_list:
            differing.setdefault(identity)
        return self._explain_nearest(differing)

    def _explain_nearest(self, comparisons: dict[str, Comparison | None]) -> Outcome:
        """Describe the copy by the nearest stamped candidate. A refused candidate wins a tie."""
        stamped: list[tuple[Result, Comparison | None]] = []
        for identity, comparison in comparisons.items():
            if (result := self.look_up_result(identity)).status != "unknown":
                stamped.append((result, comparison))
                if len(stamped) == _MAX_STAMPED_CANDIDATES:
                    break
        if not stamped:
            return Outcome(self.exact)
        nearest, comparison = min(
            stamped,
            key=lambda pair: (_rank_comparison(pair[1]), pair[0].status not in BLOCKING_STATUSES),
        )
        reason = f"differs from the audited {_format_skill(nearest)}"
        if comparison:
            reason += f": {messages.describe_violations(comparison)}"
        else:
            reason += ", whose report is not cached (`skillauditor sync` fetches it)"
        if nearest.status in BLOCKING_STATUSES:
            reason += f"; do not use it, and run `skillauditor respond {nearest.skill_hash}`"
            modified = _mark_modified(self.exact, reason)
            return Outcome(modified._replace(refused_original=nearest.skill_hash))
        if refused := [result for result, _ in stamped if result.status in BLOCKING_STATUSES]:
            reason += f"; it also resembles {_format_skill(refused[0])}"
        remedy = messages.suggest_repair(comparison, self.exact.path, self.root)
        modified = _mark_modified(self.exact, f"{reason}; {remedy}")
        if comparison and comparison.is_install:
            return Outcome(modified, repair=Skill.from_files(comparison.audited_files))
        return Outcome(modified)


def reject_unhashed(
    skill: Skill, result: Result, root: str | None, *, is_stamped: bool = False
) -> Result:
    """Return `result` as `modified`, with a reason that names the unhashed content of `skill`."""
    return _mark_modified(result, messages.describe_unhashed(skill, root, is_stamped))


def _rank_comparison(comparison: Comparison | None) -> tuple[int, int]:
    """Order installs before edited copies, and those before skills with no file list."""
    return (int(not comparison.is_install), comparison.difference_count) if comparison else (2, 0)


def _format_skill(result: Result) -> str:
    name = result.ens_subname or result.skill_hash
    return f"{name}, which is {result.status}" if result.status in BLOCKING_STATUSES else name


def _mark_modified(exact: Result, reason: str) -> Result:
    """Return `exact` as `modified`, without the fields that came from a stamp."""
    return exact._replace(
        status="modified", reason=reason, verdict=None, score=None, trust="daif", ens_subname=None
    )
