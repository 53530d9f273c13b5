"""The node: indexes both contracts into Postgres and serves the verified records."""
