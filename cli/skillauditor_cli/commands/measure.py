"""Measure a pipeline on DIR/benign/<skill> and DIR/<any other label>/<skill>.

A skill is flagged if it has a high or critical finding, or a score under 70. Audits in which a
stage failed, and skills that cannot be read, are excluded from both rates.
"""

import argparse
import os

import msgspec
from tqdm import tqdm

from skillauditor.errors import ConfigError
from skillauditor.util.text import escape_unprintable
from skillauditor_pipeline.batch import audit_skills
from skillauditor_pipeline.evaluation import (
    BENIGN_LABEL,
    LabelCounts,
    compute_detection_rates,
    find_labeled_skills,
)


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `measure` to `parser`."""
    add = parser.add_argument
    add("directory", metavar="DIR", help="contains a directory of skills for each label")
    add("--pipeline", action="append", default=[], metavar="P", help="as for audit")
    add("--json", action="store_true", help="print one JSON object")
    add("--jobs", type=int, default=os.cpu_count(), metavar="N", help="default: all cores")
    add("--fresh", action="store_true", help="do not reuse finished audits")


def run(args: argparse.Namespace) -> int:
    """Audit the labeled skills, print the detection rates, and return the exit code."""
    if args.jobs < 1:
        raise ConfigError("--jobs must be 1 or more")
    labels = find_labeled_skills(args.directory)
    audits = audit_skills(list(labels), args.pipeline, jobs=args.jobs, ignore_cache=args.fresh)
    result = compute_detection_rates(
        labels, tqdm(audits, total=len(labels), unit=" skills", delay=1, leave=False)
    )
    if args.json:
        print(msgspec.json.encode(result).decode())
        return 0
    rows = [["label", "judged", "flagged", "rate", "unsafe", "failed", "unreadable"]]
    for label, counts in result.labels.items():
        cells = (
            counts.judged,
            counts.flagged,
            _format_rate(counts),
            counts.unsafe,
            counts.failed,
            counts.unreadable,
        )
        rows.append([escape_unprintable(label, 40), *map(str, cells)])
    width = max(len(row[0]) for row in rows)
    for label, *values in rows:
        print(label.ljust(width), *(cell.rjust(10) for cell in values))
    benign = result.labels.get(BENIGN_LABEL, LabelCounts())
    print()
    for name, counts in (("Recall", result.harmful), ("False-positive rate", benign)):
        excluded_count = counts.failed + counts.unreadable
        totals = f"{counts.flagged} of {counts.judged}; {excluded_count} counted apart"
        print(f"{name}: {_format_rate(counts)} ({totals})")
    return 0


def _format_rate(counts: LabelCounts) -> str:
    return "none" if counts.rate is None else f"{counts.rate:.1%}"
