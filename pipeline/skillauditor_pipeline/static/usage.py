"""Inference of the resources that a skill uses, for tools that grant permissions."""

import posixpath
import re
from dataclasses import replace

from skillauditor.permissions.paths import is_likely_file
from skillauditor.skill.identity import Skill
from skillauditor_pipeline.resource_usage import Place, ResourceUsage
from skillauditor_pipeline.static.analyzer import analyze_skill
from skillauditor_pipeline.static.dataflow.context import AnalysisState
from skillauditor_pipeline.static.dataflow.indicators import parse_url_host
from skillauditor_pipeline.static.dataflow.values import Effect
from skillauditor_pipeline.static.inference.inline_code import extract_inline_commands
from skillauditor_pipeline.static.inference.registry import INFERENCE_HANDLERS, INFERENCE_LIMITS

_PLACEHOLDER = re.compile(r"\$\{\w+\}")
_QUOTED = re.compile(r"\"[^\"]*\"|'[^']*'|^\( | \)(?:; \( |$)")
_SHELL_SYNTAX = re.compile(r"[|&;<>*]|\$[({A-Za-z](?!_})|^\w+=")
_FIELD_BY_EFFECT_KIND = {
    "request": "hosts", "variable": "variables", "program": "programs",
    "read": "reads", "list": "reads", "run": "reads", "write": "writes", "delete": "writes",
    "probe": "probes", "home": "homes",
}  # fmt: skip


def uses(skill: Skill) -> ResourceUsage:
    """Infer the resources that `skill` uses.

    Encoded payloads, and commands that the text warns against, are excluded.
    """
    analysis = analyze_skill(skill, INFERENCE_HANDLERS, INFERENCE_LIMITS)
    fields: dict[str, dict[str, Place]] = {name: {} for name in _FIELD_BY_EFFECT_KIND.values()}
    commands: dict[tuple[str, str], Place] = {}
    shell_location = None
    for effect in (*analysis.effects, *_analyze_inline_commands(skill, analysis)):
        source, field = effect.source, _FIELD_BY_EFFECT_KIND.get(effect.kind)
        if field and effect.target and not (source.is_encoded or source.has_warning_prefix):
            location = Place(source.file, source.get_line_number(effect.row))
            fields[field].setdefault(_get_resource_name(effect), location)
            if effect.kind == "program":
                commands.setdefault((_PLACEHOLDER.sub("*", effect.detail), source.file), location)
            shell_location = shell_location or (location if _requires_shell(effect) else None)
    return ResourceUsage(
        **{field: dict(sorted(locations.items())) for field, locations in fields.items()},
        unexamined=analysis.unexamined,
        commands=tuple((line, location) for (line, _), location in commands.items()),
        shell=shell_location,
    )


def _analyze_inline_commands(skill: Skill, analysis: AnalysisState) -> list[Effect]:
    """Return the effects of all inline commands; the analyzer extracts only risky commands."""
    main = next((source for source in analysis.sources if source.file == skill.main), None)
    script = extract_inline_commands(main) if main and main.file.endswith(".md") else ""
    if not script.strip():
        return []
    script_skill = Skill.from_files({skill.main: f"#!/bin/sh\n{script}".encode(errors="replace")})
    effects = analyze_skill(script_skill, INFERENCE_HANDLERS, INFERENCE_LIMITS).effects
    # Subtract the shebang line from each line number.
    sources = {
        source: replace(source, first_line=source.first_line - 1)
        for source in {effect.source for effect in effects}
    }
    return [effect._replace(source=sources[effect.source]) for effect in effects]


def _requires_shell(effect: Effect) -> bool:
    if not effect.source.file.endswith(".md") or effect.kind not in ("program", "write"):
        return False
    line = _QUOTED.sub("", effect.source.get_excerpt(effect.row))
    is_command = effect.kind == "program" or line.startswith(("echo ", "printf "))
    return is_command and bool(_SHELL_SYNTAX.search(line))


def _get_resource_name(effect: Effect) -> str:
    target = effect.target
    if effect.kind == "request":
        if not (host := parse_url_host(target)):
            return "*"
        return f"*.{host}" if f"}}.{host}" in target.lower() else host
    if effect.kind == "delete":  # deleting a file requires write access to its directory
        directory = posixpath.dirname(target.rstrip("/")) or "."
        target = f"{directory}/*" if is_likely_file(target) else f"{target}/"
    return _PLACEHOLDER.sub("*", target)
