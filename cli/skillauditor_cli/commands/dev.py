"""Run a local stack (two chains, Postgres and the node) until stopped."""

import argparse
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from skillauditor_cli.extras import require_intake_extra
from skillauditor_deploy.stack import Stack


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `dev` to `parser`."""
    parser.add_argument(
        "--dir",
        type=Path,
        required=True,
        metavar="D",
        help="the stack's directory: new, empty, or from an earlier run",
    )
    parser.add_argument(
        "--intake", action="store_true", help="also run the intake service and one worker"
    )


def run(args: argparse.Namespace) -> int:
    """Run the stack until it is interrupted or one of its processes exits."""
    if args.intake:
        require_intake_extra()
    print(f"Starting the stack in {args.dir} ...", file=sys.stderr)
    with Stack(args.dir, intake=args.intake) as stack, suppress(KeyboardInterrupt):
        for warning in stack.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        print(_format_summary(stack), flush=True)
        stack.monitor_processes()
    return 0


def _format_summary(stack: Stack) -> str:
    key_path = stack.directory.get_key_path("intake")
    intake = (
        f"  intake    {stack.intake_url}  (API key in {key_path})\n" if stack.intake_url else ""
    )
    return f"""\
{intake}\
  node      {stack.node_url}/v1/skills
  registry  {stack.chain.url}  {stack.deployment.registry}
  ENS       {stack.ens_chain.url}  {stack.deployment.registrar}
  logs      {stack.directory.log_directory}

Ready; Ctrl-C stops it. In another terminal:

  export SKILLAUDITOR_CONFIG={shlex.quote(str(stack.config))}"""
