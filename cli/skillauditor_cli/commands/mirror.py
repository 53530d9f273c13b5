"""Carry the mirror to a machine with no network.

The file may travel by any route. The checkpoint is what is trusted, so carry it by one you trust.
"""

import argparse

from skillauditor.config import load_config
from skillauditor.mirror import export
from skillauditor.records import Checkpoint, LogName
from skillauditor.util.atomic_write import open_atomic
from skillauditor.util.text import format_count
from skillauditor_cli.options import add_config_option, add_subcommand


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    actions = parser.add_subparsers(dest="action", required=True)
    export_parser = add_subcommand(
        actions, "export", "write the mirror to FILE, and print its checkpoints"
    )
    import_parser = add_subcommand(
        actions, "import", "prove FILE against a checkpoint, and keep it"
    )
    import_parser.add_argument(
        "--checkpoint", required=True, metavar="BLOCK:TIME:SIZE:HEAD", help="as export printed it"
    )
    import_parser.add_argument(
        "--names-checkpoint", metavar="BLOCK:TIME:SIZE:HEAD", help="the same, for names"
    )
    for action in (export_parser, import_parser):
        action.add_argument("file", metavar="FILE", help="the exported file")
        add_config_option(action)


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit code. Raise `SkillAuditorError` on failure."""
    config = load_config(args.config)
    if args.action == "export":
        with open_atomic(args.file) as file:
            exported = export.export_mirror(config, file)
        flags = {"registry": "--checkpoint", "names": "--names-checkpoint"}
        print(
            *(
                f"{flags[log]} {export.format_checkpoint(checkpoint)}"
                for log, checkpoint in exported.items()
            )
        )
        return 0
    checkpoints: dict[LogName, Checkpoint] = {"registry": export.parse_checkpoint(args.checkpoint)}
    if args.names_checkpoint:
        checkpoints["names"] = export.parse_checkpoint(args.names_checkpoint)
    with open(args.file, "rb") as file:
        export.import_mirror(config, file, checkpoints)
    registry = checkpoints["registry"]
    record_count = format_count(registry.size, "record")
    print(f"registry: {record_count}, proved complete at block {registry.block}")
    return 0
