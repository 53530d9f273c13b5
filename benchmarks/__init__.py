"""The product beside its peers and baselines, in one run (docs/benchmarks.md)."""
