"""The servers' JSON log."""

import json
import os
import subprocess
import sys

import pytest

SCRIPT = """
import logging, os, sys
from skillauditor_cli.verbose import enable_verbose_logging
from skillauditor_indexer.server.logs import configure_json_logging

if sys.argv[1] == "True":
    enable_verbose_logging()
configure_json_logging()
logger = logging.getLogger("skillauditor_indexer.follower")
logger.debug("detail")
error = ValueError(os.environ["EXAMPLE_API_KEY"])
logger.info("step", extra={"size": 3, "url": "https://rpc.example/v2/abcdefgh"}, exc_info=error)
logging.getLogger("library").info("ignored")
"""


@pytest.mark.parametrize("is_verbose", [False, True])
def test_configure_json_logging_redacts_fields_and_keeps_verbose_level(is_verbose):
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, str(is_verbose)],
        env=os.environ | {"EXAMPLE_API_KEY": 'not-a-"real"-key'},
        capture_output=True,
        check=True,
    )
    *debug_lines, line = map(json.loads, result.stderr.splitlines())
    assert [debug["event"] for debug in debug_lines] == ["detail"] * is_verbose
    assert line.pop("time")
    assert line == {
        "event": "step",
        "level": "info",
        "size": 3,
        "url": "https://rpc.example/[redacted]",
        "exception": "ValueError: [redacted]",
    }
