"""Pipelines that run third-party scanners."""
