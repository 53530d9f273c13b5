"""Examine a skill, or every skill in a tree, and write reports. Nothing in a skill is run.

The exit code is 1 only with --fail-on. If a skill cannot be audited, the exit code is 2.
"""

import argparse
import os
import sys

from msgspec.structs import replace
lazy from tqdm import tqdm

from skillauditor.errors import ConfigError
from skillauditor.reports import models as reports
from skillauditor.skill.identity import find_main_file
from skillauditor.util.atomic_write import write_file
from skillauditor.util.text import escape_unprintable
from skillauditor_cli.options import SKILL_HELP, print_warning, read_skill_argument
from skillauditor_pipeline.batch import AuditResult
from skillauditor_pipeline.output import structured
from skillauditor_pipeline.output.gitlab import GitLabThread
from skillauditor_pipeline.output.markdown import render_markdown
from skillauditor_pipeline.output.summary import render_summary
from skillauditor_pipeline.plugins import load_pipelines
from skillauditor_pipeline.runner import run_audit
from skillauditor_pipeline.source import read_source, sanitize_url
from skillauditor_pipeline.tree import SkillTree, get_skill_directory, require_outside_skills
lazy from skillauditor_pipeline.manifest.validation import format_finding, load_attached_manifest
lazy from skillauditor_pipeline.static import uses

_RENDERERS = {
    "summary": render_summary,
    "json": structured.render_json_lines,
    "sarif": structured.render_audit_sarif,
    "markdown": render_markdown,
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `audit` to `parser`."""
    add = parser.add_argument
    add("path", metavar="PATH", help=f"{SKILL_HELP}; or a tree of skills")
    add(
        "--pipeline",
        action="append",
        default=[],
        metavar="P",
        help="may be repeated (default: four-stage if SKILLAUDITOR_MODEL is set, else static)",
    )
    add("-o", "--output", metavar="REPORT", help="the report's file; for a tree, a directory")
    add("--permissions", metavar="FILE", help="a manifest to attach, in place of the skill's own")
    add("--source", metavar="URL", help="the git repository that PATH is a checkout of")
    add("--format", choices=_RENDERERS, help="default: summary, or one skill's report into a pipe")
    add("--fail-on", choices=("review_required", "unsafe"), help="exit 1 for this verdict or worse")
    add(
        "--gitlab",
        metavar="PROJECT#N",
        help="post the Markdown to an issue, or with !N a merge request",
    )
    add("--jobs", type=int, default=os.cpu_count(), metavar="N", help="default: all cores")
    add("--fresh", action="store_true", help="in a tree, do not reuse finished audits")


def run(args: argparse.Namespace) -> int:
    """Audit a skill or a tree, print the results, and return the exit code."""
    if args.jobs < 1:
        raise ConfigError("--jobs must be 1 or more")
    if args.source is not None:
        args.source = sanitize_url(args.source)
    thread = GitLabThread(args.gitlab) if args.gitlab else None
    is_tree = os.path.isdir(args.path) and not find_main_file(os.listdir(args.path))
    if is_tree and args.permissions:
        raise ConfigError("--permissions is for one skill, not a tree")
    results = _audit_tree(args) if is_tree else _audit_skill(args)
    is_piped = not (is_tree or args.output or args.format or sys.stdout.isatty())
    if not is_tree and results[0].report and (is_piped or args.format == "json"):
        sys.stdout.buffer.write(reports.encode_report(results[0].report))
    else:
        sys.stdout.write(_RENDERERS[args.format or "summary"](results))
    if thread:
        thread.post_comment(render_markdown(results))
    verdicts = {result.report.verdict if result.report else None for result in results}
    if None in verdicts:
        return 2
    return 1 if args.fail_on and verdicts & {"unsafe", args.fail_on} else 0


def _audit_skill(args: argparse.Namespace) -> list[AuditResult]:
    directory = get_skill_directory(args.path)
    require_outside_skills(args.output, [directory])
    skill, manifest = read_skill_argument(args.path, confine=True), None
    for anomaly in skill.anomalies:
        path = escape_unprintable(anomaly.path)
        print_warning(
            f"the audit does not cover {path} ({anomaly.kind}), so this copy may not verify"
        )
    if args.permissions:
        manifest, findings = load_attached_manifest(skill, uses(skill), args.permissions)
        for finding in findings:
            print_warning(
                escape_unprintable(f"{args.permissions}: {format_finding(finding)}", 1000)
            )
    source = read_source(args.source, directory, skill) if args.source else None
    report = run_audit(skill, load_pipelines(args.pipeline))
    report = replace(report, permissions=manifest, source=source)
    if args.output:
        write_file(args.output, reports.encode_report(report))
    return [AuditResult(directory, report)]


def _audit_tree(args: argparse.Namespace) -> list[AuditResult]:
    tree = SkillTree(args.path)
    audits = tree.audit(
        args.pipeline,
        jobs=args.jobs,
        ignore_cache=args.fresh,
        source_url=args.source,
        output_directory=args.output,
    )
    progress = tqdm(audits, total=tree.result_count, unit=" skills", delay=1, leave=False)
    return sorted(progress, key=lambda result: result.path)
