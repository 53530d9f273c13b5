"""A JSON-RPC client whose errors never include an API key."""

import logging
import re
from math import inf
from typing import Any
from urllib.parse import unquote

import aiohttp
import msgspec
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from skillauditor.chain.rate_control import RangeController, is_rate_limit_error
from skillauditor.errors import ConfigError, InvalidResponseError, NetworkError
from skillauditor.records import Log
from skillauditor.util import http
from skillauditor.util.text import escape_unprintable

MAX_RESPONSE_BYTES = 24 * 2**20
MIN_KEY_LENGTH = 8

logger = logging.getLogger(__name__)


class RpcError(NetworkError):
    """The endpoint understood the request and rejected it."""

    def __init__(self, message: str, data: object = None) -> None:
        super().__init__(message)
        self.data = data


class RateLimitError(NetworkError):
    """The endpoint's rate limit was exceeded."""


class _ErrorObject(msgspec.Struct):
    code: int | None = None
    message: str = ""
    data: Any = None


class _Response(msgspec.Struct):
    result: msgspec.Raw = msgspec.Raw(b"")
    error: _ErrorObject | None = None


class RpcClient:
    """A client for one endpoint."""

    def __init__(
        self, session: aiohttp.ClientSession, url: str, max_range_count: float = inf
    ) -> None:
        self.max_range_count = max_range_count
        """The most `eth_getLogs` ranges that one scan may need."""
        self._session = session
        self._url = url
        self.host = http.get_redacted_host(url)
        self.range_controller = RangeController()
        self.chain_id: int | None = None

    async def call[T](self, method: str, params: list[Any], result_type: type[T]) -> T:
        """Return the result of `method`, decoded as `result_type`. Retry after a rate limit.

        Raises:
            NetworkError: The request failed. It is an `RpcError` if the endpoint rejected it.
            InvalidResponseError: The result is not a `result_type`.
        """
        result: T = await self._send_request(method, params, result_type)
        return result

    @retry(
        retry=retry_if_exception_type(RateLimitError),
        wait=wait_random_exponential(multiplier=0.2, min=0.1, max=8),
        stop=stop_after_attempt(8),
        reraise=True,
    )
    async def _send_request(self, method: str, params: list[Any], result_type: type[Any]) -> Any:
        logger.debug("sending %s to %s", method, self.host)
        # Never batched: providers limit batches in ways that differ.
        body = msgspec.json.encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        status, data = await http.send_request(self._session, self._url, MAX_RESPONSE_BYTES, body)
        try:
            response = msgspec.json.decode(data, type=_Response)  # errors come under any status
        except msgspec.DecodeError, ValueError, RecursionError:
            response = _Response()
        if response.error or not response.result:
            raise self._build_error(method, status, response.error)
        try:
            return msgspec.json.decode(response.result, type=result_type)
        except msgspec.DecodeError, ValueError, RecursionError:
            # The cause may quote the response, and so an API key.
            raise InvalidResponseError(
                f"{self.host} returned a malformed response to {method}"
            ) from None

    def _build_error(self, method: str, status: int, error: _ErrorObject | None) -> NetworkError:
        detail = error or _ErrorObject(message=f"HTTP {status}, with no JSON-RPC response")
        reason = escape_unprintable(redact_url_secrets(detail.message, self._url))
        message = f"{self.host} refused {method}: {reason}"
        if is_rate_limit_error(status, detail.code, detail.message[:1000]):
            self.range_controller.record_rate_limit()
            return RateLimitError(message)
        return RpcError(message, detail.data) if error or status == 413 else NetworkError(message)


def redact_url_secrets(message: str, url: str) -> str:
    """Remove from `message` each part of `url` but its host: some providers quote the API key."""
    host = http.get_redacted_host(url)
    message = message.replace(url, host)
    parts = re.split(r"[/?&=#@:;]", url.replace(host, "/"))
    for part in sorted({*parts, *map(unquote, parts)}, key=len, reverse=True):
        if len(part) >= MIN_KEY_LENGTH:
            message = message.replace(part, "…")
    return message


def get_http_urls(log: Log) -> list[str]:
    """Return the HTTP endpoints of `log`. Raise `ConfigError` if there are none."""
    urls = [url for url in log.rpc_urls if url.lower().startswith("http")]
    if not urls:
        raise ConfigError(f"{log.name}.rpc_urls names no http:// or https:// endpoint")
    return urls


def create_rpc_clients(
    session: aiohttp.ClientSession, log: Log, max_range_count: float = inf
) -> list[RpcClient]:
    """Return a client for each HTTP endpoint of `log`. Raise `ConfigError` if there are none."""
    return [RpcClient(session, url, max_range_count) for url in get_http_urls(log)]
