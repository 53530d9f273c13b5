"""Signing on a Ledger's Ethereum app."""

from skillauditor_signer.ledger.device import open_ledger

__all__ = ["open_ledger"]
