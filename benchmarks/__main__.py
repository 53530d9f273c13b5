"""Runs benchmarks and prints one table. Exit 0: all targets met, 1: a miss, 2: could not run."""

import argparse
import pkgutil
import sys
import traceback
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import chart, suites
from benchmarks.context import BenchmarkContext, SuiteSkippedError, log_progress
from benchmarks.table import Row, render_table
from skillauditor import SkillAuditorError

SUITE_NAMES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


def parse_arguments() -> argparse.Namespace:
    """Parse the command line, and exit if a suite name or `--skills` is invalid."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"default: {', '.join(SUITE_NAMES)}"
    )
    parser.add_argument("--large", action="store_true", help="full sizes, in place of a tenth")
    parser.add_argument("--skills", type=Path, metavar="DIR", help="a directory of real skills")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also draw the peers' rows")
    args = parser.parse_args()
    if unknown := set(args.names) - set(SUITE_NAMES):
        parser.error(f"there is no benchmark '{min(unknown)}'; there are: {', '.join(SUITE_NAMES)}")
    if args.skills and not args.skills.is_dir():
        parser.error(f"{args.skills} is not a directory")
    return args


def main() -> int:
    """Run the selected suites, print the table, and return the exit code."""
    args = parse_arguments()
    rows: list[Row] = []
    has_error = False
    with TemporaryDirectory(prefix="skillauditor-bench-") as directory:
        context = BenchmarkContext(
            Path(directory), args.large, args.skills and args.skills.absolute()
        )
        for name in args.names or SUITE_NAMES:
            try:
                rows.extend(import_module(f"{suites.__name__}.{name}").run_suite(context))
            except SuiteSkippedError as reason:
                log_progress(f"{name}: skipped: {reason}")
                has_error |= name in args.names
            except SkillAuditorError as error:
                log_progress(f"{name}: could not run: {error}")
                has_error = True
            except Exception:  # the other suites' figures are still worth having
                traceback.print_exc()
                has_error = True
    if rows:
        print(render_table(rows))
    if args.chart:
        args.chart.write_text(chart.render_chart(rows))
    return 2 if has_error else 0 if all(row.is_target_met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
