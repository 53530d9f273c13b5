"""Verification and settlement of x402 payments."""
