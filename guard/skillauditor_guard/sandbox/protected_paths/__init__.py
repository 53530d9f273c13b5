"""Paths that no grant exposes, and the scans that enforce this before and after a run."""
