"""Submits a skill to an untrusted intake service, and waits for its report."""

import asyncio
import io
import logging
import zipfile
from collections.abc import Callable, Coroutine, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, NamedTuple, cast
from urllib.parse import urlsplit

import httpx
import msgspec
from eth_account.signers.local import LocalAccount
from tenacity import retry, retry_if_exception, retry_if_result, wait_exponential
from x402.http.constants import PAYMENT_REQUIRED_HEADER, PAYMENT_SIGNATURE_HEADER

from skillauditor.errors import ConfigError, InvalidResponseError, NetworkError, SkillAuditorError
from skillauditor.reports import models as reports
from skillauditor.reports.cid import MAX_REPORT_BYTES
from skillauditor.reports.models import Report
from skillauditor.skill.identity import Skill
from skillauditor.skill.reader import StrPath, read_skill
from skillauditor.util.http import get_redacted_host
from skillauditor.util.text import escape_unprintable, format_duration, is_plaintext_remote_url
from skillauditor.util.threads import run_in_thread
from skillauditor_intake.auth.agentkit_header import AGENTKIT_HEADER, sign_header
from skillauditor_intake.client.payment import Token, sign_payment
from skillauditor_intake.models import ApiError

_logger = logging.getLogger(__name__)

UNSTAMPED_NOTICE = (
    "This is advice until an auditor stamps it: only `skillauditor verify` says that."
)
MAX_RESPONSE_BYTES = 4 * MAX_REPORT_BYTES
REQUEST_TIMEOUT_SECONDS = 120


class AuditFailedError(SkillAuditorError):
    """The service accepted the submission but produced no report."""


class SubmissionResult(NamedTuple):
    """A service's report on the submitted bytes. It is not a stamp."""

    audit_id: str
    report: Report
    paid: Decimal
    """The authorized amount, in whole tokens."""


class _Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class _AcceptedSubmission(msgspec.Struct, rename="camel"):
    audit_id: Annotated[str, msgspec.Meta(pattern=r"^[0-9A-Za-z_-]{1,64}\Z")]
    skill_hash: str


class _LogLine(msgspec.Struct):
    ts: int
    stage: str
    message: str


class _LogPage(msgspec.Struct):
    logs: list[_LogLine]
    status: str


class _Audit(msgspec.Struct):
    error: str = "no reason given"
    report: msgspec.Raw = msgspec.Raw(b"")


class _ErrorBody(msgspec.Struct):
    error: str


def submit(
    skill: StrPath | Skill,
    url: str,
    *,
    key: LocalAccount | None = None,
    api_key: str | None = None,
    pro: bool = False,
    max_price: Decimal = Decimal(0),
    tokens: Sequence[Token] = (),
    progress: Callable[[str], object] = lambda line: None,
    timeout: float = 3600,
) -> SubmissionResult:
    """Submit `skill` with `api_key`, or else as the agent whose wallet is `key`.

    With `pro`, pay once, at most `max_price` whole tokens, in `tokens` or by default in USDC. Raise
    ConfigError for an invalid argument, PaymentDeclinedError, ApiError or AuditFailedError if the
    submission fails, and NetworkError or InvalidResponseError if the service does.
    """
    if not (max_price.is_finite() and max_price >= 0):
        raise ConfigError("the price limit must be a number, 0 or more")
    submitted_skill = (
        skill.recompute_identity() if isinstance(skill, Skill) else read_skill(skill, confine=True)
    )
    body = msgspec.json.encode(
        {"skillArchive": _create_archive(submitted_skill), "tier": "pro" if pro else "free"}
    )
    base_url = _validate_service_url(url)
    submit_url = f"{base_url}/v1/agent/submit"

    async def submit_and_wait() -> SubmissionResult:
        async with httpx.AsyncClient(timeout=None) as session:
            paid = Decimal(0)
            response = await _send_request(
                session, submit_url, _build_auth_headers(submit_url, key, api_key), body
            )
            if response.status == 402 and pro:
                payment_required = response.headers.get(PAYMENT_REQUIRED_HEADER, "")
                header, paid, terms = sign_payment(key, payment_required, max_price, tokens)
                progress(f"paying {paid:f} on {terms.network} to {terms.pay_to}")
                headers = {
                    **_build_auth_headers(submit_url, key, api_key),
                    PAYMENT_SIGNATURE_HEADER: header,
                }
                response = await _send_payment(session, submit_url, headers, body)
            accepted = _parse_response(response, _AcceptedSubmission)
            if accepted.skill_hash != submitted_skill.identity:
                raise InvalidResponseError("the service took in other bytes than those sent")
            progress(f"submitted {submitted_skill.identity} as {accepted.audit_id}")
            audit = await _wait_for_audit(
                session, f"{base_url}/v1/audits/{accepted.audit_id}", progress, timeout
            )
        return SubmissionResult(accepted.audit_id, _decode_report(audit, submitted_skill), paid)

    return _run_blocking(submit_and_wait())


def _run_blocking[T](coroutine: Coroutine[object, object, T]) -> T:
    """Run `coroutine` in this thread, which Ctrl-C interrupts, unless it has an event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return run_in_thread(lambda: asyncio.run(coroutine))
    return asyncio.run(coroutine)


def _decode_report(audit: _Audit, submitted_skill: Skill) -> Report:
    if not audit.report:
        raise AuditFailedError(f"the audit failed: {escape_unprintable(audit.error)}")
    report = reports.decode_report(bytes(audit.report))
    if report.skill_hash != submitted_skill.identity:
        raise InvalidResponseError("the service's report is about other bytes than those sent")
    return report


def _validate_service_url(url: str) -> str:
    """Require TLS or loopback, because an eavesdropper could reuse the credentials."""
    try:
        parts = urlsplit(url)
        is_secure = parts.scheme in ("http", "https") and not is_plaintext_remote_url(
            parts.geturl()
        )
        if is_secure and parts.hostname and not (parts.username or parts.query or parts.fragment):
            httpx.URL(url)
            return url.rstrip("/")
    except ValueError, httpx.InvalidURL:
        pass
    raise ConfigError("the service's URL must be a plain https:// one, or http:// on this machine")


def _create_archive(skill: Skill) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in skill.files.items():
            archive.writestr(path, content)
    return buffer.getvalue()


def _build_auth_headers(url: str, key: LocalAccount | None, api_key: str | None) -> dict[str, str]:
    if api_key:
        if not (api_key.isascii() and api_key.isprintable()):
            raise ConfigError("that is not an API key")
        return {"Authorization": f"Bearer {api_key}"}
    if key is None:
        raise ConfigError("submitting takes an API key, or the key of an agent in AgentBook")
    return {AGENTKIT_HEADER: sign_header(key, url)}


async def _send_payment(
    session: httpx.AsyncClient, url: str, headers: Mapping[str, str], json: bytes
) -> _Response:
    try:
        response = await _send_request(session, url, headers, json)
        if response.status not in (502, 504):  # Only a proxy sends these statuses.
            return response
        reason = f"the service returned HTTP {response.status}"
    except NetworkError as error:
        reason = str(error)
    raise NetworkError(
        f"{reason}; the payment may have been taken. Submit again as free for the report"
    )


async def _send_request(
    session: httpx.AsyncClient, url: str, headers: Mapping[str, str], json: bytes | None = None
) -> _Response:
    """Send exactly one request, with no `.netrc` credentials."""
    method, body, host = "GET" if json is None else "POST", bytearray(), get_redacted_host(url)
    _logger.debug("sending %s to %s", method, host)
    # Responses are not decompressed, so that the size limit also bounds memory.
    headers = {**headers, "Content-Type": "application/json", "Accept-Encoding": "identity"}
    try:
        async with (
            asyncio.timeout(REQUEST_TIMEOUT_SECONDS),  # httpx's timeout applies per read.
            session.stream(method, url, headers=headers, content=json) as response,
        ):
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > MAX_RESPONSE_BYTES:
                    raise InvalidResponseError(f"{host} sent over {MAX_RESPONSE_BYTES:,} bytes")
    except (httpx.HTTPError, TimeoutError) as error:
        # The cause is dropped because it may quote the credentials.
        raise NetworkError(f"no response from {host} ({type(error).__name__})") from None
    return _Response(response.status_code, response.headers, bytes(body))


def _parse_response[T](response: _Response, model: type[T]) -> T:
    try:
        if response.status in (200, 202):
            return msgspec.json.decode(response.body, type=model)
        reason = ": " + escape_unprintable(
            msgspec.json.decode(response.body, type=_ErrorBody).error
        )
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        if response.status in (200, 202):
            raise InvalidResponseError("the service's response is malformed") from error
        reason = ""
    raise ApiError(response.status, f"the service returned HTTP {response.status}{reason}")


async def _wait_for_audit(
    session: httpx.AsyncClient, url: str, progress: Callable[[str], object], timeout: float
) -> _Audit:
    """Poll until the audit ends. Outages are retried, because the service persists the job."""
    since = 0

    @retry(
        retry=retry_if_result(lambda audit: not audit) | retry_if_exception(_is_transient_error),
        wait=wait_exponential(multiplier=0.075, exp_base=1.5, max=2),
    )
    async def poll_audit() -> _Audit | None:
        nonlocal since
        page = _parse_response(
            await _send_request(session, f"{url}/logs?since={since}", {}), _LogPage
        )
        for line in page.logs:
            progress(escape_unprintable(f"{line.stage}: {line.message}"))
            since = max(since, line.ts)
        is_finished = page.status in ("completed", "failed")
        return (
            _parse_response(await _send_request(session, url, {}), _Audit) if is_finished else None
        )

    try:
        return cast(_Audit, await asyncio.wait_for(poll_audit(), timeout))
    except TimeoutError as error:
        raise NetworkError(
            f"no result after {format_duration(timeout)}; it will be at {url}"
        ) from error


def _is_transient_error(error: BaseException) -> bool:
    if isinstance(error, ApiError):
        return error.status >= 500 or error.status == 429
    return isinstance(error, NetworkError)
