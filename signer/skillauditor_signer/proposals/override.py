"""The operator's review. It is stored in the report, so a stamp and its report always agree."""

import msgspec

from skillauditor.errors import ConfigError
from skillauditor.records import VERDICTS, Verdict
from skillauditor.reports.models import Report, Review


def apply_review(
    report: Report, verdict: Verdict | None, score: int | None, note: str | None
) -> Report:
    """Return `report` with the review, or validate its existing review if no value is passed.

    Raises:
        ConfigError: `score` is out of range, or a more favorable review has no `note`.
    """
    if verdict is None and score is None and note is None:
        review = report.review
    else:
        current_verdict, current_score = report.outcome
        score = current_score if score is None else score
        review = Review(verdict or current_verdict, score, (note or "").strip())
    if review is None:
        return report
    if not 0 <= review.score <= 100:
        raise ConfigError(f"the score must be from 0 to 100, not {review.score}")
    is_more_favorable = VERDICTS.index(review.verdict) > VERDICTS.index(report.verdict)
    if (is_more_favorable or review.score > report.overall_score) and not review.note:
        raise ConfigError(
            f"the report says {report.verdict} {report.overall_score}; to stamp it "
            f"{review.verdict} {review.score}, give the reason with --note"
        )
    return msgspec.structs.replace(report, review=review)
