"""Process supervision, external binaries and ports for the local stack."""
