"""Run the shell command that a `modified` reason suggests."""

import os
import re
import subprocess
import sys


def run_suggested_command(reason):
    """Run the last backquoted command in `reason`, and return its output."""
    command = re.findall(r"`([^`]+)`", reason)[-1]
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    return subprocess.check_output(["sh", "-c", command], env=environment, text=True, timeout=60)
