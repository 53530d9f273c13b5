"""Decide which installed copies may claim the identity of an audited skill, and repair others.

A tolerated difference cannot change what the skill executes, and cannot add free text to a file
that the agent loads. `normalization` applies that rule to hashed files, and the `skill` package to
the entries that the identity excludes. `matching` enforces both for every caller.
"""
