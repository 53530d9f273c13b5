"""Unpacks what each release stored, and runs today's commands on it."""

import json
import os
import socket
import subprocess
import sys
import tarfile
import time
from contextlib import ExitStack, suppress
from hashlib import sha256
from pathlib import Path

import httpx
import psycopg
import pytest

from skillauditor_deploy.anvil import Anvil

RELEASE_DIRECTORIES = sorted((Path(__file__).parent / "releases").iterdir())
EXECUTABLE = Path(sys.executable).with_name("skillauditor")
HOOK_SETTINGS = {
    "claude": ".claude/settings.json",
    "gemini": ".gemini/settings.json",
    "codex": ".codex/hooks.json",
}
ADDRESS_NAMES = ("RPC_URL", "ENS_RPC_URL", "NODE_LISTEN", "INTAKE_LISTEN")


def wait_until(predicate, description, timeout=90):
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {description}"
        time.sleep(0.05)
    return result


class Installation:
    """One release's files under `root`. No service runs until a test starts it."""

    def __init__(self, release_directory, root, exit_stack):
        self.release_directory, self.root, self._exit_stack = release_directory, root, exit_stack
        self.home, self.project, self.stack = root / "home", root / "project", root / "stack"
        self.stack_config = self.stack / "skillauditor.toml"
        self.expected = json.loads((release_directory / "expected.json").read_text())
        self.skill_hashes = self.expected["skill_hashes"]
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SKILLAUDITOR_", "XDG_", "CLAUDE", "CODEX", "GEMINI"))
        }
        cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
        self.environment |= {"HOME": str(self.home), "XDG_CACHE_HOME": cache}
        self.environment["SKILLAUDITOR_TRACEBACK"] = "1"
        self.http = exit_stack.enter_context(httpx.Client(trust_env=False, timeout=60))
        # A bound socket that does not listen refuses connections, and reserves its port.
        self._sockets = {name: exit_stack.enter_context(socket.socket()) for name in ADDRESS_NAMES}
        for reserved_socket in self._sockets.values():
            reserved_socket.bind(("127.0.0.1", 0))
        self._ports = {name: value.getsockname()[1] for name, value in self._sockets.items()}
        self._extract_archive()

    def get_skill_path(self, name):
        return self.root / "skills" / name

    def run_command(self, *arguments, exit_code=0):
        """Run `skillauditor`, assert its exit code, and return its standard output."""
        result = subprocess.run(
            [EXECUTABLE, *arguments],
            env=self.environment,
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == exit_code, result.stdout + result.stderr
        return result.stdout

    def run_as_operator(self, *arguments):
        """Run a command with the stack's config, which names the keys and the database."""
        return self.run_command(*arguments, "--config", self.stack_config)

    def verify_skill(self, name, *options, expected_status):
        """Run `verify`, assert the status, and return the JSON result."""
        arguments = ("verify", self.get_skill_path(name), "--json", *options)
        output = self.run_command(*arguments, exit_code=int(expected_status != "verified"))
        result = json.loads(output)
        assert result["status"] == expected_status, result
        return result

    def start_command(self, *arguments):
        """Start `skillauditor`. It is terminated when the test ends."""
        process = subprocess.Popen([EXECUTABLE, *arguments], env=self.environment, cwd=self.project)
        self._exit_stack.callback(process.wait, timeout=60)
        self._exit_stack.callback(process.terminate)

    def start_chains(self):
        """Resume both chains on the ports that the stored configs name."""
        for address_name, chain_id, file_name in (
            ("RPC_URL", 31337, "registry.json"),
            ("ENS_RPC_URL", 31338, "ens.json"),
        ):
            port = self._release_port(address_name)
            chain = Anvil(chain_id, self.stack / "chains" / file_name, port=port)
            assert self._exit_stack.enter_context(chain).port == port

    def start_stack(self):
        """Run `dev` on the stored stack, and return the content of its dev.json."""
        self.start_command("dev", "--dir", self.stack)
        wait_until((self.stack / "dev.json").exists, "dev.json to exist")
        return json.loads((self.stack / "dev.json").read_text())

    def load_database(self, database_url):
        """Load both schemas into the database, and point later commands at it."""
        for schema in ("node", "intake"):
            with psycopg.connect(database_url) as connection:
                connection.execute((self.release_directory / f"{schema}.sql").read_bytes())
        self.environment["SKILLAUDITOR_DATABASE_URL"] = database_url

    def start_node(self):
        """Start the node, and return its URL once it answers."""
        return self._start_server("NODE_LISTEN", "/v1/skills", "node")

    def start_intake(self):
        """Start the intake service, and return its URL once it answers."""
        return self._start_server("INTAKE_LISTEN", "/healthz", "intake", "serve")

    def wait_for_json(self, url, **expected_fields):
        """Return the first successful response from `url` that has `expected_fields`."""

        def fetch_matching_body():
            with suppress(httpx.HTTPError):
                body = self.http.get(url).raise_for_status().json()
                return expected_fields.items() <= body.items() and body

        return wait_until(fetch_matching_body, f"{url} to return {expected_fields}")

    def get_settings_path(self, host):
        return self.home / HOOK_SETTINGS[host]

    def run_hook(self, host, event):
        """Run the command that the host's settings hold for `event`, and return its output."""
        hooks = json.loads(self.get_settings_path(host).read_text())["hooks"]
        [entry] = hooks[event["hook_event_name"]]
        [handler] = entry["hooks"]
        result = subprocess.run(
            ["/bin/sh", "-c", handler["command"]],
            input=json.dumps({"cwd": str(self.project), "session_id": "new-session"} | event),
            env={"CLAUDE_PROJECT_DIR": str(self.project)},
            cwd=self.project,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def _start_server(self, address_name, probe_route, *arguments):
        url = f"http://127.0.0.1:{self._release_port(address_name)}"
        self.start_command(*arguments, "--config", self.stack_config)
        self.wait_for_json(url + probe_route)
        return url

    def _release_port(self, address_name):
        self._sockets[address_name].close()
        return self._ports[address_name]

    def _extract_archive(self):
        with tarfile.open(self.release_directory / "files.tar.xz") as archive:
            archive.extractall(self.root, filter="tar")
        values = {"ROOT": self.root, "PYTHON": sys.executable}
        values["DATABASE_URL"] = "postgresql://database.example/skillauditor"
        for name, port in self._ports.items():
            values[name] = f"{'http://' if name.endswith('URL') else ''}127.0.0.1:{port}"
        project_digest = sha256(os.fsencode(self.project)).hexdigest()[:16]
        for path in [path for path in self.root.rglob("*") if path.is_file()]:
            content = path.read_bytes()
            for name, value in values.items():
                content = content.replace(f"@{name}@".encode(), os.fsencode(value))
            path.write_bytes(content)
            path.rename(path.with_name(path.name.replace("@PROJECT_DIGEST@", project_digest)))


@pytest.fixture(params=RELEASE_DIRECTORIES, ids=lambda directory: directory.name)
def installation(request, tmp_path):
    with ExitStack() as exit_stack:
        yield Installation(request.param, tmp_path.resolve() / "installation", exit_stack)
