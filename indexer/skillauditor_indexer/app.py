"""Builds the node's ASGI application from the API and explorer routes."""

import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache, partial

from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send
lazy from eth_account.signers.local import LocalAccount

from skillauditor.config import Config
from skillauditor.errors import ConfigError, ReportError
from skillauditor_indexer import metrics
from skillauditor_indexer.api import openapi
from skillauditor_indexer.api.errors import NotFoundError, NotReadyError
from skillauditor_indexer.api.queries.repository import SkillRepository
from skillauditor_indexer.api.routes import OPERATIONS, ApiRoutes
from skillauditor_indexer.explorer.routes import (
    ExplorerRoutes,
    is_browser_request,
    render_error_page,
)
from skillauditor_indexer.server import database
from skillauditor_indexer.server.http_messages import make_error_response, make_json_response

_logger = logging.getLogger(__name__)

_CORS_HEADERS = [
    (b"access-control-allow-origin", b"*"),
    (b"access-control-expose-headers", b"ETag, X-As-Of-Block"),
]

_get_duration_metric = cache(metrics.REQUEST_DURATION.labels)


class InstrumentedHandler:
    """An ASGI application that times a handler and converts its exceptions to responses."""

    def __init__(
        self,
        path: str,
        handler: Callable[[Request], Awaitable[Response]],
        render_error: Callable[[HTTPException], Response] = make_error_response,
    ) -> None:
        self._path = path
        self._handler = handler
        self._render_error = render_error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one request."""
        start_time = time.perf_counter()
        try:
            response = await self._handler(Request(scope, receive))
        except Exception as error:
            response = self._render_error(_to_http_exception(error, self._path))
        _get_duration_metric(self._path, response.status_code).observe(
            time.perf_counter() - start_time
        )
        await _add_cors_headers(response)(scope, receive, send)


def _add_cors_headers(response: Response) -> Response:
    """Allow every origin: all routes are public and read-only, and take no credentials."""
    response.raw_headers += _CORS_HEADERS
    return response


def _to_http_exception(error: Exception, route: str) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, ConfigError | ReportError | ClientDisconnect):
        return HTTPException(400, str(error))
    if isinstance(error, NotFoundError):
        return HTTPException(404, str(error))
    if isinstance(error, NotReadyError):
        message = "the node is still fetching the log, and serves nothing that it has not proved"
        return HTTPException(503, message, {"Retry-After": "5"})
    if isinstance(error, database.DATABASE_ERRORS):
        message = str(database.translate_database_error(error))
        _logger.warning("no response", extra={"route": route, "error": message})
        return HTTPException(503, "the node's database is not answering", {"Retry-After": "1"})
    _logger.error("request crashed", extra={"route": route}, exc_info=error)
    return HTTPException(500, "the node failed; its log says why")


def create_app(config: Config, database_url: str, gateway: LocalAccount | None) -> ASGIApp:
    """Create the application. `gateway` is the key that signs ENS gateway responses."""
    repository = SkillRepository(config, database_url)
    api, get_document = ApiRoutes(repository, gateway), cache(openapi.build_document)

    async def get_openapi(request: Request) -> Response:
        return make_json_response(request, get_document())

    @asynccontextmanager
    async def lifespan(app: ASGIApp) -> AsyncIterator[None]:
        yield
        await repository.close()

    routes = [
        *(
            Route(
                operation.path,
                InstrumentedHandler(operation.path, partial(operation.handler, api)),
                methods=[operation.method],
            )
            for operation in OPERATIONS
        ),
        Route("/openapi.json", InstrumentedHandler("/openapi.json", get_openapi), methods=["GET"]),
        *(
            Route(path, InstrumentedHandler(path, handler, render_error_page), methods=["GET"])
            for path, handler in ExplorerRoutes(repository).get_handlers().items()
        ),
    ]
    # A redirect would reflect the Host header.
    router = Router(routes, redirect_slashes=False, lifespan=lifespan)
    preflight = CORSMiddleware(
        router,
        allow_origins=["*"],
        allow_methods=["GET", "POST"],
        allow_headers=["If-None-Match", "Last-Event-ID"],
    )

    # Replaces `Starlette`, whose middleware takes about a fifth of a lookup's time.
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = app  # Makes the router raise HTTPException for 404 and 405.
        try:
            await (preflight if scope.get("method") == "OPTIONS" else router)(scope, receive, send)
        except HTTPException as error:
            render_error = (
                render_error_page if is_browser_request(Request(scope)) else make_error_response
            )
            await _add_cors_headers(render_error(error))(scope, receive, send)

    return app
