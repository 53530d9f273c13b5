"""Decides whether a skill may load and which permissions it has."""
