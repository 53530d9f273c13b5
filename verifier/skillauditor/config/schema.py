"""The tables of the config file. Each key is one field, with its type, parser and default."""

import os
from collections.abc import Collection, Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple

from skillauditor.decision import TRUST_LEVELS, TrustLevel
from skillauditor.errors import ConfigError
from skillauditor.policy import Policy
from skillauditor.util.config_values import (
    Address,
    Boolean,
    ChainId,
    Duration,
    OptionalPath,
    OptionalString,
    Quota,
    String,
    ValueParser,
    make_integer_parser,
    make_list_parser,
    parse_address_value,
    parse_path,
    parse_string,
    parse_url_value,
)
from skillauditor.util.text import escape_unprintable, parse_parent_name
lazy from skillauditor.config.intake import SETTINGS_BY_TABLE

DEFAULT_PARENT = "skills.skillauditor.eth"


def _parse_trust_level(value: Any) -> str:
    if (level := parse_string(value).lower()) not in TRUST_LEVELS:
        raise ConfigError(f"expected a trust level: {', '.join(TRUST_LEVELS)}")
    return level


def _parse_service_url(value: Any) -> str | None:
    return parse_url_value(value).rstrip("/") if parse_string(value) else None


_ServiceUrl = Annotated[str | None, _parse_service_url]
_Mebibytes = Annotated[int, make_integer_parser(1, 256)]


class ContractSettings(NamedTuple):
    """The `[registry]` table and the `[names]` table. Only `[names]` accepts `parent`."""

    chain_id: ChainId
    address: Address
    rpc_urls: Annotated[tuple[str, ...], make_list_parser(parse_url_value)] = ()
    allow_http: Boolean = False
    parent: Annotated[str, lambda value: parse_parent_name(parse_string(value))] = DEFAULT_PARENT


class NodeSettings(NamedTuple):
    """The `[node]` table."""

    url: _ServiceUrl = None
    listen: String = "127.0.0.1:8730"
    database_url: OptionalString = None
    poll_ms: Annotated[int | None, make_integer_parser(10, 600_000)] = None
    gateway_key: OptionalPath = None

    def __repr__(self) -> str:
        return f"NodeSettings(listen={self.listen!r})"  # URLs may contain passwords


class ReportSettings(NamedTuple):
    """The `[reports]` table."""

    folder: OptionalPath = None
    ipfs: OptionalString = None


class SignerSettings(NamedTuple):
    """The `[signer]` table."""

    key: OptionalPath = None
    relayer_key: OptionalPath = None
    confirmations: Annotated[int | None, make_integer_parser(1, 1000)] = None
    patience: Duration = 90
    """Seconds that a transaction may stay unmined before its fees are raised."""
    max_fee_gwei: Annotated[int, make_integer_parser(1, 10**6)] = 100


class GuardSettings(NamedTuple):
    """The `[guard]` table."""

    confirm_below: Annotated[TrustLevel | None, _parse_trust_level] = None
    strict: Boolean = False


class IntakeSettings(NamedTuple):
    """The `[intake]` table."""

    url: _ServiceUrl = None
    listen: String = "127.0.0.1:8740"
    database_url: OptionalString = None
    pipelines: Annotated[tuple[str, ...], make_list_parser(parse_string)] = ()
    auditor: Annotated[bytes | None, parse_address_value] = None
    daily_quota: Quota = 5
    max_body_mib: _Mebibytes = 8
    max_skill_mib: _Mebibytes = 16
    stalled_after: Duration = 30

    def __repr__(self) -> str:
        return f"IntakeSettings(listen={self.listen!r})"  # URLs may contain passwords


_SETTINGS_TYPES: dict[str, Any] = {
    "registry": ContractSettings,
    "names": ContractSettings,
    "policy": Policy,
    "node": NodeSettings,
    "reports": ReportSettings,
    "signer": SignerSettings,
    "guard": GuardSettings,
    "intake": IntakeSettings,
    # None stands for a class in `config.intake`, which is imported only when it is needed.
    **dict.fromkeys(("world_id", "agentkit", "x402")),
}
_ENVIRONMENT_OVERRIDES = {
    "SKILLAUDITOR_RPC_URL": ("registry", "rpc_urls"),
    "SKILLAUDITOR_ENS_RPC_URL": ("names", "rpc_urls"),
    "SKILLAUDITOR_NODE_URL": ("node", "url"),
    "SKILLAUDITOR_DATABASE_URL": ("node", "database_url"),
}


def is_ledger_key(key: str) -> bool:
    """Return whether `key` names a Ledger account rather than a file."""
    return key.partition(":")[0] == "ledger"


def parse_value(table: str, key: str, value: Any, source: str) -> Any:
    """Return `value` parsed as `table.key`, or raise a `ConfigError` that names `source`."""
    try:
        return _get_parsers(table)[key](value)
    except ConfigError as error:
        raise ConfigError(f"{source}: {error}") from error


def parse_tables(
    document: dict[str, Any], directory: str, environ: Mapping[str, str]
) -> dict[str, Any]:
    """Return the settings object of each non-empty table, with the overrides in `environ`.

    Relative paths are resolved against `directory`.

    Raises:
        ConfigError: A table or key is unknown, a value is invalid, or a required key is missing.
    """
    tables: dict[str, dict[str, Any]] = {name: {} for name in _SETTINGS_TYPES}
    for name, table in document.items():
        if name not in tables or not isinstance(table, dict):
            raise _build_unknown_name_error("table", name, tables)
        parsers = _get_parsers(name)
        for key, raw_value in table.items():
            if key not in parsers:
                raise _build_unknown_name_error(f"key in [{name}]:", key, parsers)
            value = parse_value(name, key, raw_value, f"{name}.{key}")
            if parsers[key] is parse_path and not is_ledger_key(value):
                value = os.path.join(directory, os.path.expanduser(value))
            tables[name][key] = value
    _apply_environment_overrides(tables, environ)
    return {
        name: _build_settings(name, values)
        for name, values in tables.items()
        if values or name == "registry"
    }


def _get_settings_type(table: str) -> Any:
    return _SETTINGS_TYPES[table] or SETTINGS_BY_TABLE[table]


@cache
def _get_parsers(table: str) -> dict[str, ValueParser]:
    return {
        key: annotation.__metadata__[0]
        for key, annotation in _get_settings_type(table).__annotations__.items()
        if (table, key) != ("registry", "parent")
    }


def _build_settings(table: str, values: dict[str, Any]) -> Any:
    settings_type = _get_settings_type(table)
    for key in settings_type._fields:
        if key not in values and key not in settings_type._field_defaults:
            raise ConfigError(f"{table}.{key} is missing")
    return settings_type(**values)


def _apply_environment_overrides(
    tables: dict[str, dict[str, Any]], environ: Mapping[str, str]
) -> None:
    for variable, (table, key) in _ENVIRONMENT_OVERRIDES.items():
        text = environ.get(variable)
        is_unset = text is not None and not text.strip() and key != "url"
        if text is None or is_unset or (table == "names" and not tables[table]):
            continue
        value = [url for url in text.split(",") if url.strip()] if key == "rpc_urls" else text
        tables[table][key] = parse_value(table, key, value, variable)


def _build_unknown_name_error(kind: str, name: str, expected: Collection[str]) -> ConfigError:
    return ConfigError(
        f"unknown {kind} '{escape_unprintable(name, 60)}'; expected {', '.join(expected)}"
    )
