"""The explorer's request handlers and response headers."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from importlib.resources import files
from importlib.resources.abc import Traversable

from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from skillauditor.errors import ConfigError
from skillauditor.records import SAFE
from skillauditor.reports.models import decode_cid, encode_cid
from skillauditor.util.text import parse_address, parse_hash, to_hex
from skillauditor_indexer.api import models, serializers
from skillauditor_indexer.api.errors import NotFoundError
from skillauditor_indexer.api.queries.repository import SkillRepository
from skillauditor_indexer.api.serializers import LogEntry, SkillSerializer
from skillauditor_indexer.server.http_messages import ICON_FILE, make_response, parse_query
lazy from skillauditor_indexer.explorer.render import render_template

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",  # A cached page could hide a revocation.
}


class ExplorerRoutes:
    """The explorer's pages."""

    def __init__(self, repository: SkillRepository) -> None:
        self._repository = repository

    def get_handlers(self) -> dict[str, Callable[[Request], Awaitable[Response]]]:
        """Return the handler for each path."""
        return {
            "/": self._render_skill_list,
            "/skills/{hash}": self._render_skill,
            "/auditors": self._render_auditors,
            "/status": self._render_status,
            "/explorer.css": partial(
                _serve_asset, files(__package__) / "static/explorer.css", "text/css"
            ),
            "/icon.svg": partial(_serve_asset, ICON_FILE, "image/svg+xml"),
        }

    async def _render_skill_list(self, request: Request) -> Response:
        query = replace(parse_query(request, models.SkillQuery), cursor=None)
        with suppress(ConfigError):  # A full hash has a page even if it is not listed.
            return RedirectResponse(f"/skills/{to_hex(parse_hash(query.q))}", 303)
        if query.auditor:
            query.auditor = serializers.format_address(parse_address(query.auditor))
        page = await self._repository.fetch_skill_page(query)
        auditors = [
            auditor.address for auditor in (await self._repository.fetch_auditors()).auditors
        ]
        return _render_page(
            "skills",
            sync=self._get_sync_status(page.as_of),
            query=query,
            page=page,
            auditor_addresses=auditors,
        )

    async def _render_skill(self, request: Request) -> Response:
        serializer = await self._repository.fetch_skill(parse_hash(request.path_params["hash"]))
        skill = serializer.to_detail(None)
        audit = _select_audit(serializer, request.query_params.get("report"))
        has_report = audit and audit.record.report in serializer.snapshot.metadata_by_report
        return _render_page(
            "skill",
            200 if skill.history else 404,
            sync=self._get_sync_status(skill.as_of),
            skill=skill,
            audit=audit and serializers.serialize_event(audit),
            report=await self._repository.fetch_report(audit.record.report)
            if audit and has_report
            else None,
            stored_report_cids={
                encode_cid(digest) for digest in serializer.snapshot.metadata_by_report
            },
            burned={serializers.format_address(burn.auditor) for burn in serializer.snapshot.burns},
            approval_count=sum(
                stamp.code == SAFE for stamp in serializer.onchain_decision.standing_entries
            ),
            record_count=len(serializer.snapshot.history),
            origin=str(request.base_url).rstrip("/"),
        )

    async def _render_auditors(self, request: Request) -> Response:
        response = await self._repository.fetch_auditors()
        return _render_page(
            "auditors", sync=self._get_sync_status(response.as_of), auditors=response.auditors
        )

    async def _render_status(self, request: Request) -> Response:
        status = await self._repository.fetch_status()
        return _render_page("status", sync=status.logs[0], status=status)

    def _get_sync_status(self, as_of: models.AsOf) -> dict[str, object]:
        """Return the registry's synchronization state at the block `as_of`."""
        state = serializers.get_sync_state(self._repository.config, as_of.time, time.time())
        return {"state": state, "block": as_of.block, "time": as_of.time}


def render_error_page(error: HTTPException) -> Response:
    """Render `error` as an HTML page."""
    status = HTTPStatus(error.status_code)
    response = _render_page("error", status, sync=None, status=status, detail=error.detail)
    response.headers.update(error.headers or {})
    return response


def is_browser_request(request: Request) -> bool:
    """Return whether `request` accepts HTML and is outside the API's paths."""
    accept_header = request.headers.get("accept", "")
    return "text/html" in accept_header and not request.scope["path"].startswith("/v1/")


def _select_audit(serializer: SkillSerializer, cid: str | None) -> LogEntry | None:
    """Return the stamp of the report `cid`, or by default the worst standing stamp."""
    newest_first = serializer.stamps[::-1]
    candidates = [
        entry for entry in serializer.get_standing_entries() if entry in newest_first
    ] + newest_first
    if not cid:
        return candidates[0] if candidates else None
    digest = decode_cid(cid)
    for entry in candidates:
        if entry.record.report == digest:
            return entry
    raise NotFoundError("no stamp of this skill names that report")


def _render_page(template: str, status_code: int = 200, /, **values: object) -> Response:

    return HTMLResponse(render_template(template, values), status_code, _HEADERS)


async def _serve_asset(file: Traversable, media_type: str, request: Request) -> Response:
    return make_response(request, file.read_bytes(), media_type)
