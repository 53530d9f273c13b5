"""The optional submission service. It holds no auditor's key."""
