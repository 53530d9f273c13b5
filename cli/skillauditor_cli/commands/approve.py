"""Let a skill of your own load on this machine, exactly as it is now.

The skill shows as local, never as verified. The approval lapses on any change, and never overrides
an unsafe stamp or a revocation. For a skill that already passes, it covers only the broad grants.
"""

import argparse
import os

from skillauditor import Verifier
from skillauditor.config import get_state_home
from skillauditor.skill.reader import read_skill
from skillauditor.util.text import escape_unprintable, format_count, parse_hash, to_hex
from skillauditor_cli.options import add_config_option, prompt_confirmation
from skillauditor_guard.policy.approval_review import ApprovalReview, review_skill, save_approval
from skillauditor_guard.policy.approvals import ApprovalStore
from skillauditor_guard.policy.os_files import list_desktop_ini_paths


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("path", nargs="?", metavar="PATH", help="with none, list the approvals")
    parser.add_argument("--remove", action="store_true", help="remove an approval, by PATH or hash")
    parser.add_argument("--yes", action="store_true", help="do not ask for confirmation")
    parser.add_argument(
        "--over-revocation",
        action="store_true",
        help="approve an edited copy of a revoked or unsafe skill",
    )
    add_config_option(parser)


def run(args: argparse.Namespace) -> int:
    """List, remove or add an approval, and return the exit code."""
    store = ApprovalStore(get_state_home())
    if args.path is None:
        for approval in store.list_approvals():
            suffix = "" if approval.loads else " (grants only)"
            print(approval.identity, escape_unprintable(approval.path) + suffix)
        return 0
    if args.remove:
        identity = read_skill(args.path).identity if os.path.exists(args.path) else args.path
        is_removed = store.remove_approval(to_hex(parse_hash(identity)))
        print("removed the approval" if is_removed else "these bytes were not approved")
        return 0 if is_removed else 1
    verifier = Verifier(args.config)
    review = review_skill(verifier, args.path, os.getcwd(), over_revocation=args.over_revocation)
    _print_review(args.path, review)
    if review.refusal:
        return 1
    if review.is_grants_only and not review.pending_grants:
        print("the skill has no grants that need approval")
        is_blocked = any(violation.action == "block" for violation in review.violations)
        return 0 if review.authorization and not is_blocked else 1
    question = f"Approve these {format_count(len(review.skill.files), 'file')} here?"
    if review.is_grants_only:
        question = "Accept these grants here, for as long as the skill passes?"
    if not prompt_confirmation(question, args.yes):
        return 1
    save_approval(store, review, args.path)
    scope = "the grants of " if review.is_grants_only else ""
    print(f"approved {scope}{review.skill.identity} on this machine")
    return 0


def _print_review(path: str, review: ApprovalReview) -> None:
    authorization = review.authorization
    print(f"{escape_unprintable(path)}  {authorization.status}  {authorization.result.reason}")
    if review.refusal:
        print(review.refusal)
    for note in authorization.result.notes:
        print(f"  {note}")
    for file_path in map(escape_unprintable, list_desktop_ini_paths(review.skill)):
        print(f"  {file_path} is not hashed; the guard moves it to SKILLAUDITOR_HOME/removed")
    if review.report_error:
        print(f"  {review.report_error}")
    for violation in review.violations:
        detail = ", ".join(map(escape_unprintable, violation.detail))
        outcome = "; approved or not, the guard blocks this" * (violation.action == "block")
        print(f"  {violation.why}{f': {detail}' if detail else ''}{outcome}")
