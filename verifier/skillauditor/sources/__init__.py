"""Record sources for the verifier: the local mirror or RPC endpoints."""
