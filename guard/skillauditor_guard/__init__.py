"""Puts the check where agents load skills: discovery, hooks, response and containment."""
