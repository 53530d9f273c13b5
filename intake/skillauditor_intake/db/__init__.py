"""The intake service's Postgres schema and its audit and submission records."""
