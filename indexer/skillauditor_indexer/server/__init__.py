"""HTTP, logging and Postgres helpers shared by the node and the intake service."""
