"""Routes that report an audit's progress. The audit ID is the only credential."""

from contextlib import suppress
from typing import Any

import msgspec
from sqlalchemy import Engine
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from skillauditor.errors import SkillAuditorError
from skillauditor.reports import models as reports
from skillauditor_indexer.server.http_messages import make_json_response, parse_query
from skillauditor_intake.approvals import ApprovalQueue
from skillauditor_intake.db.submissions import SubmissionRow, get_submission


class _LogQuery(msgspec.Struct):
    since: int = 0


class AuditRoutes:
    """Handlers of `/v1/audits`, which raise a 404 ApiError for an unknown ID."""

    def __init__(self, engine: Engine, approvals: ApprovalQueue) -> None:
        self._engine = engine
        self._approvals = approvals

    def build_routes(self) -> list[Route]:
        """Return the routes."""
        return [
            Route("/v1/audits/{id}", self.get_audit),
            Route("/v1/audits/{id}/logs", self.get_logs),
        ]

    def get_audit(self, request: Request) -> Response:
        """Return the audit's status and, once it is complete, its report."""
        row = get_submission(self._engine, request.path_params["id"])
        content = {
            "auditId": row.id,
            "skillHash": row.skill_hash,
            "skillName": row.name,
            "status": (status := _get_status(row)),
            "tier": "pro" if row.payment else "free",
            "payment": row.payment,
            "createdAt": row.created,
        }
        if status == "failed":
            is_unpaid = row.payment == "failed"
            content["error"] = "the payment failed" if is_unpaid else "no result; submit it again"
        if status == "completed":
            content |= _serialize_result(row) | {"approval": row.approval}
            with suppress(SkillAuditorError):  # Serve the report even if the chain is down.
                content["approval"] = self._approvals.fetch_state(row)
        return make_json_response(request, content)

    def get_logs(self, request: Request) -> Response:
        """Return the audit's log lines after the timestamp `since`."""
        since = parse_query(request, _LogQuery).since
        row = get_submission(self._engine, request.path_params["id"])
        visible_lines = row.logs if row.payment in (None, "paid") else []
        logs = [line for line in visible_lines if line["ts"] > since]
        return make_json_response(
            request, {"logs": logs, "total": len(visible_lines), "status": _get_status(row)}
        )


def _get_status(row: SubmissionRow) -> str:
    """Return the audit's status, or the payment's status until the payment has settled."""
    return str(row.status if row.payment in (None, "paid") else row.payment)


def _serialize_result(row: SubmissionRow) -> dict[str, Any]:
    report = reports.decode_report(row.report)
    return {
        "completedAt": row.completed,
        "result": {"verdict": report.verdict, "score": report.overall_score},
        "findings": report.findings,
        "dimensions": report.dimensions,
        "recommendation": report.recommendation,
        "report": msgspec.Raw(row.report),
    }
