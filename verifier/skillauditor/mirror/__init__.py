"""The mirror: a SQLite copy of both logs, with the checkpoint that proved each."""
