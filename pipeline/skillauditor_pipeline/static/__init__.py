"""The `static` pipeline, which executes nothing from the skill and never returns `safe`."""

import logging
from collections.abc import Iterable

from skillauditor.permissions import has_manifest
from skillauditor.reports.models import Finding, Stage, Unexamined
from skillauditor.skill.frontmatter import parse_metadata
from skillauditor.skill.identity import Skill
from skillauditor_pipeline.interface import Assessment
from skillauditor_pipeline.resource_usage import Place, ResourceUsage
from skillauditor_pipeline.static.analyzer import AUDIT_HANDLERS, AUDIT_LIMITS, analyze_skill
from skillauditor_pipeline.static.rules import binaries, hidden_text, metadata, prompt_injection
from skillauditor_pipeline.static.rules.code_effects import check_code_effects
from skillauditor_pipeline.static.rules.correlation import SERIOUS_SEVERITIES, correlate_findings
from skillauditor_pipeline.static.usage import uses
lazy from skillauditor_pipeline.manifest.usage_check import check_skill_manifest

__all__ = ["Place", "ResourceUsage", "Static", "uses"]

MAX_LOW_SEVERITY_REPEATS = 3

logger = logging.getLogger(__name__)


class Static:
    """The pipeline that applies the static rules."""

    version = "7"

    def assess(self, skill: Skill) -> Assessment:
        """Apply every rule to `skill`, and return the findings and the unexamined files."""
        analysis = analyze_skill(skill, AUDIT_HANDLERS, AUDIT_LIMITS)
        frontmatter, effects = parse_metadata(skill), analysis.effects
        findings = [
            *metadata.check_frontmatter(frontmatter, skill.main),
            *binaries.check_binary_files(skill),
            *check_code_effects([effect for effect in effects if not effect.source.is_encoded]),
        ]
        payload_findings = list(
            check_code_effects([effect for effect in effects if effect.source.is_encoded])
        )
        for source in analysis.sources:
            if source.is_encoded:
                payload_findings += prompt_injection.check_sentences(source, b"")
                continue
            findings += prompt_injection.check_sentences(source, skill.files[skill.main])
            findings += hidden_text.check_hidden_text(source)
            findings += metadata.check_dependencies(source)
            if source.file == skill.main:
                findings += metadata.check_declared_permissions(frontmatter, source)
        if has_manifest(skill):
            findings += check_skill_manifest(skill, uses(skill))
        findings += payload_findings
        findings = _deduplicate([*findings, *correlate_findings(findings, payload_findings)])
        logger.debug("static rules produced %d findings", len(findings))
        return Assessment(
            stages=[Stage("structural", semantic=False), Stage("static", semantic=False)],
            findings=findings,
            unexamined=[Unexamined(*entry) for entry in sorted(analysis.unexamined.items())],
        )


def _deduplicate(findings: Iterable[Finding]) -> list[Finding]:
    """Drop duplicates on a line, and limit a file's repeats of a finding that is below `high`."""
    lines_by_key: dict[tuple[object, ...], set[int | None]] = {}
    retained = []
    for finding in findings:
        key = finding.rule, finding.severity, finding.description, finding.file
        lines = lines_by_key.setdefault(key, set())
        if finding.line not in lines and (
            len(lines) < MAX_LOW_SEVERITY_REPEATS or finding.severity in SERIOUS_SEVERITIES
        ):
            lines.add(finding.line)
            retained.append(finding)
    return retained
