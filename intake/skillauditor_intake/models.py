"""The types shared by the routes, the authenticators and the payment processor."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, Protocol

from skillauditor.errors import SkillAuditorError


class ApiError(SkillAuditorError):
    """An HTTP error response, with its status, message and headers."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = dict(headers or {})


class AuthResult(NamedTuple):
    """An authenticated submitter. The submission consumes its replay key and quota."""

    submitter: str
    """Such as `human:…` or `key:…`. It is never shown."""
    replay_key: str | None
    """A value that must not be accepted twice."""
    has_quota: bool
    """Whether the daily quota applies to `submitter`."""
    quota: int | None = None
    """Overrides `intake.daily_quota`."""


class Payment(NamedTuple):
    """A verified payment that has not been settled."""

    id: str
    """Identifies the authorization, regardless of how its header is encoded."""
    payload: bytes
    """All that is needed to settle it later."""


class Settlement(NamedTuple):
    """The result of an attempt to settle a payment."""

    outcome: Literal["paid", "failed", "unknown"]
    """`failed` means that the transfer can never happen. After `unknown`, retry."""
    headers: Mapping[str, str]
    """Response headers for the payer."""
    detail: str


class PaymentProcessor(Protocol):
    """Verifies and settles payments."""

    async def verify_payment(self, headers: Mapping[str, str], url: str) -> Payment:
        """Return the payment in `headers`, or raise a 402 ApiError that states the price."""

    async def settle_payment(self, payment: Payment) -> Settlement:
        """Settle `payment` at most once, even if called again after a crash."""
