"""Take submissions for audit, run their workers, and turn paid audits into proposals.

Every action works on the service's database, so any machine with its config will do.
"""

import argparse
from contextlib import suppress
from functools import partial

lazy from sqlalchemy import Engine

from skillauditor.config import Config, load_config
from skillauditor.errors import ConfigError, SkillError
from skillauditor.util.atomic_write import open_atomic
from skillauditor.util.text import escape_unprintable
from skillauditor_cli.extras import require_intake_extra
from skillauditor_cli.options import (
    add_config_option,
    add_review_options,
    add_subcommand,
    print_warning,
)
lazy from skillauditor.reports import models as reports
lazy from skillauditor_indexer.server.database import open_transaction
lazy from skillauditor_intake.api.app import run_service
lazy from skillauditor_intake.approvals import ApprovalQueue
lazy from skillauditor_intake.auth.api_keys import ApiKeyStore
lazy from skillauditor_intake.bulk_queue import queue_skills
lazy from skillauditor_intake.db import audits, database
lazy from skillauditor_intake.worker import run_worker
lazy from skillauditor_signer.proposals.override import apply_review
lazy from skillauditor_signer.proposals.proposal import decode_proposal
lazy from skillauditor_signer.proposals.store import ProposalStore


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's actions and options to `parser`."""
    actions = parser.add_subparsers(dest="action", required=True)

    def add_action(name: str, help_text: str) -> argparse.ArgumentParser:
        add_config_option(subparser := add_subcommand(actions, name, help_text))
        return subparser

    add_action("serve", "serve the routes and the page")
    add = add_action("work", "run one worker; start as many as you need").add_argument
    add("--jobs", type=int, default=1, metavar="N", help="number of concurrent audits")
    add = add_action("queue", "queue every skill in a tree").add_argument
    add("tree", metavar="TREE", help="a directory that contains skills, at any depth")
    add_action("status", "count the audits in each state")
    add = add_action("add-key", "create an API key, and print it once").add_argument
    add("name", metavar="NAME", help="the name of the key's owner")
    add("-o", "--output", metavar="FILE", help="write it to a private file instead")
    add = add_action("remove-key", "delete an API key").add_argument
    add("name", metavar="NAME", help="as `intake keys` lists it")
    add_action("keys", "list the API keys' names")
    add_action("pending", "list paid audits that wait for a stamp, and save those that are signed")
    propose = add_action("propose", "save fresh proposals, for `proposal sign` and `relay`")
    add_review_options(propose)
    for subparser in (propose, add_action("decline", "remove paid audits from the pending list")):
        subparser.add_argument("ids", nargs="+", metavar="ID", help="as `intake pending` lists it")


def run(args: argparse.Namespace) -> int:
    """Run the selected action, and return the exit code."""
    require_intake_extra()
    config = load_config(args.config)
    if args.action == "serve":
        with suppress(KeyboardInterrupt):
            run_service(config)
    elif args.action == "work":
        if not 1 <= args.jobs <= 32:
            raise ConfigError("--jobs is from 1 to 32")
        with suppress(KeyboardInterrupt):
            run_worker(config, args.jobs)
    else:
        with database.open_database(config) as engine:
            if args.action == "queue":
                return _queue_skills(config, engine, args.tree)
            if args.action == "status":
                _print_status(engine)
            elif args.action in ("add-key", "remove-key", "keys"):
                _manage_keys(ApiKeyStore(engine), args)
            else:
                _manage_approvals(ApprovalQueue(engine, config), ProposalStore(config), args)
    return 0


def _queue_skills(config: Config, engine: Engine, directory: str) -> int:
    exit_code = 0
    for path, result in queue_skills(config, engine, directory):
        if isinstance(result, SkillError):
            reason = str(result).removeprefix(f"{path}: ")
            print_warning(escape_unprintable(f"skipped {path}: {reason}", 1000))
            exit_code = 2
        else:
            print(result.audit_id, result.skill_hash, escape_unprintable(path))
    return exit_code


def _print_status(engine: Engine) -> None:

    with open_transaction(engine) as connection:
        for status, count in audits.count_audits_by_status(connection).items():
            print(status, count)


def _manage_keys(keys: ApiKeyStore, args: argparse.Namespace) -> None:

    if args.action == "keys":
        for name, created in keys.list_keys().items():
            print(name, f"{created:%Y-%m-%d}")
    elif args.action == "remove-key":
        keys.delete_key(args.name)
    elif args.output:
        with open_atomic(args.output, 0o600) as file:
            file.write(f"{keys.create_key(args.name)}\n".encode())
    else:
        print(keys.create_key(args.name))


def _manage_approvals(
    approvals: ApprovalQueue, proposal_store: ProposalStore, args: argparse.Namespace
) -> None:

    if args.action == "pending":
        for row, state in approvals.list_open_approvals():
            report = reports.decode_report(row.report)
            name = escape_unprintable(report.skill_name, 64)
            print(row.id, state, row.skill_hash, *report.outcome, name)
            if state == "approved":
                print(f"  {proposal_store.save_proposal(decode_proposal(row.proposal))}")
    elif args.action == "decline":
        for approval_id in args.ids:
            approvals.decline_submission(approval_id)
    else:
        review = partial(apply_review, verdict=args.verdict, score=args.score, note=args.note)
        for approval_id in args.ids:
            proposal = approvals.create_proposal(
                approval_id, review, over_revocation=args.over_revocation
            )
            print(proposal_store.save_proposal(proposal))
