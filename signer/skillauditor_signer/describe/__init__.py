"""Builds review screens from ERC-7730 descriptors and the exact bytes to be signed."""

from skillauditor_signer.describe.calls import describe_call
from skillauditor_signer.describe.deployment import bound_descriptors
from skillauditor_signer.describe.messages import describe_message
from skillauditor_signer.describe.screen import Screen

__all__ = ["Screen", "bound_descriptors", "describe_call", "describe_message"]
