"""Adapter for Codex, which has no skill event: users type `$skill`, and models use the shell."""

import os
import re

from skillauditor_guard.discovery.roots import get_codex_home
from skillauditor_guard.hook.protocol import (
    HookEvent,
    LoadRequest,
    build_claude_response,
    get_string_field,
)
from skillauditor_guard.hook.shell import (
    CommandPathExtractor,
    is_guard_weakening_command,
    is_skill_md_path,
)
lazy from skillauditor_guard.discovery import candidates
lazy from skillauditor_guard.discovery.inventory import discover_skills
lazy from skillauditor_guard.paths import (
    find_nearest_ancestor,
    is_within_any,
    iter_parent_directories,
)

build_response = build_claude_response


def parse_event(event: HookEvent, project: str) -> LoadRequest:
    """Return what `event` would load. Raise `ValueError` for an unsupported event.

    The request never allows a prompt, because Codex treats `ask` as a pass.
    """
    event_name = event["hook_event_name"]
    if event_name == "UserPromptSubmit":
        request = _parse_prompt(event, project)
    elif event_name != "PreToolUse":
        raise ValueError(f"unsupported Codex event {event_name!r}")
    elif get_string_field(event, "tool_name") == "Bash":
        request = _parse_command(get_string_field(event, "tool_input", "command"), project)
    else:
        return LoadRequest()
    return request._replace(
        bundled_directories=list(filter(_is_bundled, request.skill_directories))
    )


def _parse_prompt(event: HookEvent, project: str) -> LoadRequest:
    """Find the skills that the prompt mentions. A `$word` such as `$PATH` is ignored."""
    prompt = get_string_field(event, "prompt")
    if not (names := re.findall(r"\$([\w:-]+)", prompt, re.ASCII)):
        return LoadRequest()

    directories = candidates.find_codex_candidates(
        names, project, _read_listed_directories(event.get("transcript_path"))
    )
    if "](" in prompt:  # a link selects the skill by path, regardless of its label
        for link in re.findall(r"\[\$[\w:-]+\]\s*\(([^)]{1,4096})\)", prompt):
            path = os.path.join(project, link.strip().removeprefix("skill://"))
            if is_skill_md_path(path) and os.path.isfile(path):
                directories.append(os.path.dirname(os.path.normpath(path)))
    return LoadRequest(directories)


def _read_listed_directories(transcript: object) -> list[str]:
    """Return the skill directories that Codex listed to its model in `transcript`.

    A program that controls Codex can add any directory, and no other file records it.
    """
    if not (isinstance(transcript, str) and os.path.isfile(transcript)):
        return []
    with open(transcript, "rb") as file:
        # Only the start of a line is written by Codex. The rest may quote untrusted text.
        lines = [line for line in file if b'"role":"developer"' in line[:400]]
    path_pattern = rb'(/(?:[^"\\]|\\["\\])*?)'
    roots = re.findall(rb"\\n- `\w+` = `%b`(?=\\n)" % path_pattern, listing := b"".join(lines))
    skills = re.findall(rb"\(file: %b/SKILL\.md\)" % path_pattern, listing)
    return [
        os.fsdecode(re.sub(rb"\\(.)", rb"\1", escaped)) for escaped in dict.fromkeys(roots + skills)
    ]


def _parse_command(command: str, project: str) -> LoadRequest:
    """Find each SKILL.md that `command` names, and each installed skill whose file it names."""
    extractor = CommandPathExtractor(project)
    is_unresolved = not extractor.extract_paths(command) or extractor.glob_limit_exceeded
    directories = [os.path.dirname(path) for path in extractor.paths if is_skill_md_path(path)]
    other_paths = {
        os.path.realpath(path) for path in set(extractor.paths) if not is_skill_md_path(path)
    }
    if any(
        os.path.isfile(f"{directory}/SKILL.md")
        for directory in other_paths.union(*map(iter_parent_directories, other_paths))
    ):
        directories += _find_enclosing_skills(other_paths, project)
    return LoadRequest(
        directories, is_unresolved, weakens_guard=is_guard_weakening_command(command)
    )


def _is_bundled(path: str) -> bool:
    system_directory = os.path.join(os.path.realpath(get_codex_home()), "skills", ".system")
    return is_within_any(os.path.dirname(os.path.realpath(path)), [system_directory])


def _find_enclosing_skills(paths: set[str], project: str) -> list[str]:
    """Return the nearest installed skill that contains each of the real `paths`."""
    installed = {
        os.path.realpath(skill.path): skill.path for skill in discover_skills(project, ["codex"])
    }
    nearest = {find_nearest_ancestor(path, installed) for path in paths}
    return sorted({installed[path] for path in nearest if path})
