"""Infers the minimum permissions that a skill needs from its resource usage."""

import ipaddress
import re
from collections.abc import Iterator
from contextlib import suppress

from skillauditor.permissions import ANY, validators
from skillauditor.permissions.hosts import normalize_host_rule, split_host_rule
from skillauditor.skill.identity import Skill
from skillauditor_pipeline.manifest.hosts import find_configured_hosts, find_literal_hosts
from skillauditor_pipeline.manifest.paths import infer_path_requirements, remove_covered_paths
from skillauditor_pipeline.manifest.programs import infer_program_requirements, iter_scripts
from skillauditor_pipeline.manifest.requirement import Requirement, try_parse_value
from skillauditor_pipeline.resource_usage import Place, ResourceUsage

# The sandbox, the shell or the agent's host sets these variables, so they need no grant.
_AMBIENT_VARIABLE = re.compile(
    r"PATH|HOME|PWD|OLDPWD|TMPDIR|LANG|LC_\w+|ARGUMENTS|XDG_\w+|CLAUDE_\w+|SKILL|_given"
)
_HTTP_CLIENT = re.compile(
    rb"urllib\.request|http\.client|\b(?:import|from) (?:requests|httpx|aiohttp|urllib3)\b"
    rb"|[\"'](?:node:)?https?[\"']\)?;?\s|HTTP::Tiny|Net::HTTP|LWP::"
)


def infer_requirements(skill: Skill, usage: ResourceUsage) -> list[Requirement]:
    """Return sorted, distinct requirements, without paths that another requirement covers.

    A path inside a sensitive class gets a `review_reason`, so the draft does not grant it.
    """
    program_requirements = list(infer_program_requirements(skill, usage))
    requirements = [
        *infer_path_requirements(skill, usage, program_requirements),
        *_infer_host_requirements(skill, usage),
        *program_requirements,
        *(
            Requirement(
                "env", name, location, "it changes how programs load" if name[:3] == "LD_" else None
            )
            for name, location in usage.variables.items()
            if try_parse_value(validators.validate_variable_name, name)
            and not _AMBIENT_VARIABLE.fullmatch(name)
        ),
    ]
    first_occurrences = {
        (requirement.kind, requirement.value): requirement for requirement in reversed(requirements)
    }
    return remove_covered_paths(
        sorted(
            first_occurrences.values(),
            key=lambda requirement: (requirement.kind, requirement.value),
        )
    )


def _infer_host_requirements(skill: Skill, usage: ResourceUsage) -> Iterator[Requirement]:
    for name, location in usage.hosts.items():
        if "*" in name:
            rule = try_parse_value(normalize_host_rule, name) or ANY
            yield Requirement("host", rule, location, "known only at run time: name the host")
        elif host := try_parse_value(normalize_host_rule, name):
            pattern = rb"//" + re.escape(host.encode()) + rb"(:\d{1,5})?(?![\w.-])"
            for port in set(re.findall(pattern, skill.files.get(location.file, b""), re.I)) or {
                b""
            }:
                yield from _make_host_requirements(host + port.decode(), location)
    has_unresolved_request = not usage.hosts and (
        {"curl", "wget"} & usage.programs.keys()
        or any(_HTTP_CLIENT.search(content) for _, content in iter_scripts(skill))
    )
    if has_unresolved_request or any("*" in name for name in usage.hosts):
        for address, location in (*find_configured_hosts(skill), *find_literal_hosts(skill, usage)):
            yield from (
                requirement._replace(is_heuristic=True)
                for requirement in _make_host_requirements(address, location)
            )


def _make_host_requirements(address: str, location: Place) -> Iterator[Requirement]:
    if rule := try_parse_value(normalize_host_rule, address):
        yield Requirement(
            "host",
            rule,
            location,
            "a local address" if _is_local(split_host_rule(rule)[0]) else None,
        )


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        return not ipaddress.ip_address(host.strip("[]")).is_global
    return "." not in host or host.endswith((".localhost", ".local", ".internal"))
