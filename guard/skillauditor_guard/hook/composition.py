"""Applies the composition rules to a load that passed authorization."""

import time
from collections.abc import Iterable

from skillauditor import Config
from skillauditor_guard.hook.decision import HookDecision, make_ask_decision, make_block_decision
from skillauditor_guard.hook.protocol import HookEvent
from skillauditor_guard.policy.composition import SkillPermissions, check_composition
from skillauditor_guard.state.session_log import open_session_log


def get_session_id(event: HookEvent, project: str) -> str:
    """Return the event's session ID. Without one, a project's loads on one day form a session."""
    session_id = event.get("session_id")
    return (
        session_id
        if isinstance(session_id, str) and session_id
        else f"{project} {time.strftime('%F')}"
    )


def apply_composition_rules(
    decision: HookDecision,
    config: Config,
    skills: Iterable[SkillPermissions],
    *,
    host: str,
    session_id: str,
    can_prompt: bool,
) -> HookDecision:
    """Return `decision` or a stricter one.

    A prompt repeats at every load, because hosts do not report the user's response.
    """
    with open_session_log(config.home, host, session_id) as loaded:
        capabilities = list(loaded)
        prompts = [decision.reason] if decision.action == "ask" else []
        for skill in skills:
            violations = check_composition(skill, capabilities, strict=config.guard.strict)
            if serious := [violation for violation in violations if violation.action != "note"]:
                subject = f"skill {skill.identity}"
                reason = "; ".join(
                    f"{violation.why} [{violation.rule}]" for violation in serious[:4]
                )
                if serious[0].action == "block":
                    return make_block_decision(subject, reason, "scan")
                if not can_prompt:
                    return make_block_decision(
                        subject, f"{reason}; no confirmation can be asked for here", "scan"
                    )
                prompts.append(make_ask_decision(subject, reason).reason)
            capabilities.append(skill.capabilities)
        loaded += capabilities
    return HookDecision("ask", " ".join(prompts)) if prompts else decision
