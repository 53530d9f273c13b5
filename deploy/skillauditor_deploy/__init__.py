"""Contract deployment, and the local stack for development, tests and the demo."""
