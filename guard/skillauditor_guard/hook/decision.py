"""The guard's decision as pure functions, independent of any host's protocol.

A model reads the reason, so it consists only of this module's text and hashes. A result's own
reason is never used, because it can contain the names of the skill's files.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from skillauditor.decision import BLOCKING_STATUSES, TRUST_LEVELS, TrustLevel
from skillauditor_guard.hook.protocol import LoadRequest
from skillauditor_guard.policy.authorization import AuthorizationResult


class HookDecision(NamedTuple):
    """The action for one event, and the reason that is shown for it."""

    action: Literal["pass", "ask", "block"]
    reason: str = ""


PASS_DECISION = HookDecision("pass")

_REASONS_AND_COMMANDS = {
    "revoked": ("it was revoked", "respond {hash}"),
    "unsafe": ("an auditor stamped it unsafe", "scan --quarantine"),
    "modified": ("its files differ from the audited ones", "scan"),
    "review": ("its audit does not meet the policy", "verify --hash {hash}"),
    "stale": ("the copy of the registry is out of date", "sync"),
    "unknown": ("no trusted auditor has stamped these bytes", "scan"),
}
_UNAUDITED = ("unknown", "modified")
_RUN_INSTRUCTION = "Ask the user to run: skillauditor"


def decide_load(
    checks: Sequence[AuthorizationResult],
    request: LoadRequest,
    confirm_below: TrustLevel | None = None,
) -> HookDecision:
    """Decide `request`. `checks` covers every skill that the host might load; all must pass."""
    can_prompt = request.can_prompt
    if failed := [check.result for check in checks if not check]:
        worst = min(
            failed,
            key=lambda result: (
                result.status not in BLOCKING_STATUSES,
                not result.refused_original,
            ),
        )
        if not worst.skill_hash:
            return make_block_decision("a skill", "its files cannot be checked", "scan")
        if original := worst.refused_original:
            reason = f"it resembles or contains skill {original}, which an auditor refuses"
            return make_block_decision(f"skill {worst.skill_hash}", reason, f"respond {original}")
        reason, command = _REASONS_AND_COMMANDS[worst.status]
        if (
            request.is_file_access
            and can_prompt
            and all(result.status in _UNAUDITED for result in failed)
        ):
            return make_ask_decision(f"opening skill {worst.skill_hash}", reason)
        return make_block_decision(
            f"skill {worst.skill_hash}", reason, command.format(hash=worst.skill_hash)
        )
    if request.weakens_guard:
        reason = "it changes which skills may load, which is for the user to decide"
        if can_prompt:
            return make_ask_decision("a command", reason)
        return HookDecision(
            "block", f"SkillAuditor blocked a command: {reason}. Ask the user to run it."
        )
    if request.has_unresolved_skill:
        reason = "its directory was not found, so it was not checked"
        if can_prompt:
            return make_ask_decision("a skill", reason)
        return make_block_decision("a skill", reason, "scan")
    minimum_trust = TRUST_LEVELS.index(confirm_below) if confirm_below else 0
    for check in checks:
        result = check.result
        # A local approval already counts as a confirmation.
        if not check.is_locally_approved and TRUST_LEVELS.index(result.trust) < minimum_trust:
            subject = f"skill {result.skill_hash}"
            reason = (
                f"its trust level is {result.trust}, and guard.confirm_below is {confirm_below}"
            )
            if can_prompt:
                return make_ask_decision(subject, reason)
            reason += ", but no confirmation can be asked for here"
            return make_block_decision(subject, reason, f"verify --hash {result.skill_hash}")
    return PASS_DECISION


def make_block_decision(subject: str, reason: str, command: str) -> HookDecision:
    """Build a block whose message tells the user to run `skillauditor <command>`."""
    return HookDecision(
        "block", f"SkillAuditor blocked {subject}: {reason}. {_RUN_INSTRUCTION} {command}"
    )


def make_ask_decision(subject: str, reason: str) -> HookDecision:
    """Build a decision that asks the user to confirm `subject`."""
    return HookDecision("ask", f"SkillAuditor asks you to confirm {subject}: {reason}.")
