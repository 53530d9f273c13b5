"""Cisco's `skill-scanner`, installed once for the benchmark and the tests, and run in batch."""

import json
from pathlib import Path

from benchmarks import environments
from benchmarks.process import BenchmarkError, build_environment, capture_output
from skillauditor_pipeline.adapters.cisco import PYTHON_VERSION, SCANNER_REQUIREMENT
from skillauditor_pipeline.adapters.scanner import OFFLINE_ENVIRONMENT


def install_scanner() -> Path:
    """Install the scanner if it is not cached, and return its executable."""
    return environments.install_python_peer(
        SCANNER_REQUIREMENT, python_version=PYTHON_VERSION
    ).get_executable("skill-scanner")


def scan_skills(skills: Path, home: Path) -> dict[str, set[str]]:
    """Return the severities that the scanner finds in each subdirectory of `skills`."""
    output_path = home / "results.json"
    scan = ["scan-all", str(skills), "--format", "json", "--output", str(output_path)]
    capture_output(
        [install_scanner(), *scan],
        build_environment(home, **OFFLINE_ENVIRONMENT),
        cwd=home,
        timeout=3600,
    )
    severities = {
        Path(result["skill_path"]).name: {
            finding["severity"].lower() for finding in result["findings"]
        }
        for result in json.loads(output_path.read_bytes())["results"]
    }
    if missing := {skill.name for skill in skills.iterdir()} - severities.keys():
        raise BenchmarkError(f"Cisco's scanner gave no result for {min(missing)}")
    return severities
