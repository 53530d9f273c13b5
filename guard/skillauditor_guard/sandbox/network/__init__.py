"""The HTTP proxy that restricts the sandbox to its declared hosts."""
