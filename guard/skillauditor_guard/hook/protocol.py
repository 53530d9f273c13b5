"""The interface that each host adapter implements."""

import typing
from collections.abc import Sequence
from typing import Any, NamedTuple

type HookEvent = dict[str, Any]


class LoadRequest(NamedTuple):
    """What an event is about to load."""

    skill_directories: Sequence[str] = ()
    has_unresolved_skill: bool = False
    """Whether the event names a skill that was not found and is not built in."""
    can_prompt: bool = False
    bundled_directories: Sequence[str] = ()
    """The host's own skills among `skill_directories`. Only revoked or unsafe ones are blocked."""
    is_file_access: bool = False
    """Whether a general tool opens the SKILL.md, as it also does when a user edits the skill."""
    weakens_guard: bool = False
    """Whether the event runs a SkillAuditor command that would let more skills load."""


class HostAdapter(typing.Protocol):
    """A module that translates one host's events and responses."""

    def parse_event(self, event: HookEvent, project: str) -> LoadRequest:
        """Return what `event` would load. Raise an exception for an unsupported event."""

    def build_response(self, event: HookEvent, action: str, reason: str) -> HookEvent:
        """Build the host's response for `action`, which is `ask` or `block`."""


def get_string_field(event: HookEvent, *keys: str) -> str:
    """Return the string at the nested `keys`. Raise `ValueError` if it has another type."""
    value: Any = event
    for key in keys:
        value = value[key]
    if not isinstance(value, str):
        raise ValueError(f"event field {'.'.join(keys)} is {type(value).__name__}, not a string")
    return value


def build_claude_response(event: HookEvent, action: str, reason: str) -> HookEvent:
    """Build a response in Claude Code's format, which Codex also uses."""
    if event["hook_event_name"] != "PreToolUse":
        return {"decision": "block", "reason": reason}
    return {
        "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": "ask" if action == "ask" else "deny",
            "permissionDecisionReason": reason,
        }
    }
