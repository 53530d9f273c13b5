"""Runs `python -m skillauditor_cli`."""

from skillauditor_cli.main import run

run()
