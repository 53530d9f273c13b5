"""Settings for the Python processes that tests start."""

import os
import sys

# Matches a warning that is attributed to one of this project's modules. Other programs that tests
# start also inherit PYTHONWARNINGS, so a plain `error` would be too wide.
WARNING_FILTER = "error:::/skillauditor.*/"
WARNING_ENVIRONMENT = {"PYTHONWARNINGS": WARNING_FILTER}


def enable_bytecode_cache():
    """Let this process and its children write .pyc files.

    Container images often set PYTHONDONTWRITEBYTECODE, and each child then compiles every module.
    """
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
