"""Decides when an audit is retried and when it is abandoned."""

from datetime import timedelta
from typing import Literal, NamedTuple

from skillauditor.reports.models import Report
from skillauditor_pipeline.verdict import is_flagged

MAX_ATTEMPTS = 10
MAX_RETRY_DELAY_SECONDS = 3600

RetryAction = Literal["attempt", "final_attempt", "close", "abandon"]
"""The report of a `final_attempt` stands, except after an outage. `close` runs no pipeline."""


class RetryReason(NamedTuple):
    """The reason that an attempt must be repeated."""

    message: str
    is_outage: bool = False
    """A server was unavailable and the attempt cost nothing, so a paid audit retries forever."""


def get_retry_reason(report: Report) -> RetryReason | None:
    """Return the reason to retry, or None if `report` is final, as any flagged report is."""
    failed_stages = report.coverage.failed_stages
    causes = {stage.cause for stage in failed_stages}
    # Any permanent failure is final. Otherwise a skill could gain retries by stalling a stage.
    if not failed_stages or None in causes or is_flagged(report):
        return None
    # A model that consumed tokens was available and billed, so the skill may cause the failure.
    has_model_usage = any(usage.input_tokens for usage in report.usage)
    return RetryReason(str(failed_stages[0].failure), causes == {"outage"} and not has_model_usage)


def get_retry_action(attempt_count: int, outage_count: int, *, is_paid: bool) -> RetryAction:
    """Return the next action. Only a free audit is abandoned; a paid one must get a report."""
    if not is_paid:
        return "attempt" if attempt_count < MAX_ATTEMPTS else "abandon"
    remaining_attempts = MAX_ATTEMPTS - (attempt_count - outage_count)
    return (
        "attempt"
        if remaining_attempts > 1
        else "final_attempt"
        if remaining_attempts == 1
        else "close"
    )


def get_retry_delay(attempt_count: int) -> timedelta:
    """Return the exponential backoff after `attempt_count` attempts."""
    return timedelta(seconds=min(2 ** min(attempt_count, 20), MAX_RETRY_DELAY_SECONDS))
