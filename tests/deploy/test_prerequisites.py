"""deploy/prerequisites.sh, on a PATH of stub programs, so that it installs nothing."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "deploy/prerequisites.sh"
STUBS = ("cc", "ar", "bwrap", "unshare", "nsenter", "mount", "git", "curl", "openssl", "ip")


class Host:
    """A non-root user's machine that has every prerequisite and cannot fetch any."""

    def __init__(self, directory):
        self.directory = directory
        for name in ("dirname", "uname"):
            (directory / name).symlink_to(shutil.which(name))
        for name in (*STUBS, "chromium", "wrk"):
            self.write_stub(name)
        self.write_stub("id", "echo 1000")
        self.write_stub("mktemp", "exit 1")  # the first step of a fetch from conda-forge

    def write_stub(self, name, body=""):
        (self.directory / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.directory / name).chmod(0o755)

    def patch_python(self, code):
        """Return an interpreter that executes `code` before the script's `-Ic` argument."""
        self.write_stub("python3", f'exec "{sys.executable}" "$1" "{code}; $2"')
        return "python3"

    def run(self, target="test", **variables):
        """Return the exit status, and the messages other than progress."""
        environment = dict.fromkeys(("PATH", "HOME", "VENV"), str(self.directory))
        environment |= {"PYTHON": sys.executable, "CC": "cc", **variables}
        result = subprocess.run([SCRIPT, target], env=environment, capture_output=True, text=True)
        lines = result.stderr.splitlines()
        progress = ("prerequisites: fetching", "prerequisites: installing")
        return result.returncode, [line for line in lines if not line.startswith(progress)]


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def assert_reported(result, expected):
    status, messages = result
    assert status == 1 and len(messages) == 1 and expected in messages[0], messages


@pytest.mark.parametrize("target", ["build", "test", "bench"])
def test_prerequisites_passes_on_complete_host(host, target):
    assert host.run(target) == (0, [])


def test_prerequisites_rejects_unknown_target(host):
    assert host.run("all")[0] == 2


@pytest.mark.parametrize(
    ("program", "target", "expected"),
    [
        ("cc", "build", "a C compiler"),
        ("ar", "build", "a C compiler"),
        ("bwrap", "test", "apt-get install bubblewrap"),
        ("unshare", "test", "apt-get install util-linux"),
        ("git", "test", "apt-get install git"),
        ("curl", "test", "apt-get install curl"),
        ("openssl", "test", "apt-get install openssl"),
        ("chromium", "test", "apt-get install chromium"),
        ("wrk", "bench", "apt-get install wrk"),
    ],
)
def test_prerequisites_names_missing_program(host, program, target, expected):
    (host.directory / program).unlink()
    assert_reported(host.run(target), expected)
    assert host.run("build")[0] == (target == "build")


def test_prerequisites_reports_all_missing_programs(host):
    for program in ("git", "curl", "chromium"):
        (host.directory / program).unlink()
    assert len(host.run()[1]) == 3


def test_prerequisites_reports_denied_user_namespaces(host):
    host.write_stub("unshare", "echo 'unshare: Operation not permitted' >&2; exit 1")
    assert_reported(host.run(), "user namespaces are required")


def test_prerequisites_reports_missing_python(host):
    assert_reported(host.run(PYTHON="python3"), "python3 does not run")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import sys; sys.version_info = (3, 9, 2)", "python3 is 3.9"),
        ("import sys; sys.modules['ensurepip'] = None", "lacks the venv or ensurepip module"),
        ("import sysconfig; sysconfig.get_path = lambda _: '/nonexistent'", "Python.h"),
    ],
)
def test_prerequisites_reports_unsuitable_python(host, code, expected):
    assert_reported(host.run(PYTHON=host.patch_python(code)), expected)


def test_prerequisites_reports_outdated_virtual_environment(host):
    (host.directory / "pyvenv.cfg").touch()
    (host.directory / "bin").mkdir()
    host.patch_python("import sys; sys.version_info = (3, 11, 7)")
    (host.directory / "python3").rename(host.directory / "bin/python")
    assert_reported(host.run(), "delete it")


def test_prerequisites_accepts_chromium_outside_path(host):
    browser = host.directory / ".cache/ms-playwright/chromium-1/chrome-linux/chrome"
    browser.parent.mkdir(parents=True)
    (host.directory / "chromium").rename(browser)
    assert host.run() == host.run(SKILLAUDITOR_TEST_CHROMIUM=str(browser)) == (0, [])
    assert_reported(host.run(SKILLAUDITOR_TEST_CHROMIUM="/nonexistent"), "Chromium")


def test_prerequisites_installs_with_apt_as_root(host):
    host.write_stub("id", "echo 0")
    for program in ("git", "curl"):
        (host.directory / program).unlink()
    # The last argument is the package. Only git's installation has an effect.
    host.write_stub(
        "apt-get",
        f"""for package; do :; done; echo "$1 $package" >> "$HOME/apt.log"
[ "$package" != git ] || {shutil.which("cp")} "$HOME/cc" "$HOME/git" """,
    )
    assert_reported(host.run(), "curl is not on PATH")
    calls = (host.directory / "apt.log").read_text().splitlines()
    assert calls == ["update -qq", "install git", "install curl"]
