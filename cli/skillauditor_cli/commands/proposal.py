"""List, sign and relay the proposals that `stamp --propose` and `revoke --propose` saved.

Signing needs no network, and a proposal's file is all that another machine needs.
"""

import argparse
import json
import time

from skillauditor.config import Config
from skillauditor.errors import ConfigError, SkillAuditorError
from skillauditor.util.text import escape_unprintable
from skillauditor_cli.options import add_config_option, add_subcommand, print_warning
from skillauditor_cli.signing_options import (
    ConsolePrompter,
    add_key_options,
    load_signing_config,
    parse_nonempty,
)
from skillauditor_signer.accounts import open_account
from skillauditor_signer.proposals.signing import (
    attach_external_signature,
    show_proposal,
    sign_proposal,
)
from skillauditor_signer.proposals.store import ProposalStore, read_proposal, write_proposal
from skillauditor_signer.publish import Publisher
from skillauditor_signer.workflow import publish_proposals


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    actions = parser.add_subparsers(dest="action", required=True)
    list_parser = add_subcommand(actions, "list", "list this machine's proposals")
    show = add_subcommand(actions, "show", "show what would be signed")
    show.add_argument("--typed-data", action="store_true", help="as EIP-712 JSON, for a wallet")
    sign = add_subcommand(actions, "sign", "sign each file, in place")
    sign.add_argument(
        "--signature",
        type=parse_nonempty,
        metavar="HEX",
        help="attach a signature that a wallet or a Safe made",
    )
    sign.add_argument(
        "--contract-wallet",
        action="store_true",
        help="skip the offline check of --signature (ERC-1271)",
    )
    relay = add_subcommand(actions, "relay", "publish signed proposals")
    relay.add_argument("--no-name", action="store_true", help="leave the ENS names for later")
    for action in (show, sign, relay):
        action.add_argument("files", nargs="+", metavar="FILE", help="a saved proposal")
    for action in (list_parser, show):
        action.set_defaults(key=None, yes=False)
        add_config_option(action)
    for action in (sign, relay):
        add_key_options(action)


def run(args: argparse.Namespace) -> int:
    """Run the subcommand, and return the exit code."""
    config, prompter = load_signing_config(args), ConsolePrompter(args.yes)
    if args.action == "list":
        return _list_proposals(config)
    proposals = {path: read_proposal(path) for path in args.files}
    for proposal in proposals.values():
        proposal.check_registry(config.registry)
    if args.action == "show":
        for proposal in proposals.values():
            # Also with --typed-data, because a wallet shows only the report's digest.
            show_proposal(proposal, ConsolePrompter(args.yes, use_stderr=args.typed_data))
            if args.typed_data:
                print(json.dumps(proposal.to_typed_data()))
    elif args.action == "sign":
        if args.signature and len(proposals) > 1:
            raise ConfigError(f"--signature applies to one file, not {len(proposals)}")
        signer = None if args.signature else open_account(config, prompter).signer
        for path, proposal in proposals.items():
            signed = (
                sign_proposal(proposal, signer, prompter)
                if signer
                else attach_external_signature(
                    proposal, args.signature, is_contract_wallet=args.contract_wallet
                )
            )
            write_proposal(path, signed)
            print(f"signed {path}")
    else:
        if unsigned := [path for path, proposal in proposals.items() if not proposal.signature]:
            raise ConfigError(f"{unsigned[0]} is not signed; run `skillauditor proposal sign`")
        publisher = Publisher(
            config, prompter, register_names=not args.no_name, history_timeout=None
        )
        print(*publish_proposals(publisher, list(proposals.values())), sep="\n")
    return 0


def _list_proposals(config: Config) -> int:
    exit_code = 0
    for path in ProposalStore(config).list_paths():
        try:
            proposal = read_proposal(path)
            proposal.check_registry(config.registry)
            print(f"{path}\n  {proposal.format_state(time.time())}: {proposal.format_summary()}")
        except SkillAuditorError as error:
            message = str(error).removeprefix(f"{path}: ")
            print_warning(escape_unprintable(f"{path}: {message}", 2000))
            exit_code = error.exit_code
    return exit_code
