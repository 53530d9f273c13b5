"""A module for each command: a docstring, `configure(parser)` and `run(args) -> exit code`."""
