"""Print a verifier's results."""

import time
lazy import json

from skillauditor.result import Result
from skillauditor.util.text import escape_unprintable, format_duration


def print_result(result: Result, as_json: bool) -> None:
    """Print `result` as one JSON line, or as one line of text and its notes."""
    if as_json:
        print(json.dumps(result.as_json()))
        return
    subject = escape_unprintable(result.path or result.ens_subname or result.skill_hash or "-")
    line = f"{'✓' if result else '✗'} {subject}  {result.status}  {result.reason}"
    if result.status in ("verified", "unknown"):
        age = format_duration(time.time() - result.as_of.time)
        line += f", as of block {result.as_of.block}, {age} ago"
    print(line, *(f"  note: {note}" for note in result.notes), sep="\n")
