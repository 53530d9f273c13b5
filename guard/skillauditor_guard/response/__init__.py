"""Incident response for revoked and unsafe skills: impact analysis and quarantine."""
