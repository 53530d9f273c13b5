"""The audit report format, and report storage and retrieval."""
