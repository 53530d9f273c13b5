"""Pause the registry, transfer ownership, and manage name publishers and the ENS gateway."""

import argparse

from skillauditor.errors import ConfigError
from skillauditor.util.text import escape_unprintable
from skillauditor_cli.options import add_config_option, add_subcommand
from skillauditor_cli.signing_options import (
    add_executor_options,
    execute_owner_operation,
    load_signing_config,
    parse_checksum_address,
)
from skillauditor_signer import owner
from skillauditor_signer.contract import Contract

_ACTION_HELP = {
    "show": "show both contracts' owners and settings",
    "pause": "stop new stamps; revocations are still accepted",
    "resume": "accept stamps again",
    "transfer": "offer a contract to a new owner, who must accept it",
    "accept": "accept a contract that was offered",
    "add-publisher": "let an account register names",
    "remove-publisher": "stop an account from registering names",
    "gateway": "set the node and the signing key for live ENS records",
}
_REGISTRAR_ACTIONS = ("add-publisher", "remove-publisher", "gateway")
_SETTINGS = {"SkillRegistry": ["paused"], "SkillSubnameRegistrar": ["gatewayUrl", "gatewaySigner"]}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    actions = parser.add_subparsers(dest="action", required=True)
    for name, help_text in _ACTION_HELP.items():
        action = add_subcommand(actions, name, help_text)
        action.set_defaults(registrar=name in _REGISTRAR_ACTIONS, address=None)
        if name == "gateway":
            action.add_argument("url", metavar="NODE_URL", help="the node's public URL")
        if name in ("transfer", *_REGISTRAR_ACTIONS):
            action.add_argument("address", metavar="ADDRESS", help="the account")
        if name in ("transfer", "accept"):
            action.add_argument("--registrar", action="store_true", help="instead of the registry")
        if name == "show":
            action.set_defaults(key=None)
            add_config_option(action)
        else:
            add_executor_options(action)


def run(args: argparse.Namespace) -> int:
    """Run the subcommand, and return the exit code."""
    config = load_signing_config(args)
    if args.action == "show":
        for contract in map(Contract, config.logs):
            print(f"{contract.name} at {contract.address} on chain {contract.chain.id}")
            for setting in ("owner", "pendingOwner", *_SETTINGS[contract.name]):
                print(f"  {setting:<14} {escape_unprintable(str(contract.call_view(setting)))}")
        return 0
    log = config.names if args.registrar else config.registry
    if log is None:
        raise ConfigError("the config has no [names] table")
    address = "" if args.address is None else parse_checksum_address(args.address)
    execute_owner_operation(args, config, _plan_operation(args, Contract(log), address))
    return 0


def _plan_operation(
    args: argparse.Namespace, contract: Contract, address: str
) -> owner.OwnerOperation:
    match args.action:
        case "pause" | "resume":
            return owner.plan_pause(contract, paused=args.action == "pause")
        case "transfer":
            return owner.plan_ownership_transfer(contract, address)
        case "accept":
            return owner.plan_ownership_acceptance(contract)
        case "gateway":
            return owner.plan_gateway_change(contract, args.url, address)
    return owner.plan_publisher_change(contract, address, allowed=args.action == "add-publisher")
