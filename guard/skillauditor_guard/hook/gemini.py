"""Adapter for Gemini CLI. A typed `/skill` also calls `activate_skill`, so one event suffices."""

import os

from skillauditor_guard.discovery.roots import NO_EXTRA_DIRECTORIES
from skillauditor_guard.hook.protocol import HookEvent, LoadRequest, get_string_field
lazy from skillauditor_guard.discovery import candidates
lazy from skillauditor_guard.hook.file_access import build_file_request

BUILTIN_SKILLS = ("skill-creator", "antigravity-support")
_FILE_TOOL_FIELDS = {"read_file": "file_path", "run_shell_command": "command"}


def parse_event(event: HookEvent, project: str) -> LoadRequest:
    """Return what `event` would load. Raise `ValueError` for an unsupported event."""
    if event["hook_event_name"] != "BeforeTool":
        raise ValueError(f"unsupported Gemini CLI event {event['hook_event_name']!r}")
    tool = get_string_field(event, "tool_name")
    if tool == "activate_skill":
        name = get_string_field(event, "tool_input", "name")
        directories = candidates.find_gemini_candidates(name, project)
        return LoadRequest(
            directories, not directories and name not in BUILTIN_SKILLS, can_prompt=True
        )
    if not (field := _FILE_TOOL_FIELDS.get(tool)):
        return LoadRequest()

    cwd = os.path.join(project, event["tool_input"].get("dir_path") or "")
    arguments = {field: get_string_field(event, "tool_input", field)}
    return build_file_request(
        "gemini", cwd, lambda: ([project], NO_EXTRA_DIRECTORIES), can_prompt=True, **arguments
    )


def build_response(event: HookEvent, action: str, reason: str) -> HookEvent:
    """Build Gemini CLI's response for `action`, which is `ask` or `block`."""
    if action == "ask":
        return {"decision": "ask", "reason": reason, "systemMessage": reason}
    return {"decision": "deny", "reason": reason}
