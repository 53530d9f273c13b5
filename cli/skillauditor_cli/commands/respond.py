"""Find and quarantine a revoked or unsafe skill, and show what it may have accessed.

With no argument, handle every such skill that is installed here or that the guard ever allowed.
"""

import argparse
import os

from skillauditor.decision import BLOCKING_STATUSES
from skillauditor.errors import ConfigError, SkillError
from skillauditor.util.text import escape_unprintable, parse_hash, to_hex
from skillauditor_cli.options import add_verifier_options, create_verifier
from skillauditor_cli.quarantine_output import quarantine_skills
from skillauditor_guard.policy.authorization import authorize_skill
from skillauditor_guard.response.incident import find_incidents, partition_movable_paths
from skillauditor_guard.response.output import iter_sections
from skillauditor_pipeline.redaction import Redactor


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("skills", nargs="*", metavar="HASH|PATH", help="a skill, or its identity")
    parser.add_argument(
        "--project", default=".", metavar="DIR", help="default: the current directory"
    )
    parser.add_argument("--dry-run", action="store_true", help="report only; quarantine nothing")
    add_verifier_options(parser)


def run(args: argparse.Namespace) -> int:
    """Report each incident and quarantine the skill's copies."""
    if not os.path.isdir(args.project):
        raise ConfigError(f"{escape_unprintable(args.project)} is not a directory")
    verifier = create_verifier(args)
    project, home, code = os.path.abspath(args.project), verifier.config.home, 0
    checks = {
        path: authorize_skill(verifier, path, project=project)
        for path in args.skills
        if os.path.exists(path)
    }
    for check in checks.values():
        if not check.skill:
            raise SkillError(check.result.reason)
    identities_by_path = {path: check.result.skill_hash for path, check in checks.items()}
    identities = [
        identities_by_path.get(argument) or to_hex(parse_hash(argument)) for argument in args.skills
    ]
    incidents = find_incidents(verifier, project, identities)
    if not incidents:
        print(
            "no revoked or unsafe skill is installed here, and the guard has logged no load of one"
        )
    for incident in incidents:
        result = incident.result
        # A hash alone cannot be `modified` or `local`, so a path reports its own status.
        statuses = [
            (check.status, check.result.reason)
            for check in checks.values()
            if check.result.skill_hash == result.skill_hash
        ]
        for status, reason in dict.fromkeys(statuses or [(result.status, result.reason)]):
            print(f"{result.skill_hash}  {status}  {reason}")
        if result.status not in BLOCKING_STATUSES:
            print("no auditor refuses it, so nothing was done; update with `skillauditor sync`")
            code = max(code, 1)
            continue
        installed_paths = [
            *incident.installed_paths,
            *(path for path in identities_by_path if identities_by_path[path] == result.skill_hash),
        ]
        incident = incident._replace(installed_paths=installed_paths)
        for title, lines in iter_sections(incident, Redactor()):
            print(f"\n{title}", *(f"  {escape_unprintable(line, 400)}" for line in lines), sep="\n")
        print()
        paths, checkouts = partition_movable_paths(home, project, installed_paths)
        for path in checkouts:
            print(
                f"left {escape_unprintable(path)}: it is a whole checkout; remove the skill by hand"
            )
            code = max(code, 1)
        if not (args.dry_run or quarantine_skills(home, paths, print)):
            code = 2
    return code
