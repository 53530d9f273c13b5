"""Git repositories for tests, isolated from the user's git configuration."""

import os
import subprocess

GIT_ENVIRONMENT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def run_git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@mail.example"]
    command = ["git", *identity, "-C", directory, *arguments]
    environment = {"PATH": os.environ["PATH"], **GIT_ENVIRONMENT}
    return subprocess.check_output(command, env=environment, text=True).strip()


def commit_directory(directory):
    """Make `directory` a repository with one commit on `main`, and return that commit."""
    run_git(directory, "init", "--quiet", "--initial-branch=main")
    run_git(directory, "add", ".")
    run_git(directory, "commit", "--quiet", "--message=Add the skill")
    return run_git(directory, "rev-parse", "HEAD")
