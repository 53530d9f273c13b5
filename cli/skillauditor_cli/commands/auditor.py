"""List the registry's auditors or, as its owner, change them."""

import argparse
import sys

from skillauditor.errors import SkillAuditorError
from skillauditor.records import ADMITTED, BURNED, RETIRED
from skillauditor.util.text import format_count, to_hex
from skillauditor_cli.options import add_config_option, add_subcommand
from skillauditor_cli.signing_options import (
    ConsolePrompter,
    add_executor_options,
    execute_owner_operation,
    load_signing_config,
    parse_checksum_address,
)
from skillauditor_signer.burns import BurnImpact
from skillauditor_signer.contract import Contract
from skillauditor_signer.history import RegistryHistory, describe_action
from skillauditor_signer.owner import STANDING_NAMES, plan_standing_change

PREVIEW_TIMEOUT_SECONDS = 3.0

_RELAY_WARNING = (
    "Warning: stamps that other auditors signed earlier can still be relayed until their "
    "deadlines. One that is mined after the burn supersedes a retained objection, without "
    "--over-revocation. Ask each auditor to check `skillauditor proposal list`."
)
_STANDINGS = {"add": ADMITTED, "retire": RETIRED, "burn": BURNED}
_ACTION_HELP = {
    "add": "admit a new or retired auditor",
    "retire": "stop an auditor's new stamps; its existing stamps stay valid",
    "burn": "void an auditor's approvals permanently; its refusals are retained",
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    actions = parser.add_subparsers(dest="action", required=True)
    list_parser = add_subcommand(actions, "list", "list the active and retired auditors")
    list_parser.set_defaults(key=None)
    add_config_option(list_parser)
    for name, help_text in _ACTION_HELP.items():
        action = add_subcommand(actions, name, help_text)
        action.add_argument("address", metavar="ADDRESS", help="the auditor's account")
        add_executor_options(action)
        if name == "burn":
            add = action.add_mutually_exclusive_group().add_argument
            add("--list", action="store_true", help="list the affected skills, and do not burn")
            add("--no-preview", action="store_true", help="do not read the log to count them")


def run(args: argparse.Namespace) -> int:
    """Run the subcommand, and return the exit code."""
    config = load_signing_config(args)
    registry = Contract(config.registry)
    if args.action == "list":
        for auditor in registry.call_view("auditors"):
            print(auditor, STANDING_NAMES[registry.call_view("standingOf", auditor)])
        return 0
    auditor, is_burn = parse_checksum_address(args.address), args.action == "burn"
    prompter = ConsolePrompter(args.yes, use_stderr=True)
    if is_burn and args.list:
        history = RegistryHistory(config, registry, prompter, timeout=None)
        _print_affected_skills(history.read_burn_impact(auditor))
        return 0
    operation = plan_standing_change(registry, auditor, _STANDINGS[args.action])
    if is_burn and not operation.is_applied:
        if not args.no_preview:
            history = RegistryHistory(config, registry, prompter, PREVIEW_TIMEOUT_SECONDS)
            _print_preview(history, auditor)
        print(_RELAY_WARNING, flush=True)
    execute_owner_operation(args, config, operation)
    return 0


def _print_preview(history: RegistryHistory, auditor: str) -> None:
    try:
        impact = history.read_burn_impact(auditor)
    except SkillAuditorError as error:  # an unreadable log must not block an urgent burn
        print(f"cannot count the affected skills: {error}", file=sys.stderr)
        return
    print(
        f"Burning {auditor} voids {format_count(len(impact.approvals), 'approval')}.",
        f"It retains {format_count(len(impact.refusals), 'refusal')} and "
        f"{format_count(len(impact.reviews), 'review verdict')} (low scores included): those "
        "skills stay unverified until another auditor stamps them after the burn.",
        "Pass --list to see the skills without burning.",
        sep="\n",
        flush=True,
    )


def _print_affected_skills(impact: BurnImpact) -> None:
    groups = {"approval": impact.approvals, "refusal": impact.refusals, "review": impact.reviews}
    for category, records in groups.items():
        for record in records:
            print(to_hex(record.skill), category, describe_action(record), sep="  ")
