"""Rules that turn a skill's text and recorded effects into findings."""
