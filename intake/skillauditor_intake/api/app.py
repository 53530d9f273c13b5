"""Builds and serves the intake service's ASGI application."""

import logging
from importlib.resources import files
from importlib.resources.abc import Traversable

from sqlalchemy import Engine
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from skillauditor.config import Config
from skillauditor.errors import ReportError, SkillAuditorError
from skillauditor_indexer.server import runner
from skillauditor_indexer.server.database import open_transaction
from skillauditor_indexer.server.http_messages import (
    ICON_FILE,
    make_error_response,
    make_json_response,
    make_response,
)
from skillauditor_indexer.server.logs import configure_json_logging
from skillauditor_intake.api.approval_routes import ApprovalRoutes
from skillauditor_intake.api.audit_routes import AuditRoutes
from skillauditor_intake.api.rate_limit import RateLimiter
from skillauditor_intake.api.submit_routes import SubmissionRoutes
from skillauditor_intake.approvals import ApprovalQueue
from skillauditor_intake.auth.api_keys import ApiKeyStore
from skillauditor_intake.db import database
from skillauditor_intake.models import ApiError

_logger = logging.getLogger(__name__)

MAX_CONNECTIONS = 500

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_PAGE_DIRECTORY = files("skillauditor_intake") / "page"
_STATIC_FILES = {
    "/": (_PAGE_DIRECTORY / "index.html", "text/html"),
    "/page.js": (_PAGE_DIRECTORY / "page.js", "text/javascript"),
    "/page.css": (_PAGE_DIRECTORY / "page.css", "text/css"),
    "/icon.svg": (ICON_FILE, "image/svg+xml"),
}


def run_service(config: Config) -> None:
    """Serve until interrupted. Raise ConfigError if `intake.listen` cannot be bound."""
    configure_json_logging()
    with (
        runner.open_listener(config.intake.listen, "intake.listen") as listener,
        database.open_database(config) as engine,
    ):
        app = create_app(config, engine)
        _logger.info("serving", extra={"url": f"http://{config.intake.listen}"})
        runner.run_server(
            app,
            listener,
            max_connections=MAX_CONNECTIONS,
            shutdown_timeout_seconds=10,
            trust_proxy_headers=True,
        )


def create_app(config: Config, engine: Engine) -> Starlette:
    """Create the application, or raise ConfigError for invalid settings."""
    approvals, rate_limiter = ApprovalQueue(engine, config), RateLimiter()

    def check_health(request: Request) -> Response:
        with open_transaction(engine) as connection:
            connection.exec_driver_sql("SELECT 1")
        return make_json_response(request, {"status": "ok"})

    routes = [
        *SubmissionRoutes(config, engine, rate_limiter).build_routes(),
        *AuditRoutes(engine, approvals).build_routes(),
        *ApprovalRoutes(approvals, ApiKeyStore(engine), rate_limiter).build_routes(),
        *(_make_file_route(path, *source) for path, source in _STATIC_FILES.items()),
        Route("/healthz", check_health),
    ]
    error_types = (HTTPException, SkillAuditorError, ClientDisconnect, Exception)
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys(error_types, _handle_error))
    app.router.redirect_slashes = False  # A redirect would reflect the Host header.
    return app


def _make_file_route(path: str, file: Traversable, media_type: str) -> Route:
    content = file.read_bytes()

    async def get_file(request: Request) -> Response:
        response = make_response(request, content, media_type)
        response.headers["content-security-policy"] = _CONTENT_SECURITY_POLICY
        return response

    return Route(path, get_file)


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        error = HTTPException(error.status, str(error), error.headers)
    elif isinstance(error, ReportError | ClientDisconnect):
        error = HTTPException(400, str(error))
    elif isinstance(error, SkillAuditorError):
        _logger.warning("no response", extra={"error": str(error)})
        error = HTTPException(503, "the service cannot do that now", {"Retry-After": "1"})
    elif not isinstance(error, HTTPException):
        error = HTTPException(500, "the service failed; its log says why")
    return make_error_response(error)
