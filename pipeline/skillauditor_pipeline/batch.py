"""Audits skills in parallel processes, and caches the reports so that a later run resumes."""

import logging
import os
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import cache
from hashlib import sha256
from multiprocessing import get_context
from typing import NamedTuple

from skillauditor.config import get_state_home
from skillauditor.errors import ReportError, SkillAuditorError, SkillError
from skillauditor.reports import models as reports
from skillauditor.reports.models import Report
from skillauditor.skill.reader import read_skill
from skillauditor.util.atomic_write import write_file
from skillauditor_pipeline.interface import Pipeline
from skillauditor_pipeline.plugins import load_pipelines
from skillauditor_pipeline.runner import run_audit

logger = logging.getLogger(__name__)


class AuditResult(NamedTuple):
    """The report for the skill at `path`, or the error that prevented its audit."""

    path: str
    report: Report | None
    error: str | None = None


def audit_skills(
    paths: Sequence[str], pipeline_names: Sequence[str], *, jobs: int, ignore_cache: bool
) -> Iterator[AuditResult]:
    """Yield a result for each of `paths`, in order of completion.

    Raises `ConfigError` for an unknown pipeline, and `SkillAuditorError` if a worker process dies.
    """
    _load_pipelines_once(tuple(pipeline_names))  # fail before starting any worker
    ignore_interrupt = (signal.SIGINT, signal.SIG_IGN)
    worker_count = min(jobs, len(paths)) or 1
    logger.debug("auditing %d skills in %d processes", len(paths), worker_count)
    pool = ProcessPoolExecutor(worker_count, get_context("spawn"), signal.signal, ignore_interrupt)
    try:
        futures = [
            pool.submit(_audit_skill, path, tuple(pipeline_names), ignore_cache) for path in paths
        ]
        for future in as_completed(futures):
            yield future.result()
    except BrokenProcessPool as error:
        raise SkillAuditorError("a pipeline crashed its process; run again to resume") from error
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _load_pipelines_once(pipeline_names: tuple[str, ...]) -> dict[str, Pipeline]:
    return load_pipelines(pipeline_names)


def _audit_skill(path: str, pipeline_names: tuple[str, ...], ignore_cache: bool) -> AuditResult:
    pipelines = _load_pipelines_once(pipeline_names)
    try:
        skill = read_skill(path, confine=True)
        # The cache is outside the audited tree, so a skill cannot supply its own report.
        versions = [(name, pipeline.version) for name, pipeline in pipelines.items()]
        key = repr((skill.identity, skill.bytecode_paths, versions))
        cache_path = os.path.join(get_state_home(), "audits", sha256(key.encode()).hexdigest())
        with suppress(OSError, ReportError), open(cache_path, "rb") as file:
            if not ignore_cache:
                return AuditResult(path, reports.decode_report(file.read()))
        report = run_audit(skill, pipelines)
        data = reports.encode_report(report)
    except (SkillError, ReportError) as error:
        return AuditResult(path, None, str(error).removeprefix(f"{path}: "))
    if not report.coverage.failed_stages:
        write_file(cache_path, data)
    return AuditResult(path, report)
