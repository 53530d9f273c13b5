"""Builds, journals and broadcasts transactions, or exports them for a Safe."""
