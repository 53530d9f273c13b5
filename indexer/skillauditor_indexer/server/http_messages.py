"""Parses size-limited requests, and builds responses with cache and security headers."""

import asyncio
from hashlib import sha256
from http import HTTPStatus
from importlib.resources import files

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from skillauditor.util.text import escape_unprintable

UPLOAD_TIMEOUT_SECONDS = 60
ICON_FILE = files("skillauditor_indexer.server") / "icon.svg"


_encode = msgspec.json.Encoder().encode
_SECURITY_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"default-src 'none'; frame-ancestors 'none'"),
]


class Problem(msgspec.Struct):
    """The body of every error response."""

    error: str
    code: str


def parse_query[T](request: Request, model: type[T]) -> T:
    """Decode the query string as `model`, or raise a 400. Blank form fields count as absent."""
    parameters = {key: value for key, value in request.query_params.items() if value}
    try:
        query = msgspec.convert(parameters, model, strict=False)
    except msgspec.ValidationError as error:
        raise HTTPException(400, escape_unprintable(str(error))) from error
    for key in parameters:  # Ignoring a filter would return too many results.
        if len(request.query_params.getlist(key)) > 1 or getattr(query, key, "") is None:
            raise HTTPException(
                400, f"give {escape_unprintable(key, 40)} one value, or leave it out"
            )
    return query


async def read_body(request: Request, limit: int, hint: str = "") -> bytes:
    """Read at most `limit` bytes. Raise a 413 that ends in `hint`, or a 408 on timeout."""
    size_error = HTTPException(413, f"a body may hold at most {limit:,} bytes{hint}")
    if int(request.headers.get("content-length", 0)) > limit:
        raise size_error
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise size_error
    except TimeoutError as error:
        raise HTTPException(
            408, f"a body must arrive within {UPLOAD_TIMEOUT_SECONDS} s", {"Connection": "close"}
        ) from error
    return bytes(body)


def parse_body[T](data: bytes, model: type[T]) -> T:
    """Decode the JSON `data` as `model`, or raise a 400."""
    try:
        return msgspec.json.decode(data, type=model)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise HTTPException(400, escape_unprintable(str(error))) from error


def make_json_response(request: Request, content: object) -> Response:
    """Encode `content` as JSON. Its `as_of` field, if any, is excluded from the ETag."""
    body = _encode(content)
    as_of = getattr(content, "as_of", None)
    if as_of is None:
        return make_response(request, body, "application/json")
    # `as_of` is the last field. It changes with every block, so a 304 carries it in a header.
    etag_source = body.removesuffix(_encode(as_of) + b"}")
    response = make_response(request, body, "application/json", etag_source=etag_source)
    response.raw_headers.append((b"x-as-of-block", b"%d" % as_of.block))
    return response


def make_response(
    request: Request,
    body: bytes,
    media_type: str,
    *,
    etag_source: bytes | None = None,
    cache_control: str = "no-cache",  # A cached response could hide a revocation.
) -> Response:
    """Build a response with an ETag, or a 304 if `If-None-Match` contains that ETag."""
    etag = b'"%s"' % sha256(etag_source or body).hexdigest()[:24].encode()
    has_matching_etag = any(
        name == b"if-none-match" and etag in value for name, value in request.scope["headers"]
    )
    is_not_modified = has_matching_etag and request.method != "POST"
    response = (
        Response(status_code=304) if is_not_modified else Response(body, media_type=media_type)
    )
    response.raw_headers += [
        (b"etag", b"W/" + etag),
        (b"cache-control", cache_control.encode()),
        *_SECURITY_HEADERS,
    ]
    return response


def make_error_response(error: HTTPException) -> Response:
    """Convert `error` to an uncacheable JSON response."""
    code = HTTPStatus(error.status_code).phrase.lower().replace(" ", "_")
    code = "too_large" if error.status_code == 413 else code  # Its phrase varies by Python version.
    body = _encode(Problem(error.detail, code))
    response = Response(body, error.status_code, error.headers, "application/json")
    response.raw_headers += [(b"cache-control", b"no-store"), *_SECURITY_HEADERS]
    return response
