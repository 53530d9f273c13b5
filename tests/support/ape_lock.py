"""`make test` runs `ape test` beside pytest, and every Ape process rewrites the compiler files."""

from pathlib import Path

from filelock import FileLock

APE_LOCK = FileLock(Path(__file__).parents[2] / ".build/ape-tests.lock")
