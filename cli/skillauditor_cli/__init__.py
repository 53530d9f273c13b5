"""The `skillauditor` command."""
