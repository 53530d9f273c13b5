"""The intake service's HTTP routes, request schemas and rate limits."""
