"""The node's Postgres tables and the code that writes them."""
