"""Audit, stamp, verify and revoke one skill on a temporary local stack, then exit."""

import argparse
from contextlib import closing

from skillauditor_deploy.demo import run_demo


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `demo` to `parser`."""
    parser.add_argument(
        "path", nargs="?", metavar="PATH", help="a skill to copy (default: the example skill)"
    )


def run(args: argparse.Namespace) -> int:
    """Print each step of the demo. Return 1 at the first unexpected result."""
    with closing(run_demo(args.path)) as steps:
        for step in steps:
            print(f"{'✓' if step.is_expected else '✗'} {step.name:<8} {step.message}", flush=True)
            if not step.is_expected:
                return 1
    return 0
