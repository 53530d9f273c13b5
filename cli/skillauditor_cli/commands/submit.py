"""Send a skill to an intake service for audit, and wait for its report.

The exit code is 0 only for a safe report. A report is advice: `verify` checks for a stamp.
"""

import argparse
import re
import sys
from decimal import Decimal

from skillauditor.config import load_config
from skillauditor.errors import ConfigError
from skillauditor.reports import models as reports
from skillauditor.util.atomic_write import open_atomic
from skillauditor.util.text import parse_address, parse_duration, to_hex
from skillauditor_cli.extras import require_intake_extra
from skillauditor_cli.options import SKILL_HELP, add_config_option, read_skill_argument
lazy from skillauditor_intake.client import UNSTAMPED_NOTICE, submit
lazy from skillauditor_intake.client.payment import Token
lazy from skillauditor_pipeline.batch import AuditResult
lazy from skillauditor_pipeline.output.summary import render_summary
lazy from skillauditor_signer.keys import load_key, make_key_permission_error, read_key_file


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    add = parser.add_argument
    add("path", metavar="PATH", help=SKILL_HELP)
    add("--url", help="the service; default: intake.url")
    add("--key", metavar="FILE", help="an agent's wallet, which signs and pays")
    add("--api-key", metavar="FILE", help="holds a key from the operator, in place of AgentKit")
    add("--pro", action="store_true", help="pay to have a stamp proposed to the auditor")
    add("--max-price", default="0", metavar="0.50", help="the most to pay; default: nothing")
    add(
        "--token",
        action="append",
        default=[],
        metavar="CHAIN:ADDRESS:DECIMALS",
        help="pay only in this token; default: USDC",
    )
    add("--timeout", default="1h", metavar="1h", help="how long to wait for the report")
    add("-o", "--output", metavar="FILE", help="save the report")
    add_config_option(parser)


def run(args: argparse.Namespace) -> int:
    """Submit the skill, print its report, and return the exit code."""
    require_intake_extra()

    if not re.fullmatch(r"[0-9]*\.?[0-9]+", args.max_price):
        raise ConfigError("--max-price is a number of whole tokens, as in 0.50")
    if not (url := args.url or load_config(args.config).intake.url):
        raise ConfigError("name the service with --url, or set intake.url")
    result = submit(
        read_skill_argument(args.path, confine=True),
        url,
        key=load_key(args.key) if args.key else None,
        api_key=_read_api_key(args.api_key) if args.api_key else None,
        pro=args.pro,
        max_price=Decimal(args.max_price),
        tokens=[_parse_token(text) for text in args.token],
        progress=lambda line: print(line, file=sys.stderr, flush=True),
        timeout=parse_duration(args.timeout),
    )
    print(render_summary([AuditResult(args.path, result.report)]) + UNSTAMPED_NOTICE)
    if args.output:
        with open_atomic(args.output) as file:
            file.write(reports.encode_report(result.report))
    return 0 if result.report.verdict == "safe" else 1


def _parse_token(text: str) -> Token:
    if not (match := re.fullmatch(r"([0-9]{1,19}):([^:]+):([0-9]{1,2})", text.strip())):
        raise ConfigError("--token is a chain's id, the token's address and its decimals")
    return Token(int(match[1]), to_hex(parse_address(match[2])), int(match[3]))


def _read_api_key(path: str) -> str:

    try:
        key, is_shared = read_key_file(path)
    except OSError as error:  # Omits the path and the cause: `path` may be the key itself.
        raise ConfigError(f"--api-key takes a file that holds the key: {error.strerror}") from None
    if is_shared:
        raise make_key_permission_error(path)
    return key
