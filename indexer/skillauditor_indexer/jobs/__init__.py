"""Background jobs of the node that holds the registry's advisory lock."""
