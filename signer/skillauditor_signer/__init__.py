"""Builds, signs and relays stamps. This package reads reports, never skills."""
