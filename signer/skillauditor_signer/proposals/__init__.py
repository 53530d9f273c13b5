"""Stamp and revocation proposals: their format, storage and signing."""
