"""Deploy the registry and the registrar, on Base and Ethereum or on their test networks.

If it is interrupted, run it again with the same --out.
"""

import argparse
import os
from pathlib import Path

from skillauditor.config import DEFAULT_PARENT, SignerSettings
from skillauditor.errors import ConfigError
from skillauditor_cli.signing_options import ConsolePrompter, parse_checksum_address
from skillauditor_deploy.deployment import DeploymentPlan, deploy_contracts
from skillauditor_signer.accounts import open_signer


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add("--out", required=True, metavar="DIR", help="for the addresses, config and descriptors")
    add("--key", required=True, metavar="FILE", help="pays for gas, and gets no role")
    add("--owner", required=True, metavar="ADDRESS", help="such as a Ledger's account, or a Safe")
    add("--rpc-url", metavar="URL", help="default: SKILLAUDITOR_RPC_URL")
    add("--ens-rpc-url", metavar="URL", help="default: SKILLAUDITOR_ENS_RPC_URL")
    add("--parent", default=DEFAULT_PARENT, metavar="NAME", help="default: %(default)s")
    add(
        "--max-fee-gwei",
        type=int,
        default=SignerSettings().max_fee_gwei,
        metavar="N",
        help="the highest fee per gas to sign (default: %(default)s)",
    )
    add("--yes", action="store_true", help="skip the confirmation prompt")


def run(args: argparse.Namespace) -> int:
    """Deploy the contracts, and return the exit code."""
    plan = DeploymentPlan(
        _get_rpc_url(args.rpc_url, "--rpc-url", "SKILLAUDITOR_RPC_URL"),
        _get_rpc_url(args.ens_rpc_url, "--ens-rpc-url", "SKILLAUDITOR_ENS_RPC_URL"),
        parse_checksum_address(args.owner),
        args.parent,
        SignerSettings(max_fee_gwei=args.max_fee_gwei),
    )
    deploy_contracts(plan, open_signer(args.key), Path(args.out), ConsolePrompter(args.yes))
    return 0


def _get_rpc_url(argument: str | None, flag: str, variable: str) -> str:
    url = argument or os.environ.get(variable, "").partition(",")[0]
    if not url:
        raise ConfigError(f"pass {flag}, or set {variable}")
    return url
