"""Publish reports, stamp their verdicts in the registry and register the skills' names.

If it is interrupted, run it again: it finishes the remaining steps, and repeats none.
"""

import argparse

from skillauditor.errors import ConfigError, ReportError
from skillauditor.reports.models import MAX_REPORT_BYTES, Report, decode_report
from skillauditor_cli.options import add_review_options
from skillauditor_cli.signing_options import add_workflow_options, create_workflow
from skillauditor_signer.proposals.override import apply_review


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add("reports", nargs="+", metavar="REPORT", help="a file that audit wrote")
    add_review_options(parser)
    add("--no-name", action="store_true", help="leave the ENS name for a later run")
    add_workflow_options(parser)


def run(args: argparse.Namespace) -> int:
    """Stamp the reports, and return the exit code."""
    reports: dict[str, Report] = {}
    for path in args.reports:
        report = apply_review(_read_report(path), args.verdict, args.score, args.note)
        if reports.setdefault(report.skill_hash, report) != report:
            raise ConfigError(f"{path} is a second, different report on {report.skill_hash}")
    workflow = create_workflow(args, register_names=not args.no_name)
    print(*workflow.stamp_reports(reports.values(), over_revocation=args.over_revocation), sep="\n")
    return 0


def _read_report(path: str) -> Report:
    with open(path, "rb") as file:
        try:
            return decode_report(file.read(MAX_REPORT_BYTES + 1))
        except ReportError as error:
            raise ReportError(f"{path}: {error}") from error
