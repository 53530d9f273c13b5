"""The seccomp filter, its notification supervisor and the system call policy."""
