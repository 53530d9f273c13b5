"""Runs pipelines and builds the report. No plugin can set the identity or the verdict."""

import logging
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import msgspec
from msgspec.structs import astuple, replace

from skillauditor.errors import ConfigError
from skillauditor.reports.models import (
    SEVERITIES,
    Coverage,
    Dimensions,
    FailureCause,
    FileEntry,
    Finding,
    Frontmatter,
    PipelineVersion,
    Report,
    Stage,
)
from skillauditor.skill import frontmatter
from skillauditor.skill.identity import Skill
from skillauditor_pipeline.interface import Assessment, Pipeline
from skillauditor_pipeline.progress import reached
from skillauditor_pipeline.redaction import Redactor
from skillauditor_pipeline.structure import extract_structure
from skillauditor_pipeline.verdict import compute_verdict

logger = logging.getLogger(__name__)

# These limits bound a report's size for any skill. Omitted findings still affect the verdict.
MAX_FINDINGS = 300
MAX_TEXT_LENGTH = 500
MAX_TOTAL_FRONTMATTER_BYTES = 200_000

# The function that selects the worst value, for each field of `Dimensions`.
_SELECTORS = (min, min, max, max, min)


def run_audit(skill: Skill, pipelines: Mapping[str, Pipeline]) -> Report:
    """Run `pipelines` on `skill`, and combine their assessments into one report.

    A pipeline's `ConfigError` propagates. Any other exception becomes a failed stage.
    """
    frozen_skill = skill._replace(files=MappingProxyType(skill.files), digests=dict(skill.digests))
    named_pipelines = [(name.partition(":")[0], pipeline) for name, pipeline in pipelines.items()]
    assessments = [
        _run_pipeline(name, pipeline, frozen_skill) for name, pipeline in named_pipelines
    ]
    findings = list(dict.fromkeys(finding for result in assessments for finding in result.findings))
    redact, metadata = Redactor(), frontmatter.parse_metadata(skill)
    coverage = _compute_coverage(skill, assessments, redact)
    outcome = compute_verdict(
        findings, coverage, [result.score for result in assessments if result.score is not None]
    )

    logger.debug("audited %s: %s, %d findings", skill.identity, outcome.verdict, len(findings))

    def get_redacted_field(key: str, limit: int) -> str | None:
        return redact(metadata.get_text(key) or "", limit) or None

    return Report(
        format=1,
        skill_hash=skill.identity,
        skill_name=get_redacted_field("name", 200) or "",
        skill_version=get_redacted_field("version", 100),
        skill_description=get_redacted_field("description", 2000),
        verdict=outcome.verdict,
        overall_score=outcome.score,
        dimensions=_merge_dimensions(
            [result.dimensions for result in assessments if result.dimensions]
        ),
        recommendation=outcome.recommendation,
        findings=_select_findings(findings, redact),
        files=tuple(
            FileEntry(path, skill.digests[path], len(content))
            for path, content in sorted(skill.files.items())
        ),
        frontmatter=_collect_frontmatter(skill, redact),
        structure=extract_structure(skill, metadata, redact),
        pipelines=tuple(
            PipelineVersion(name, pipeline.version) for name, pipeline in named_pipelines
        ),
        coverage=coverage,
        usage=tuple(usage for result in assessments for usage in result.usage),
    )


def _run_pipeline(name: str, pipeline: Pipeline, skill: Skill) -> Assessment:
    reached(name)
    try:
        # Validate the types, so that a misspelled severity is not treated as a low one.
        assessment = msgspec.convert(msgspec.to_builtins(pipeline.assess(skill)), Assessment)
        if not assessment.stages:
            raise ValueError("no stage ran")
    except ConfigError:
        raise
    except Exception as error:
        # Report only the type, because the message may hold a secret that redaction would miss.
        failure = type(error).__name__
        logger.debug("pipeline %r raised %s", name, failure)
        return Assessment(
            [Stage(name, semantic=False, failure=failure, cause=_classify_failure(error))]
        )
    return assessment


def _classify_failure(error: Exception) -> FailureCause | None:
    if isinstance(error, TimeoutError | MemoryError):
        return "overrun"
    # A full disk raises a plain OSError. The skill's paths may cause the file-related subclasses.
    return "outage" if isinstance(error, ConnectionError) or type(error) is OSError else None


def _compute_coverage(
    skill: Skill, assessments: Sequence[Assessment], redact: Redactor
) -> Coverage:
    stages = dict.fromkeys(stage for result in assessments for stage in result.stages)
    unexamined = {entry.path: entry for result in assessments for entry in result.unexamined}
    return Coverage(
        stages=tuple(
            replace(stage, failure=stage.failure and redact(stage.failure, MAX_TEXT_LENGTH))
            for stage in stages
        ),
        examined=len(skill.files.keys() - unexamined.keys()),
        unexamined=tuple(
            replace(entry, reason=redact(entry.reason, 100)) for entry in unexamined.values()
        ),
    )


def _merge_dimensions(measured: Sequence[Dimensions]) -> Dimensions:
    rows = [astuple(dimensions) for dimensions in measured]
    columns = [[row[i] for row in rows if row[i] is not None] for i in range(len(_SELECTORS))]
    return Dimensions(
        *(select(column, default=None) for select, column in zip(_SELECTORS, columns, strict=True))
    )


def _select_findings(findings: list[Finding], redact: Redactor) -> tuple[Finding, ...]:
    """Return up to `MAX_FINDINGS` redacted findings, the most severe first.

    Selection is round-robin by severity and rule, so that one kind cannot displace another.
    """
    counts: dict[str, int] = {}
    ranks = {}
    for finding in findings:
        key = f"{finding.severity} {finding.rule or finding.category}"
        ranks[finding] = counts[key] = counts.get(key, 0) + 1
    selected = set(sorted(findings, key=lambda f: (ranks[f], _rank_severity(f)))[:MAX_FINDINGS])
    published = [
        replace(
            finding,
            category=finding.category[:100],
            description=redact(finding.description, MAX_TEXT_LENGTH),
            evidence=redact(finding.evidence, MAX_TEXT_LENGTH),
            rule=finding.rule and finding.rule[:100],
            file=finding.file and redact(finding.file, 300),
        )
        for finding in sorted(findings, key=_rank_severity)
        if finding in selected
    ]
    if omitted_count := len(findings) - len(published):
        published.append(
            Finding(
                "info", "report", f"{omitted_count} more findings counted, and are not listed.", ""
            )
        )
    return tuple(published)


def _rank_severity(finding: Finding) -> int:
    return -SEVERITIES.index(finding.severity)


def _collect_frontmatter(skill: Skill, redact: Redactor) -> tuple[Frontmatter, ...]:
    """Return the secret-free frontmatter, which lets a verifier undo an installer's edits."""
    entries, remaining_bytes = [], MAX_TOTAL_FRONTMATTER_BYTES
    for path, content in sorted(
        skill.files.items(), key=lambda file: (file[0].count("/"), file[0])
    ):
        if path.rpartition("/")[2].lower() == "skill.md" and (
            span := frontmatter.find_frontmatter(content)
        ):
            text = content[: span.body_offset].decode(errors="replace")
            if span.body_offset <= remaining_bytes and redact(text, len(text)) == text:
                entries.append(Frontmatter(path, text))
                remaining_bytes -= span.body_offset
    return tuple(entries)
