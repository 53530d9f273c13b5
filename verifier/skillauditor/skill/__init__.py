"""Read a skill from a directory or an archive, and compute its hash."""
