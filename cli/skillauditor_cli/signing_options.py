"""Options and prompts that the signing commands share."""

import argparse
import os
import sys

from web3 import Web3

from skillauditor.config import Config, is_ledger_key, load_config
from skillauditor.errors import ConfigError
from skillauditor.util.text import parse_address, parse_duration
from skillauditor_cli.options import add_config_option, prompt_confirmation
from skillauditor_signer.accounts import open_account
from skillauditor_signer.keys import is_possible_private_key
from skillauditor_signer.owner import OwnerOperation
from skillauditor_signer.transactions.executors import SafeBatchExporter
from skillauditor_signer.workflow import SigningWorkflow

DEFAULT_SAFE_BATCH_FILE = "safe-batch.json"


class ConsolePrompter:
    """Prompts at the terminal. `use_stderr` reserves standard output for the result."""

    def __init__(self, yes: bool, *, use_stderr: bool = False) -> None:
        self._yes = yes
        self._use_stderr = use_stderr

    def show_message(self, line: str) -> None:
        """Print `line`."""
        print(line, file=sys.stderr if self._use_stderr else sys.stdout, flush=True)

    def confirm(self, question: str) -> bool:
        """Ask `question` unless `--yes` was passed. Raise `ConfigError` without a terminal."""
        return prompt_confirmation(question, self._yes)


def parse_checksum_address(text: str) -> str:
    """Return the checksummed address. Raise `ConfigError` for mixed case with a wrong checksum."""
    if is_possible_private_key(text):
        raise ConfigError(
            "the value is too long for an address; if it is a key, treat it as leaked"
        )
    checksummed = Web3.to_checksum_address(parse_address(text))
    digits = text.strip()[-40:]
    if digits not in (digits.lower(), digits.upper(), checksummed[2:]):
        raise ConfigError(f"the checksum of {text.strip()} is wrong: a character was mistyped")
    return checksummed


def parse_nonempty(text: str) -> str:
    """Reject an empty argument, so that an unset shell variable cannot select the default."""
    if not text.strip():
        raise argparse.ArgumentTypeError("the value is empty")
    return text


def add_key_options(parser: argparse.ArgumentParser) -> None:
    """Add `--key`, `--yes` and `--config`."""
    parser.add_argument(
        "--key",
        type=parse_nonempty,
        metavar="KEY",
        help="ledger, ledger:PATH, or a key file (default: signer.key)",
    )
    parser.add_argument(
        "--yes", action="store_true", help="skip confirmation prompts, except on a Ledger"
    )
    add_config_option(parser)


def add_executor_options(parser: argparse.ArgumentParser) -> None:
    """Add the key options, `--safe` and `--output`."""
    add_key_options(parser)
    add = parser.add_argument
    add(
        "--safe",
        type=parse_nonempty,
        metavar="ADDRESS",
        help="export the call for this Safe instead of sending it",
    )
    add(
        "-o",
        "--output",
        type=parse_nonempty,
        metavar="FILE",
        help=f"the file that --safe writes (default: {DEFAULT_SAFE_BATCH_FILE})",
    )


def add_workflow_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `create_workflow` reads."""
    add_executor_options(parser)
    add = parser.add_argument
    add("--direct", action="store_true", help="sign a transaction, not a message for the relayer")
    add("--propose", action="store_true", help="only save a proposal, to sign and relay later")
    add(
        "--auditor",
        type=parse_nonempty,
        metavar="ADDRESS",
        help="the account that will sign the proposal (default: the key)",
    )
    add("--valid-for", default="24h", metavar="24h", help="how long the signature can be relayed")


def load_signing_config(args: argparse.Namespace) -> Config:
    """Load the config, with `--key` in place of `signer.key`."""
    config = load_config(args.config)
    if args.key:
        key = args.key if is_ledger_key(args.key) else os.path.abspath(args.key)
        config = config._replace(signer=config.signer._replace(key=key))
    return config


def create_safe_exporter(args: argparse.Namespace) -> SafeBatchExporter | None:
    """Return the exporter for `--safe`, if passed. Raise `ConfigError` for `-o` without it."""
    if args.safe:
        return SafeBatchExporter(
            parse_checksum_address(args.safe),
            args.output or DEFAULT_SAFE_BATCH_FILE,
            ConsolePrompter(args.yes),
        )
    if args.output:
        raise ConfigError("-o requires --safe; without --safe, the call would be signed and sent")
    return None


def execute_owner_operation(
    args: argparse.Namespace, config: Config, operation: OwnerOperation
) -> None:
    """Execute `operation` unless it is already applied, or export it for a Safe."""
    if not operation.is_applied:
        executor = create_safe_exporter(args) or open_account(config, ConsolePrompter(args.yes))
        if not executor.execute_calls([operation.call]):
            return
    print(operation.outcome)


def create_workflow(args: argparse.Namespace, *, register_names: bool = True) -> SigningWorkflow:
    """Create the workflow for the options of `add_workflow_options`, or raise `ConfigError`."""
    if args.propose and (args.direct or args.output):
        raise ConfigError("--propose only saves a proposal; omit --direct and -o")
    return SigningWorkflow(
        load_signing_config(args),
        ConsolePrompter(args.yes, use_stderr=args.propose),
        propose_only=args.propose,
        auditor=args.auditor and parse_checksum_address(args.auditor),
        direct=args.direct,
        safe=create_safe_exporter(args),
        register_names=register_names,
        validity_seconds=parse_duration(args.valid_for),
    )
