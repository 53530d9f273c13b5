"""Check every skill that this machine's agents would load.

The exit code is 0 only if all skills pass, and 2 if a skill cannot be read.
"""

import argparse
import gc
import os

from skillauditor.errors import ConfigError
from skillauditor.util.text import escape_unprintable
from skillauditor_cli.options import add_verifier_options, create_verifier, print_warning
from skillauditor_guard.discovery.inventory import HOSTS
from skillauditor_guard.discovery.roots import ExtraDirectories
from skillauditor_guard.scan import output
from skillauditor_guard.scan.runner import (
    compute_exit_code,
    has_installed_failures,
    partition_by_project,
    scan_skills,
    select_quarantine_paths,
)
lazy from skillauditor_cli.quarantine_output import quarantine_skills


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "--project", default=".", metavar="DIR", help="default: the current directory"
    )
    parser.add_argument("--project-only", action="store_true", help="only the project's skills")
    parser.add_argument(
        "--host", action="append", choices=HOSTS, metavar="HOST", help=f"of {', '.join(HOSTS)}"
    )
    for flag in ("--add-dir", "--plugin-dir"):
        parser.add_argument(
            flag,
            action="append",
            default=[],
            type=os.path.abspath,
            metavar="DIR",
            help="as given to Claude Code",
        )
    output_format = parser.add_mutually_exclusive_group()
    output_format.add_argument(
        "--json", action="store_true", help="a JSON line for each host's skill"
    )
    output_format.add_argument("--sarif", action="store_true", help="print SARIF 2.1.0")
    parser.add_argument(
        "--quarantine", action="store_true", help="quarantine failing skills; undo with restore"
    )
    add_verifier_options(parser)


def run(args: argparse.Namespace) -> int:
    """Scan, print the results and quarantine failing skills if requested."""
    project = os.path.abspath(args.project)
    for directory in (args.project, *args.add_dir, *args.plugin_dir):
        if not os.path.isdir(directory):
            raise ConfigError(f"{escape_unprintable(directory)} is not a directory")
    gc.set_threshold(50_000)  # the many entries all live until exit
    verifier = create_verifier(args)
    hosts = dict.fromkeys(args.host or HOSTS)
    extra_directories = ExtraDirectories(args.add_dir, args.plugin_dir)
    entries = scan_skills(
        verifier,
        project,
        hosts,
        project_only=args.project_only,
        extra_directories=extra_directories,
    )
    if args.sarif:
        print(output.render_scan_sarif(entries), end="")
    else:
        lines = (
            output.render_json_lines(entries)
            if args.json
            else output.render_table(entries, project)
        )
        print("".join([f"{line}\n" for line in lines]), end="")
    gc.freeze()  # otherwise the collection at exit would traverse them all
    code = compute_exit_code(entries)
    if args.quarantine and code:
        paths = select_quarantine_paths(verifier, entries)
        if args.project_only:  # a symlinked skills directory may lead out of the project
            paths, outside = partition_by_project(project, paths)
            for path in outside:
                print_warning(f"left {escape_unprintable(path)}, which lies outside the project")
        moved = quarantine_skills(verifier.config.home, paths)
        if has_installed_failures(entries):
            print_warning(
                "some failing skills stay installed: those named above, those bundled with a host, "
                "and, if the mirror is stale, all that are neither revoked nor unsafe"
            )
        return code if moved else 2
    return code
