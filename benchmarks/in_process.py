"""Times `Verifier.verify` inside the product's venv, and prints the medians as JSON.

Arguments: a directory of skills, and a JSON object of each mirror's config file and home.
"""

import json
import os
import sys
from collections.abc import Callable
from hashlib import sha256
from itertools import cycle

from benchmarks.timing import measure_interleaved
from skillauditor import Verifier

ROUNDS = 5000


def hash_directory(directory: str) -> bool:
    """Read and hash each file, with no validation, buffering or look-up."""
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_dir():
                hash_directory(entry.path)
            else:
                with open(entry.path, "rb", buffering=0) as file:
                    sha256(file.read()).digest()
    return True


def make_round_robin_check(check: Callable[[str], object], skills: list[str]) -> Callable[[], None]:
    """Return a function that checks the next skill, so that no mirror page stays cached."""
    skill_cycle = cycle(skills)

    def check_next_skill() -> None:
        if not check(skill := next(skill_cycle)):
            sys.exit(f"{skill} is not verified")

    return check_next_skill


def main(directory: str, mirrors: dict[str, list[str]]) -> None:
    """Time each mirror's verifier and the baseline, and print the medians."""
    skills = [entry.path for entry in os.scandir(directory)]
    checks: dict[str, Callable[[str], object]] = {"bare": hash_directory}
    for name, (config, home) in mirrors.items():
        os.environ["SKILLAUDITOR_HOME"] = home
        checks[name] = Verifier(config).verify
    # Each starts elsewhere, or the first to read a skill would warm it for the others.
    starts = range(0, len(skills), len(skills) // len(checks))
    operations = {
        name: make_round_robin_check(check, skills[start:] + skills[:start])
        for start, (name, check) in zip(starts, checks.items(), strict=False)
    }
    print(json.dumps(measure_interleaved(operations, ROUNDS)))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
