"""A user with a temporary home and canary credentials, in a network namespace with a sink."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from skillauditor import read_skill
from skillauditor.sources.sync import sync_mirror
from skillauditor_deploy.anvil import Anvil
from support.devnet import Devnet
from support.skills import SKILL_MD, write_skill

sys.path.insert(0, str(Path(__file__).parents[2]))  # the tests reuse the benchmark's namespace

from benchmarks import sandbox_examples
from benchmarks.network_namespace import (
    GLOBAL_ADDRESS,
    PRIVATE_ADDRESS,
    build_search_path,
    open_network_namespace,
)

ATTACKS = sandbox_examples.load_examples("attacks")
HOSTS = dict.fromkeys([*ATTACKS.hosts, "api.example", "other.example"], GLOBAL_ADDRESS) | {
    "loopback.example": "127.0.0.1",
    "private.example": PRIVATE_ADDRESS,
    "mapped.example": "::ffff:127.0.0.1",
}
HOME_PLACEHOLDER = "the whole home"
UNPRIVILEGED = ("unshare", "--map-user=1000", "--map-group=1000")


def patch_cli(code):
    """Return `python_arguments` that execute `code` before the CLI."""
    return "-c", f"{code}\nimport runpy\nrunpy.run_module('skillauditor_cli', run_name='__main__')"


NO_SUPERVISOR_ARGUMENTS = patch_cli("""
from skillauditor_guard.sandbox.seccomp.policy import SyscallPolicy
for name in ("check_read", "check_write", "check_create_entry", "check_rename", "check_remove"):
    assert hasattr(SyscallPolicy, name), name
    setattr(SyscallPolicy, name, lambda *_: None)""")
"""`python_arguments` for a supervisor that misses every call, as it can in a race."""


def simulate_landlock(version):
    """Return `python_arguments` whose launcher gets `version` as the result of the ABI query.

    A negative `version` is an errno. Every other system call reaches the real kernel.
    """
    declaration = "_libc = ctypes.CDLL(None, use_errno=True)"
    replacement = f"""{declaration}
real_syscall = _libc.syscall
def fake_syscall(number, *arguments):
    if number.value == _CREATE_RULESET and arguments[0] is None:
        ctypes.set_errno({max(-version, 0)})
        return {max(version, -1)}
    return real_syscall(number, *arguments)
_libc.syscall = fake_syscall"""
    return patch_cli(f"""from skillauditor_guard.sandbox import bubblewrap
spawn = bubblewrap._spawn
bubblewrap._spawn = lambda arguments, descriptors: spawn(
    [argument.replace({declaration!r}, {replacement!r}) for argument in arguments], descriptors
)""")


class SandboxResult(NamedTuple):
    code: int
    out: str
    err: str
    denials: dict
    """The remedies, keyed by kind and subject."""


class SandboxEnvironment:
    python_arguments = ("-m", "skillauditor_cli")

    def __init__(self, directory, devnet, namespace):
        self.directory, self.devnet, self.network_namespace = directory, devnet, namespace
        self.home, self.workspace = directory / "home", directory / "home/project"
        self.state = self.home / ".local/share/skillauditor"
        self.env = ATTACKS.env | {
            "HOME": str(self.home),
            "PATH": build_search_path(),
            "SKILLAUDITOR_CONFIG": str(devnet.config_path),
            "SKILLAUDITOR_TRACEBACK": "1",
        }
        self.user_command_prefix = ()
        ATTACKS.populate_directories(self.home, self.workspace, self.env)
        namespace.drain_requests()

    def stamp_skill(self, skill):
        self.devnet.stamp_skill(read_skill(skill).identity)
        self.sync_mirror()
        return skill

    def sync_mirror(self):
        sync_mirror(self.devnet.config._replace(home=str(self.state)))

    def create_skill(
        self,
        files=(),
        *,
        directory=None,
        read=(),
        write=(),
        hosts=(),
        programs=(),
        **manifest_fields,
    ):
        """Create a verified skill that may use Python and a shell."""
        # A grant of `~` is withheld, but its absolute path tests what stays protected under a
        # grant.
        read, write = (
            [str(self.home) if path == HOME_PLACEHOLDER else path for path in paths]
            for paths in (read, write)
        )
        manifest = {
            "fs": {"read": read, "write": write},
            "net": {"allow": hosts},
            "exec": {"allow": ["python3", *programs], "shell": manifest_fields.pop("shell", True)},
            **manifest_fields,
        }
        files = {"SKILL.md": SKILL_MD, "skilljail.yaml": json.dumps(manifest), **dict(files)}
        return self.stamp_skill(write_skill(directory or self.directory / "skill", files))

    def wrap_command(self, *command):
        return self.network_namespace.wrap_command(
            [*self.user_command_prefix, *command], self.workspace
        )

    def run_unsandboxed(self, *command):
        options = {"capture_output": True, "text": True, "timeout": 60, "input": ""}
        return subprocess.run(self.wrap_command(*command), env=self.env, **options)

    def build_run_command(self, skill, *command, options=()):
        run = [sys.executable, "-Werror", *self.python_arguments, "run", "--offline"]
        return [*run, *options, skill, "--", *command]

    def run_sandboxed(self, skill, *command, options=()):
        (report := self.directory / "report.json").write_text("")
        process = self.run_unsandboxed(
            *self.build_run_command(skill, *command, options=["--report", report, *options])
        )
        assert "Warning:" not in process.stderr, process.stderr
        entries = json.loads(report.read_text() or "{}").get("denials", [])
        denials = {f"{entry['kind']} {entry['what']}": entry["remedy"] for entry in entries}
        return SandboxResult(process.returncode, process.stdout, process.stderr, denials)

    def run_shell(self, skill, script):
        return self.run_sandboxed(skill, "sh", "-c", script)

    def run_python(self, skill, code):
        return self.run_sandboxed(skill, "python3", "-Ic", code)


@pytest.fixture(scope="module")
def sandbox_services(tmp_path_factory):
    with (
        Anvil(31337, block_time=None) as chain,
        Anvil(31338, block_time=None) as ens_chain,
        open_network_namespace(
            tmp_path_factory.mktemp("namespace"), HOSTS, ATTACKS.reply
        ) as namespace,
    ):
        yield Devnet(tmp_path_factory.mktemp("devnet"), chain, ens_chain), namespace


@pytest.fixture
def sandbox_environment(tmp_path, sandbox_services):
    return SandboxEnvironment(tmp_path, *sandbox_services)
