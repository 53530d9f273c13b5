"""Draft a skill's permission manifest, or check one. Nothing in the skill is run.

`validate` exits with 0 only if the manifest is valid and proportionate.
"""

import argparse
import json
import os
import sys

import msgspec

from skillauditor.errors import ConfigError
from skillauditor.permissions.manifests import MANIFEST_FILE_NAMES
from skillauditor.skill.identity import Skill
from skillauditor.util.atomic_write import write_file
from skillauditor.util.text import escape_unprintable, format_count
from skillauditor_cli.options import SKILL_HELP, add_subcommand, print_warning, read_skill_argument
from skillauditor_pipeline.manifest import (
    infer_requirements,
    render_isnad_manifest,
    render_skilljail_manifest,
)
from skillauditor_pipeline.manifest.render import format_requirement_location
from skillauditor_pipeline.manifest.validation import (
    format_finding,
    read_manifest_file,
    validate_manifest,
)
from skillauditor_pipeline.static import uses


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the `generate` and `validate` subcommands to `parser`."""
    actions = parser.add_subparsers(dest="action", required=True)
    generate = add_subcommand(actions, "generate", "draft a least-privilege manifest for review")
    validate = add_subcommand(actions, "validate", "check schema, hashes and proportionality")
    for action in (generate, validate):
        action.add_argument("path", nargs="?", default=".", metavar="PATH", help=SKILL_HELP)
    generate.add_argument(
        "--format", choices=MANIFEST_FILE_NAMES, default="skilljail", help="default: %(default)s"
    )
    generate.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    generate.add_argument("--force", action="store_true", help="replace FILE if it exists")
    validate.add_argument("--manifest", metavar="FILE", help="in place of the skill's own")
    validate.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    """Run the selected subcommand, and return the exit code."""
    skill = read_skill_argument(args.path, confine=True)
    return (
        _generate_manifest(args, skill)
        if args.action == "generate"
        else _print_validation(args, skill)
    )


def _generate_manifest(args: argparse.Namespace, skill: Skill) -> int:
    if args.output and os.path.lexists(args.output) and not args.force:
        raise ConfigError(f"{escape_unprintable(args.output)} exists; pass --force to replace it")
    usage = uses(skill)
    requirements = infer_requirements(skill, usage)
    text = (
        render_isnad_manifest(requirements, skill)
        if args.format == "isnad"
        else render_skilljail_manifest(requirements)
    )
    for requirement in requirements if args.format == "isnad" else ():
        if requirement.review_reason:
            print_warning(
                f"omitted {requirement.kind} {requirement.value} "
                f"({format_requirement_location(requirement)}): {requirement.review_reason}"
            )
    if usage.unexamined:
        names = escape_unprintable(", ".join(sorted(usage.unexamined)))
        print_warning(
            f"the draft lacks the needs of {format_count(len(usage.unexamined), 'file')}: {names}"
        )
    if args.output:
        write_file(args.output, text.encode())
    else:
        sys.stdout.buffer.write(text.encode())
    return 0


def _print_validation(args: argparse.Namespace, skill: Skill) -> int:
    data = read_manifest_file(args.manifest) if args.manifest else None
    result = validate_manifest(skill, uses(skill), data)
    if args.json:
        document = {
            "valid": not result.errors,
            "passes": result.passes,
            "problems": result.errors,
            "permissions": result.permissions and result.permissions._asdict(),
            "findings": msgspec.to_builtins(result.findings),
        }
        print(json.dumps(document))
    else:
        status = "valid and proportionate" if result.passes else "valid, but not proportionate"
        symbol = "✓" if result.passes else "✗"
        print(f"{symbol} {escape_unprintable(args.path)}  {'invalid' if result.errors else status}")
        for line in [*result.errors, *map(format_finding, result.findings)]:
            print(f"  {escape_unprintable(line, 1000)}")
    return 0 if result.passes else 1
