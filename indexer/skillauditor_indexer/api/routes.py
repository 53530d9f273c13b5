"""The API's operations. Each docstring is its OpenAPI description."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
lazy from eth_account.signers.local import LocalAccount

from skillauditor.chain.feed import FeedPage
from skillauditor.reports.models import Report, decode_cid
from skillauditor.skill.identity import Skill
from skillauditor.util.text import parse_hash
from skillauditor_indexer import metrics
from skillauditor_indexer.api import models
from skillauditor_indexer.api.badge import render_badge
from skillauditor_indexer.api.queries.repository import SkillRepository
from skillauditor_indexer.api.stream import EventStream
from skillauditor_indexer.server import database
from skillauditor_indexer.server.http_messages import (
    make_json_response,
    make_response,
    parse_body,
    parse_query,
    read_body,
)
lazy from skillauditor_indexer.api.gateway import sign_gateway_response

MAX_BODY_BYTES = 2**20


class Operation(NamedTuple):
    """One route, with the types that describe it in OpenAPI."""

    path: str
    handler: Callable[..., Awaitable[Response]]
    response_type: Any
    """A model class, or the media type of a response that is not JSON."""
    query_type: type | None
    body_type: type | None

    @property
    def method(self) -> str:
        """The HTTP method."""
        return "POST" if self.body_type else "GET"


OPERATIONS: list[Operation] = []


def _register_operation[Handler: Callable[..., Awaitable[Response]]](
    path: str, response_type: Any, *, query: type | None = None, body: type | None = None
) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        OPERATIONS.append(Operation(path, handler, response_type, query, body))
        return handler

    return register


class ApiRoutes:
    """The API's request handlers."""

    def __init__(self, repository: SkillRepository, gateway: LocalAccount | None) -> None:
        self._gateway = gateway
        self._repository = repository
        self._stream = EventStream(repository)

    @_register_operation("/v1/skills/{hash}", models.SkillDetail)
    async def get_skill(self, request: Request) -> Response:
        """Get one skill, with its stamps, its history and its newest audit."""
        serializer = await self._repository.fetch_existing_skill(
            parse_hash(request.path_params["hash"])
        )
        return make_json_response(
            request,
            serializer.to_detail(
                await self._repository.fetch_report(serializer.latest_report_digest)
            ),
        )

    @_register_operation("/v1/verify", models.Verification, body=models.VerifyRequest)
    async def verify(self, request: Request) -> Response:
        """Look up a skill's status, without writing anything. Agents should verify offline."""
        body = await read_body(request, MAX_BODY_BYTES, " (1 MiB); send skillHash instead")
        verify_request = parse_body(body, models.VerifyRequest)
        hashes = {parse_hash(verify_request.skill_hash)} if verify_request.skill_hash else set()
        if verify_request.skill_content:
            hashes.add(
                parse_hash(
                    Skill.from_files({"SKILL.md": verify_request.skill_content.encode()}).identity
                )
            )
        if len(hashes) != 1:
            raise HTTPException(400, "send skillHash or skillContent; if both, they must agree")
        return make_json_response(
            request, (await self._repository.fetch_skill(hashes.pop())).to_verification()
        )

    @_register_operation("/v1/skills", models.SkillPage, query=models.SkillQuery)
    async def list_skills(self, request: Request) -> Response:
        """List skills with a standing stamp or block, the most recently changed first."""
        return make_json_response(
            request,
            await self._repository.fetch_skill_page(parse_query(request, models.SkillQuery)),
        )

    @_register_operation("/v1/skills/{hash}/badge.svg", "image/svg+xml")
    async def get_badge(self, request: Request) -> Response:
        """Get the skill's status as a README badge."""
        serializer = await self._repository.fetch_skill(parse_hash(request.path_params["hash"]))
        return make_response(request, render_badge(serializer.decision), "image/svg+xml")

    @_register_operation("/v1/names/{name}", models.Name)
    async def get_name(self, request: Request) -> Response:
        """Get the skill that an ENS subname, or its first label, points to."""
        return make_json_response(
            request, await self._repository.resolve_name(request.path_params["name"])
        )

    @_register_operation("/v1/auditors", models.Auditors)
    async def list_auditors(self, request: Request) -> Response:
        """List every auditor that was ever admitted."""
        return make_json_response(request, await self._repository.fetch_auditors())

    @_register_operation("/v1/reports/{cid}", Report)
    async def get_report(self, request: Request) -> Response:
        """Get the unvalidated bytes that a stamp names. Check their SHA-256."""
        data = await self._repository.fetch_report_bytes(decode_cid(request.path_params["cid"]))
        return make_response(
            request, data, "application/json", cache_control="public, max-age=31536000, immutable"
        )

    @_register_operation("/v1/log", FeedPage, query=models.FeedQuery)
    async def get_log(self, request: Request) -> Response:
        """Get raw records, which a mirror verifies against the contract."""
        return make_json_response(
            request, await self._repository.fetch_feed_page(parse_query(request, models.FeedQuery))
        )

    @_register_operation("/v1/events", "text/event-stream", query=models.StreamQuery)
    async def stream_events(self, request: Request) -> Response:
        """Stream a `record` event for each new record. `reorg` voids those from its `seq` on."""
        start = parse_query(request, models.StreamQuery).start
        return await self._stream.subscribe(start, request.headers.get("last-event-id", ""))

    @_register_operation("/v1/gateway/{sender}/{data}", models.GatewayAnswer)
    async def get_live_text(self, request: Request) -> Response:
        """Get a signed live ENS record (ERC-3668). ENS clients call this automatically."""
        names = self._repository.config.names
        if self._gateway is None or names is None:
            raise HTTPException(404, "this node is no ENS gateway")

        data = await sign_gateway_response(
            self._repository, self._gateway, names, request.path_params["data"]
        )
        return make_json_response(request, models.GatewayAnswer(data))

    @_register_operation("/v1/status", models.NodeStatus)
    async def get_status(self, request: Request) -> Response:
        """Get the contracts that the node follows, and each log's verified checkpoint."""
        return make_json_response(request, await self._repository.fetch_status())

    @_register_operation("/healthz", models.NodeStatus)
    async def get_health(self, request: Request) -> Response:
        """Get the status, or 503 if the registry's log is unverified or over five minutes old."""
        status = await self._repository.fetch_status()
        if status.status != "ok":
            block = status.logs[0].block
            state = f"behind, at block {block}" if status.status == "behind" else "still syncing"
            raise HTTPException(503, f"the node is {state}")
        return Response(msgspec.json.encode(status), media_type="application/json")

    @_register_operation("/metrics", "text/plain")
    async def get_metrics(self, request: Request) -> Response:
        """Get Prometheus metrics."""
        with suppress(*database.DATABASE_ERRORS):  # Serve the other metrics if Postgres is down.
            for log, checkpoint in (await self._repository.fetch_checkpoints()).items():
                metrics.RECORDS.labels(log).set(checkpoint.size)
                metrics.BLOCK.labels(log).set(checkpoint.block)
                metrics.AGE.labels(log).set(time.time() - checkpoint.time)
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
