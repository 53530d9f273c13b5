"""Models of what shell commands and library calls read, write, run and send."""
