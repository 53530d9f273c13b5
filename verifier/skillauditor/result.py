"""The verifier's result type, and the error that carries one."""

import time
from typing import NamedTuple

from skillauditor.decision import Decision, Status, TrustLevel, get_stale_reason
from skillauditor.errors import SkillAuditorError
from skillauditor.policy import Policy
from skillauditor.records import Verdict


class AsOf(NamedTuple):
    """The block up to which a result reflects the registry."""

    block: int
    time: int


class Result(NamedTuple):
    """The status of one skill. It is truthy only if the skill is verified."""

    path: str | None
    skill_hash: str
    """The identity that the status is about."""
    status: Status
    reason: str
    notes: tuple[str, ...]
    verdict: Verdict | None
    score: int | None
    trust: TrustLevel
    ens_subname: str | None
    as_of: AsOf
    refused_original: str | None = None
    """For a `modified` copy, the identity of the nearest audited skill if that is refused."""
    decision: Decision | None = None
    """The registry's decision on `skill_hash`, with the records behind it."""

    @property
    def verified(self) -> bool:
        """Whether `status` is `verified`."""
        return self.status == "verified"

    def __bool__(self) -> bool:
        return self.status == "verified"

    def as_json(self) -> dict[str, object]:
        """Return the object that `verify --json` prints."""
        return {
            "path": self.path,
            "skillHash": self.skill_hash,
            "verified": self.verified,
            "status": self.status,
            "reason": self.reason,
            "notes": list(self.notes),
            "verdict": self.verdict,
            "score": self.score,
            "trust": self.trust,
            "ensSubname": self.ens_subname,
            "asOf": self.as_of._asdict(),
        }


def limit_freshness(result: Result, as_of: AsOf, policy: Policy) -> Result:
    """Return `result` for a copy whose status also depends on a look-up that is as of `as_of`.

    An `unknown` from a stale or unconfirmed look-up may hide a revocation, so the copy must not
    take a `verified` from its original or from an enclosing skill.
    """
    result = result._replace(as_of=min(result.as_of, as_of))
    if result and (stale_reason := get_stale_reason(as_of.time, policy, time.time())):
        return result._replace(status="stale", reason=stale_reason)
    return result


class SkillRejected(SkillAuditorError):  # noqa: N818 (a documented name)
    """`Verifier.load` was asked for a skill that is not verified."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"{self.result.status}: {self.result.reason}"
