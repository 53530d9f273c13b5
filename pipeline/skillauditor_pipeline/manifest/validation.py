"""Validates a manifest against its skill: schema, content hashes and proportionality."""

import os
from typing import NamedTuple

from skillauditor.errors import ConfigError
from skillauditor.permissions import (
    ManifestError,
    Permissions,
    is_path_covered,
    parse_manifest,
    read_skill_permissions,
    suggest_manifest_entry,
)
from skillauditor.permissions.isnad import find_content_hash_errors
from skillauditor.permissions.manifests import detect_manifest_format, find_manifest_files
from skillauditor.permissions.sensitive_paths import find_undeclared_classes
from skillauditor.permissions.validators import MAX_MANIFEST_BYTES, decode_manifest
from skillauditor.reports.models import Finding, Manifest
from skillauditor.skill.frontmatter import parse_metadata
from skillauditor.skill.identity import Skill
from skillauditor.util.text import escape_unprintable
from skillauditor_pipeline.manifest.usage_check import check_against_usage
from skillauditor_pipeline.resource_usage import ResourceUsage
lazy from skillauditor_pipeline.manifest.purpose_check import check_against_purpose
lazy from skillauditor_pipeline.models import Model


class ValidationResult(NamedTuple):
    """The parsed permissions, the errors that invalidate them, and proportionality findings."""

    permissions: Permissions | None
    errors: list[str]
    findings: list[Finding]

    @property
    def passes(self) -> bool:
        """Whether the manifest is both valid and proportionate."""
        return not self.errors and all(f.severity in ("info", "low") for f in self.findings)


def read_manifest_file(path: str) -> bytes:
    """Read up to one byte more than the size limit, so that parsing rejects a larger file."""
    with open(path, "rb") as file:
        return file.read(MAX_MANIFEST_BYTES + 1)


def validate_manifest(
    skill: Skill, usage: ResourceUsage, data: bytes | None = None
) -> ValidationResult:
    """Validate the manifest in `data`, or the skill's own manifest if `data` is None.

    If SKILLAUDITOR_MODEL is set, the model also compares the grants with the skill's stated
    purpose. Raises `ConfigError` if that request fails.
    """
    try:
        permissions = read_skill_permissions(skill) if data is None else parse_manifest(data)
        if data is None and (path := find_manifest_files(skill).get("isnad")):
            data = skill.files[path]
        errors = _find_errors(skill, permissions, data)
    except ManifestError as error:
        return ValidationResult(None, [str(error)], [])
    if not permissions.source:
        errors = ["it has no manifest; draft one with `skillauditor permissions generate`"]
        if metadata_error := parse_metadata(skill).error:  # the frontmatter may contain one
            errors.append(f"{skill.main}: {metadata_error}")
        return ValidationResult(permissions, errors, [])
    findings = check_against_usage(skill, permissions, usage)
    if os.environ.get("SKILLAUDITOR_MODEL"):
        assessment = check_against_purpose(Model().session(), skill, permissions)
        if failure := next((stage.failure for stage in assessment.stages), None):
            raise ConfigError(f"the test against the stated purpose failed: {failure}")
        findings += assessment.findings
    return ValidationResult(permissions, errors, findings)


def load_attached_manifest(
    skill: Skill, usage: ResourceUsage, path: str
) -> tuple[Manifest, list[Finding]]:
    """Load an auditor's manifest for a report, together with its proportionality findings.

    The findings describe the auditor's work, so they must not lower the skill's score. Raises
    `ManifestError` if the manifest is invalid.
    """
    data = read_manifest_file(path)
    try:
        permissions = parse_manifest(data)
        errors = _find_errors(skill, permissions, data)
        # Reports store UTF-8, and a UTF-16 file may exceed the size limit after conversion.
        parse_manifest(decode_manifest(data).encode())
    except ManifestError as error:
        raise ManifestError(f"{escape_unprintable(path)}: {error}") from error
    if errors:
        raise ManifestError("\n".join(f"{escape_unprintable(path)}: {error}" for error in errors))
    manifest = Manifest(detect_manifest_format(data), decode_manifest(data))
    return manifest, check_against_usage(skill, permissions, usage)


def format_finding(finding: Finding) -> str:
    """Format a proportionality finding as one line, which the caller must escape."""
    return f"{finding.severity}: {finding.description} {finding.evidence}"


def _find_errors(skill: Skill, permissions: Permissions, data: bytes | None) -> list[str]:
    """Return the errors in a manifest that conforms to its schema."""
    errors = [
        f"{rule} is sensitive; add {suggest_manifest_entry(permissions, 'class', name)}"
        for rule, name in find_undeclared_classes(permissions)
    ]
    errors += [
        f"{rule} is never writable" for rule in permissions.write if is_path_covered("$SKILL", rule)
    ]
    if data and detect_manifest_format(data) == "isnad":
        errors += find_content_hash_errors(data, skill)
    return errors
