"""Output formats for audit results. Only `gitlab` performs I/O."""
