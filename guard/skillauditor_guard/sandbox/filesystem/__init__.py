"""Resolves the manifest's path and program grants to mounts."""
