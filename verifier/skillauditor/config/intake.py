"""The config tables for the intake service's authentication and payments."""

from typing import Annotated, Any, NamedTuple

from skillauditor.util.config_values import (
    Address,
    Boolean,
    ChainId,
    OptionalPath,
    OptionalString,
    Quota,
    String,
    make_integer_parser,
    parse_address_value,
    parse_path,
    parse_url_value,
)

_Url = Annotated[str, parse_url_value]
_BaseUrl = Annotated[str, lambda value: parse_url_value(value).rstrip("/")]


class WorldIdSettings(NamedTuple):
    """The `[world_id]` table."""

    app_id: String
    rp_id: String
    signing_key: Annotated[str, parse_path]
    action: String = "submit-skill"
    environment: String = "production"
    url: _BaseUrl = "https://developer.world.org"
    daily_quota: Quota = 100
    allow_http: Boolean = False


class AgentKitSettings(NamedTuple):
    """The `[agentkit]` table."""

    rpc_url: _Url
    chain_id: ChainId = 480
    agent_book: Address = bytes.fromhex("a23ab2712ea7bba896930544c7d6636a96b944da")
    allow_http: Boolean = False

    def __repr__(self) -> str:
        return f"AgentKitSettings(chain_id={self.chain_id})"  # URLs may contain keys


class X402Settings(NamedTuple):
    """The `[x402]` table."""

    facilitator_url: _Url
    rpc_url: _Url
    chain_id: ChainId
    pay_to: Address
    price: Annotated[int, make_integer_parser(1, 2**63 - 1)]
    token: Annotated[bytes | None, parse_address_value] = None
    token_name: OptionalString = None
    token_version: OptionalString = None
    facilitator_key: OptionalPath = None
    confirmations: Annotated[int, make_integer_parser(1, 1000)] = 1
    allow_http: Boolean = False

    def __repr__(self) -> str:
        return f"X402Settings(chain_id={self.chain_id}, price={self.price})"  # as above


SETTINGS_BY_TABLE: dict[str, Any] = {
    "world_id": WorldIdSettings,
    "agentkit": AgentKitSettings,
    "x402": X402Settings,
}
