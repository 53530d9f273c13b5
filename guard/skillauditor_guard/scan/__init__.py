"""Evaluates every installed skill and formats the results."""
