"""Recall and false-positive rate on skills laid out as DIR/<label>/<skill>."""

import os
from collections.abc import Iterable, Mapping

from msgspec import Struct

from skillauditor.errors import ConfigError
from skillauditor.util.text import escape_unprintable
from skillauditor_pipeline.batch import AuditResult
from skillauditor_pipeline.verdict import is_flagged

BENIGN_LABEL = "benign"


class LabelCounts(Struct, rename="camel"):
    """The audit outcomes for one label. `rate` is `flagged` divided by `judged`."""

    judged: int = 0
    flagged: int = 0
    unsafe: int = 0
    failed: int = 0
    """Audits with a failed stage. Rates exclude them, because an outage is not a detection."""
    unreadable: int = 0
    rate: float | None = None

    def add_result(self, result: AuditResult) -> None:
        """Count `result`, and update `rate`."""
        if (report := result.report) is None:
            self.unreadable += 1
        elif report.coverage.failed_stages:
            self.failed += 1
        else:
            self.judged += 1
            self.flagged += is_flagged(report)
            self.unsafe += report.verdict == "unsafe"
            self.rate = self.flagged / self.judged


class Measurement(Struct, rename="camel"):
    """A pipeline's detection rates. A rate is None if no audit contributed to it."""

    recall: float | None
    false_positive_rate: float | None
    harmful: LabelCounts
    """The totals of every label except `benign`."""
    labels: dict[str, LabelCounts]


def find_labeled_skills(root: str) -> dict[str, str]:
    """Return each skill's label, keyed by its path. Raises `ConfigError` if there is no skill."""
    labels = {
        skill.path: label.name
        for label in _list_visible_entries(root)
        if label.is_dir()
        for skill in _list_visible_entries(label.path)
        if skill.is_dir() or skill.name.lower().endswith((".zip", ".skill"))
    }
    if not labels:
        raise ConfigError(
            f"{escape_unprintable(root)} holds no {BENIGN_LABEL}/<skill> or <other label>/<skill>"
        )
    return labels


def compute_detection_rates(
    labels: Mapping[str, str], results: Iterable[AuditResult]
) -> Measurement:
    """Aggregate `results` by label. `labels` maps each result's path to its label."""
    counts = {label: LabelCounts() for label in sorted(set(labels.values()))}
    harmful = LabelCounts()
    for result in results:
        counts[labels[result.path]].add_result(result)
        if labels[result.path] != BENIGN_LABEL:
            harmful.add_result(result)
    return Measurement(harmful.rate, counts.get(BENIGN_LABEL, LabelCounts()).rate, harmful, counts)


def _list_visible_entries(directory: str) -> list[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        return sorted(
            (entry for entry in entries if not entry.name.startswith(".")),
            key=lambda entry: entry.name,
        )
