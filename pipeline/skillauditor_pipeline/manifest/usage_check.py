"""The proportionality check (PE1), which compares a manifest's grants with observed usage."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from skillauditor.permissions import (
    ANY,
    ManifestError,
    Permissions,
    hosts,
    is_path_covered,
    read_skill_permissions,
    risks,
)
from skillauditor.permissions.isnad import find_content_hash_errors
from skillauditor.permissions.manifests import SKILLWARE_FILE_NAME, find_manifest_files
from skillauditor.permissions.paths import abbreviate_home
from skillauditor.permissions.sensitive_paths import (
    find_accessible_classes,
    find_undeclared_classes,
)
from skillauditor.reports.models import Finding, Severity
from skillauditor.skill.frontmatter import find_frontmatter
from skillauditor.skill.identity import Skill
from skillauditor.util.secret_names import is_secret_name
from skillauditor_pipeline.manifest import Requirement, infer_requirements
from skillauditor_pipeline.resource_usage import ResourceUsage

STAGE_NAME = "proportionality"


class _Check(NamedTuple):
    """A check, which becomes a finding if it has any `violations`."""

    severity: Severity
    description: str
    violations: Sequence[str]


def make_privilege_finding(
    severity: Severity, description: str, evidence: str, file: str | None = None
) -> Finding:
    """Create a PE1 finding of the proportionality stage."""
    return Finding(
        severity, "privilege_escalation", description, evidence, "PE1", file, source=STAGE_NAME
    )


def check_skill_manifest(skill: Skill, usage: ResourceUsage) -> list[Finding]:
    """Return the findings about the skill's own manifest, including that it is invalid."""
    files = find_manifest_files(skill)
    file = next(iter(files.values()), skill.main)
    try:
        permissions = read_skill_permissions(skill)
    except ManifestError as error:
        return [
            make_privilege_finding(
                "medium", "Its permission manifest is invalid.", str(error), file
            )
        ]
    findings = check_against_usage(skill, permissions, usage, file) if permissions.source else []
    if path := files.get("isnad"):
        description = "Its manifest's hashes are not those of its files."
        findings += [
            make_privilege_finding("medium", description, mismatch, path)
            for mismatch in find_content_hash_errors(skill.files[path], skill)
        ]
    return findings


def check_against_usage(
    skill: Skill, permissions: Permissions, usage: ResourceUsage, file: str | None = None
) -> list[Finding]:
    """Return findings in `file` for grants that are too broad, unused or missing."""
    requirements = infer_requirements(skill, usage)
    checks = [
        *_check_broad_grants(permissions),
        *_check_unused_grants(permissions, requirements, _build_search_text(skill)),
    ]
    if permissions.source != "skillware":  # that format can name variables only
        checks += _check_missing_grants(permissions, requirements)
    return [
        make_privilege_finding(severity, description, ", ".join(violations[:20]), file)
        for severity, description, violations in checks
        if violations
    ]


def _check_broad_grants(permissions: Permissions) -> Iterator[_Check]:
    undeclared = [f"{rule} ({name})" for rule, name in find_undeclared_classes(permissions)]
    broad_reads, broad_writes = map(risks.find_broad_paths, (permissions.read, permissions.write))
    executable_writes = risks.find_executable_write_rules(permissions)
    forbidden_programs = risks.find_forbidden_programs(permissions)
    yield _Check("medium", "Its manifest names a sensitive class without declaring it.", undeclared)
    yield _Check("high", "It may write a whole home or system directory.", broad_writes)
    yield _Check("high", "It may write where programs are run from.", executable_writes)
    yield _Check("medium", "It may read a whole home or system directory.", broad_reads)
    yield _Check("medium", "It may reach almost any host.", risks.find_broad_hosts(permissions))
    yield _Check("medium", "It asks for programs that escape a sandbox.", forbidden_programs)


def _check_unused_grants(
    permissions: Permissions, requirements: list[Requirement], text: bytes
) -> Iterator[_Check]:
    """Treat any mention of a name as a use, because instructions and libraries also use grants."""

    def get_values(*kinds: str) -> list[str]:
        return [requirement.value for requirement in requirements if requirement.kind in kinds]

    def filter_unmentioned(names: Sequence[str]) -> list[str]:
        return [name for name in names if name.lower().encode() not in text]

    def filter_unused_rules(rules: Sequence[str], used_paths: list[str]) -> list[str]:
        return [
            rule
            for rule in rules
            if rule not in ("$SKILL", "$TMP")
            and not any(
                is_path_covered(rule, path) or is_path_covered(path, rule) for path in used_paths
            )
            and (rule == "$WORKSPACE" or filter_unmentioned([rule.partition("/")[2] or "~/"]))
        ]

    used_classes = {name for requirement in requirements for name in requirement.sensitive_classes}
    classes = sorted(
        {
            *find_accessible_classes(permissions, "read"),
            *find_accessible_classes(permissions, "write"),
        }
        - used_classes
    )
    yield _Check("high", "It is granted sensitive classes that it is not seen to use.", classes)
    variables = filter_unmentioned(permissions.env)
    secrets = [name for name in variables if is_secret_name(name)]
    yield _Check("medium", "It is granted secret variables that it never names.", secrets)
    yield _Check(
        "low", "It is granted variables that it never names.", sorted({*variables} - {*secrets})
    )
    rules_by_host = {
        hosts.split_host_rule(rule)[0].lstrip("*."): rule for rule in permissions.hosts
    }
    unused_hosts = [rules_by_host[name] for name in filter_unmentioned(list(rules_by_host))]
    severity: Severity = "low" if ANY in get_values("host") else "medium"
    yield _Check(severity, "It is granted hosts that it never names.", unused_hosts)
    programs = [name.rpartition("/")[2] for name in permissions.programs]
    unused_programs = filter_unmentioned(
        [name for name in programs if name not in (ANY, *get_values("program"))]
    )
    yield _Check("low", "It is granted programs that it never names.", unused_programs)
    paths = filter_unused_rules(permissions.write, get_values("write")) + filter_unused_rules(
        permissions.read, get_values("read", "write")
    )
    yield _Check("low", "It is granted paths that it is not seen to use.", paths)


def _check_missing_grants(
    permissions: Permissions, requirements: list[Requirement]
) -> Iterator[_Check]:
    paths, hostnames, other = list[str](), list[str](), list[str]()
    for entry in requirements:
        if _is_granted(permissions, entry):
            continue
        evidence = f"{entry.kind} {entry.value} ({entry.location.file}:{entry.location.line})"
        if entry.sensitive_classes:
            paths.append(evidence)
        elif not (entry.review_reason or entry.is_heuristic):
            (hostnames if entry.kind == "host" else other).append(evidence)
    yield _Check("high", "It uses sensitive paths that its manifest does not grant.", paths)
    yield _Check("medium", "It contacts hosts that its manifest does not grant.", hostnames)
    yield _Check("info", "It may be denied things that it seems to use.", other)


def _is_granted(permissions: Permissions, requirement: Requirement) -> bool:
    value = requirement.value
    if requirement.kind == "host":
        return any(hosts.intersect_host_rules(value, rule) for rule in permissions.hosts)
    if requirement.kind == "program":
        names = {name.rpartition("/")[2].rstrip("0123456789.") for name in permissions.programs}
        return bool({ANY, value.rstrip("0123456789.")} & names)
    if requirement.kind in ("shell", "env"):
        return permissions.shell if requirement.kind == "shell" else value in permissions.env
    rules = permissions.write + (permissions.read if requirement.kind == "read" else ())
    return (
        set(requirement.sensitive_classes) <= set(permissions.declared)
        and any(
            is_path_covered(abbreviate_home(rule), value)
            or is_path_covered(value, abbreviate_home(rule))
            for rule in rules
        )
        and not any(is_path_covered(rule, value) for rule in permissions.denied)
    )


def _build_search_text(skill: Skill) -> bytes:
    """Return the skill's text in lower case, without its manifests, which name every grant."""
    skipped = {*find_manifest_files(skill).values(), SKILLWARE_FILE_NAME}
    parts = []
    for path, content in skill.files.items():
        frontmatter = find_frontmatter(content) if path == skill.main else None
        if path not in skipped:
            parts.append(content[frontmatter.body_offset if frontmatter else 0 :][: 2**20].lower())
    return b"\n".join(parts)
