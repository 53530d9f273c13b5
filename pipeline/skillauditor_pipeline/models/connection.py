"""Sends one request through a vendor's SDK, with a deadline and a response size limit.

The SDKs enforce neither: their timeout applies to each read, and they wait as long as Retry-After
specifies. Only their async clients can be canceled, so each request has its own event loop.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cache
from types import ModuleType
from typing import Any

import httpx2

from skillauditor_pipeline.models.messages import MALFORMED_MESSAGE, ModelFailure, ModelResponse
from skillauditor_pipeline.models.settings import ModelSettings

CONNECT_TIMEOUT_SECONDS = 10

_ALLOWED_HEADERS = frozenset(
    {"accept", "anthropic-version", "content-length", "content-type", "host", "user-agent"}
)
_get_ssl_context = cache(httpx2.create_ssl_context)


class Connection:
    """The HTTP client and state of a single model request."""

    def __init__(self, sdk: ModuleType, settings: ModelSettings) -> None:
        self._sdk, self._settings = sdk, settings
        self._body: _SizeLimitedStream | None = None
        self._error_status: int | None = None

    async def send_request(
        self, send: Callable[[dict[str, Any]], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        """Call `send` with the options for an SDK client, and return its response.

        Raises `ModelFailure` without a cause, because an SDK's error may contain the URL or key.
        """
        sdk, settings = self._sdk, self._settings
        http_client = sdk.DefaultAsyncHttpxClient(
            # A redirect could send the skill and the API key to an unconfigured host.
            follow_redirects=False,
            verify=_get_ssl_context(),
            event_hooks={
                "request": [self._filter_request_headers],
                "response": [self._limit_response],
            },
        )
        # Connecting must time out before the deadline, to distinguish an outage from a slow model.
        connect_timeout = min(CONNECT_TIMEOUT_SECONDS, settings.timeout / (settings.retries + 2))
        options = {
            "api_key": settings.api_key or "none",  # if empty, the SDK reads the environment
            "base_url": settings.url,
            "timeout": httpx2.Timeout(None, connect=connect_timeout),
            "max_retries": settings.retries,
            "http_client": http_client,
        }
        try:
            async with http_client, asyncio.timeout(settings.timeout):
                return await send(options)
        # The causes are dropped because they may quote the URL, the API key or the skill.
        except TimeoutError:
            if self._error_status:
                raise _convert_http_status(self._error_status) from None
            message = f"the model did not respond in {settings.timeout} s"
            raise ModelFailure(message, "overrun") from None
        except sdk.APIConnectionError:
            raise ModelFailure("the model's server could not be reached", "outage") from None
        except sdk.APIStatusError as error:
            raise _convert_http_status(error.status_code) from None
        # The SDKs do not validate responses, so malformed data can raise any of these.
        except sdk.APIError, AttributeError, LookupError, TypeError, ValueError, RecursionError:
            if self._body and self._body.remaining_bytes < 0:
                message = f"the model's reply was over {settings.max_response_bytes:,} bytes"
                raise ModelFailure(message) from None
            raise ModelFailure(MALFORMED_MESSAGE) from None

    async def _filter_request_headers(self, request: httpx2.Request) -> None:
        self._error_status = None
        if self._settings.url:
            # The SDKs add account names and custom headers from the environment. Those are intended
            # for the vendor, not for a custom server.
            for name in set(request.headers) - _ALLOWED_HEADERS:
                del request.headers[name]
            if key := self._settings.api_key:
                request.headers["authorization"] = f"Bearer {key}"
        request.headers["accept-encoding"] = "identity"

    async def _limit_response(self, response: httpx2.Response) -> None:
        self._error_status = response.status_code if response.is_error else None
        # Disable decompression, so that the size limit also bounds memory use.
        response.headers.pop("content-encoding", None)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = self._body = _SizeLimitedStream(
            response.stream, self._settings.max_response_bytes
        )


class _SizeLimitedStream(httpx2.AsyncByteStream):
    """Truncates a response at the limit. Raising an exception would make the SDK retry."""

    def __init__(self, stream: httpx2.AsyncByteStream, remaining_bytes: int) -> None:
        self._stream, self.remaining_bytes = stream, remaining_bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self.remaining_bytes -= len(chunk)
            if self.remaining_bytes < 0:
                yield b"\0"  # makes the truncated body invalid JSON
                return
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def _convert_http_status(status: int) -> ModelFailure:
    message = f"the model's server returned HTTP {status}"
    if status in (400, 413, 422):  # caused by the request, and so by the skill
        return ModelFailure(message)
    return ModelFailure(message, "overrun" if status in (408, 504) else "outage")
