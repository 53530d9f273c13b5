"""The conditions under which a skill's stamps verify it: the `[policy]` config table."""

from typing import Annotated, Any, NamedTuple

from skillauditor.errors import ConfigError
from skillauditor.util.config_values import (
    Duration,
    make_integer_parser,
    make_list_parser,
    parse_address_value,
    parse_duration_value,
)


def _parse_auditors(value: Any) -> frozenset[bytes]:
    if value == []:
        raise ConfigError("an empty list trusts nobody; omit the key to trust every auditor")
    return frozenset(make_list_parser(parse_address_value)(value))


class Policy(NamedTuple):
    """The requirements for the status `verified`.

    While the mirror is fresh, the defaults agree with the contract's `isVerified`. The exception
    is a burned auditor's objection, which `decide` retains and the contract drops.
    """

    trusted_auditors: Annotated[frozenset[bytes] | None, _parse_auditors] = None
    """The auditors whose approvals count, or None for all. Every auditor's refusal counts."""
    min_auditors: Annotated[int, make_integer_parser(1, 64)] = 1
    min_score: Annotated[int, make_integer_parser(0, 100)] = 70
    max_age: Duration = 72 * 3600
    """Seconds after the checkpoint's block at which approvals become stale."""
    max_audit_age: Annotated[int | None, parse_duration_value] = None
    """Seconds after which an approval is outdated and no longer counts."""
