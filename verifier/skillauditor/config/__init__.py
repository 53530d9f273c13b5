"""Locating and loading the config file (docs/configuration.md).

The file is never searched for in the working directory or in a skill, because a cloned repository
must not choose the trust root.
"""

from __future__ import annotations  # NamedTuple would otherwise resolve the lazy imports

import os
import tomllib
from collections.abc import Mapping
from typing import Any, NamedTuple

from skillauditor.config.schema import DEFAULT_PARENT as DEFAULT_PARENT
from skillauditor.config.schema import GuardSettings, NodeSettings, ReportSettings, parse_tables
from skillauditor.config.schema import IntakeSettings as IntakeSettings
from skillauditor.config.schema import SignerSettings as SignerSettings
from skillauditor.config.schema import is_ledger_key as is_ledger_key
from skillauditor.errors import ConfigError
from skillauditor.policy import Policy
from skillauditor.records import Log
from skillauditor.util.log import log_debug
from skillauditor.util.text import is_plaintext_remote_url
lazy from skillauditor.config.intake import AgentKitSettings, WorldIdSettings, X402Settings

MAX_CONFIG_BYTES = 2**20


class Config(NamedTuple):
    """The validated content of a config file."""

    registry: Log
    home: str
    """The directory that contains the mirror and the caches."""
    names: Log | None = None
    parent: str = DEFAULT_PARENT
    policy: Policy = Policy()
    node: NodeSettings = NodeSettings()
    reports: ReportSettings = ReportSettings()
    signer: SignerSettings = SignerSettings()
    guard: GuardSettings = GuardSettings()
    intake: IntakeSettings = IntakeSettings()
    world_id: WorldIdSettings | None = None
    agentkit: AgentKitSettings | None = None
    x402: X402Settings | None = None

    @property
    def logs(self) -> tuple[Log, ...]:
        """The registry's log, then the registrar's log if `[names]` is configured."""
        return (self.registry, self.names) if self.names else (self.registry,)

    @property
    def state_directory(self) -> str:
        """The directory under `home` for the state of this registry alone."""
        return os.path.join(self.home, f"{self.registry.chain_id}-{self.registry.address.hex()}")


def get_xdg_directory(variable: str, default: str) -> str:
    """Return our directory under an XDG base directory. XDG requires ignoring a relative base."""
    base = os.environ.get(variable, "")
    return os.path.join(
        base if os.path.isabs(base) else os.path.expanduser(default), "skillauditor"
    )


def get_state_home() -> str:
    """Return `SKILLAUDITOR_HOME` if it is set, or else the XDG data directory."""
    home = os.environ.get("SKILLAUDITOR_HOME")
    return _expand_path(home) if home else get_xdg_directory("XDG_DATA_HOME", "~/.local/share")


def get_config_path(path: str | os.PathLike[str] | None = None) -> str:
    """Return `path`, else `SKILLAUDITOR_CONFIG`, else the XDG default, as an absolute path."""
    if path := path or os.environ.get("SKILLAUDITOR_CONFIG"):
        return _expand_path(path)
    return os.path.join(get_xdg_directory("XDG_CONFIG_HOME", "~/.config"), "skillauditor.toml")


def load_config(
    path: str | os.PathLike[str] | None = None, environ: Mapping[str, str] = os.environ
) -> Config:
    """Load the file at `get_config_path(path)`, with the overrides in `environ`.

    Raises:
        ConfigError: The file is missing, unreadable or invalid.
    """
    path = get_config_path(path)
    log_debug(__name__, "loading the config file %s", path)
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise ConfigError("a config file may hold at most 1 MiB")
        document = tomllib.loads(data.decode().removeprefix("\ufeff"))
        return _build_config(parse_tables(document, os.path.dirname(path), environ))
    except FileNotFoundError as error:
        raise ConfigError(
            f"no config file at {path}; run `skillauditor init`, or set SKILLAUDITOR_CONFIG"
        ) from error
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8; save it in that encoding") from error
    except (ValueError, ConfigError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}") from error


def build_gateway_url(node_url: str) -> str:
    """Return the ERC-3668 URL template of the gateway of the node at `node_url`."""
    return node_url.rstrip("/") + "/v1/gateway/{sender}/{data}"


def require_tls(table: str, allow_http: bool, **urls: str) -> None:
    """Raise `ConfigError` if a remote URL in `urls` has no TLS and `allow_http` is false."""
    for key, url in urls.items():
        if is_plaintext_remote_url(url) and not allow_http:
            raise ConfigError(
                f"{table}.{key} has no TLS, so its responses could be forged in transit; "
                f"use https://, or on a network that you trust set {table}.allow_http = true"
            )


def _expand_path(path: str | os.PathLike[str]) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _build_config(tables: dict[str, Any]) -> Config:
    if "names" in tables:
        tables["parent"] = tables["names"].parent
    for name in ("registry", "names"):
        if contract := tables.get(name):
            for url in contract.rpc_urls:
                require_tls(name, contract.allow_http, rpc_urls=url)
            tables[name] = Log(name, contract.chain_id, contract.address, contract.rpc_urls)
    return Config(home=get_state_home(), **tables)
