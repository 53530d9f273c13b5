"""Abstract values, taint sources and the context that records a skill's effects."""
