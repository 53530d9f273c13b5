"""Adapter for Claude Code. The model uses the `Skill` tool; a typed `/skill` bypasses the tool."""

import os

from skillauditor_guard.discovery import roots
from skillauditor_guard.hook.protocol import (
    HookEvent,
    LoadRequest,
    build_claude_response,
    get_string_field,
)
lazy from skillauditor_guard.discovery import candidates
lazy from skillauditor_guard.discovery.plugins import find_claude_plugins
lazy from skillauditor_guard.discovery.subagents import (
    DEFAULT_SUBAGENT,
    find_preloaded_skills,
    get_fork_agent,
)
lazy from skillauditor_guard.hook.claude_session import ClaudeSession
lazy from skillauditor_guard.hook.file_access import build_file_request

# The tool's event does not give a skill's source. An unlisted built-in skill causes a prompt.
BUILTIN_SKILLS = (
    *("batch", "claude-api", "code-review", "debug", "fewer-permission-prompts", "init"),
    *("keybindings-help", "loop", "review", "run", "schedule", "security-review", "simplify"),
    *("dataviz", "deep-research", "doctor", "plugin-authoring", "run-skill-generator"),
    *("update-config", "verify", "workflow-authoring"),
)
_BUILTIN_SOURCES = ("builtin", "bundled")
_FILE_TOOL_FIELDS = {"Read": "file_path", "Bash": "command"}

build_response = build_claude_response


def parse_event(event: HookEvent, project: str) -> LoadRequest:
    """Return what `event` would load. Raise `ValueError` for an unsupported event."""
    event_name = event["hook_event_name"]
    if event_name == "PreToolUse":
        return _parse_tool_event(event, project)
    if event_name == "DirectoryAdded":
        ClaudeSession(event, project).add_directory(get_string_field(event, "directory"))
        return LoadRequest()
    if event_name != "UserPromptExpansion":
        raise ValueError(f"unsupported Claude Code event {event_name!r}")
    is_builtin = event.get("command_source") in _BUILTIN_SOURCES
    if is_builtin or event.get("expansion_type") == "mcp_prompt":
        return LoadRequest()
    names = [get_string_field(event, "command_name")]
    return _build_named_request(names, ClaudeSession(event, project), builtin_names=())


def _parse_tool_event(event: HookEvent, project: str) -> LoadRequest:
    tool = get_string_field(event, "tool_name")
    can_prompt = event.get("permission_mode") != "bypassPermissions"
    if tool in ("Skill", "Agent", "Task"):
        session = ClaudeSession(event, project)
        if tool == "Skill":
            names = [get_string_field(event, "tool_input", "skill")]
        else:
            names = _find_preloaded_names(event["tool_input"].get("subagent_type"), session)
        return _build_named_request(names, session, BUILTIN_SKILLS)._replace(can_prompt=can_prompt)
    if not (field := _FILE_TOOL_FIELDS.get(tool)):
        return LoadRequest()

    def get_search_scope() -> tuple[list[str], roots.ExtraDirectories]:
        session = ClaudeSession(event, project)
        return session.projects, session.extra_directories

    arguments = {field: get_string_field(event, "tool_input", field)}
    return build_file_request(
        "claude", event["cwd"], get_search_scope, can_prompt=can_prompt, **arguments
    )


def _build_named_request(
    names: list[str], session: ClaudeSession, builtin_names: tuple[str, ...]
) -> LoadRequest:
    directories, is_unresolved = [], False
    for requested in names:  # the list grows: a forked skill adds its subagent's skills
        name = requested.strip().removeprefix("/")
        matches = [
            path
            for project in session.projects
            for path in candidates.find_claude_candidates(name, project, session.extra_directories)
        ]
        directories += matches
        for directory in matches:
            names += [item for item in _find_fork_skills(directory, session) if item not in names]
        # An archive may contain a skill of this name, which only a standalone skill shadows.
        if session.has_plugin_archives:
            search_roots = [
                root
                for project in session.projects
                for root in roots.get_claude_roots(project, session.extra_directories)
            ]
            matches = matches if candidates.has_standalone_skill(name, search_roots) else []
        is_unresolved |= not (matches or name in builtin_names or _is_command(name, session))
        is_unresolved |= not session.has_command_line  # a flag may have added a skill of this name
    return LoadRequest(directories, is_unresolved)


def _find_preloaded_names(agent: str | None, session: ClaudeSession) -> list[str]:
    inline = session.get_agent_definitions()
    return [
        name
        for project in session.projects
        for name in find_preloaded_skills(
            agent or DEFAULT_SUBAGENT, project, session.extra_directories, inline
        )
    ]


def _find_fork_skills(directory: str, session: ClaudeSession) -> list[str]:
    """Return the skills preloaded by the subagent that the skill in `directory` forks into."""
    skill = roots.read_file_prefix(f"{directory}/SKILL.md")
    if b"fork" not in skill.partition(b"\n---")[0]:  # YAML is slow to import
        return []

    return _find_preloaded_names(agent, session) if (agent := get_fork_agent(skill)) else []


def _is_command(name: str, session: ClaudeSession) -> bool:
    """Return whether `name` is a single Markdown file in `commands`, which is not a skill."""
    parts = name.split(":")
    if parts[-1].lower() == "skill" or any(
        part in ("", ".", "..") or "/" in part for part in parts
    ):
        return False
    search_roots = [
        root
        for project in session.projects
        for root in roots.get_claude_roots(project, session.extra_directories, "commands")
    ]
    files = [os.path.join(root.path, *parts) for root in search_roots]
    if parts[1:] and not session.has_plugin_archives:
        owners = find_claude_plugins(lambda plugin: plugin == parts[0], session.extra_directories)
        files += [os.path.join(owner.directory, "commands", *parts[1:]) for owner in owners]
    return any(os.path.isfile(f"{file}.md") for file in files)
