"""Installs the hook in a host's settings, and removes it."""
