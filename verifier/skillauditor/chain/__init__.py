"""Fetches a contract's log from untrusted servers, for both the mirror and the node."""
