"""Runs the local stack under load, reorgs and kills, and checks every result against the chain."""
