"""A private IPFS node that connects to no peer."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

from skillauditor.util.atomic_write import write_file
from skillauditor_deploy.local import loopback, toolchain
from skillauditor_deploy.local.process import ManagedProcess, Service, acquire_file_lock


class Kubo(Service):
    """A Kubo process with its API at `multiaddr`. Blocks persist in `directory`."""

    def __init__(self, directory: Path, *, port: int | None = None) -> None:
        self.directory = directory.absolute()
        self.port = loopback.find_free_port(port)
        self.multiaddr = f"/ip4/{loopback.HOST}/tcp/{self.port}"
        self.url = f"http://{loopback.HOST}:{self.port}"
        self._repo = self.directory / "repo"
        self._cleanup = ExitStack()

    def start(self) -> None:
        """Start Kubo and wait until its API responds, or raise `ProgramError`."""
        self.directory.mkdir(parents=True, exist_ok=True)
        lock_file = self._cleanup.enter_context(
            acquire_file_lock(self.directory / "lock", str(self.directory))
        )
        config_file = self._repo / "config"
        if not config_file.exists():
            self._create_process("init", "--profile=test", "--empty-repo").run()
        config = json.loads(config_file.read_bytes())
        config["Addresses"] |= {"API": self.multiaddr, "Gateway": [], "Swarm": []}
        write_file(config_file, json.dumps(config, indent=2).encode(), 0o600)

        self.process = self._create_process("daemon", "--offline")
        self._cleanup.callback(self.process.stop)
        self.process.start(lock_file=lock_file)
        self.process.wait_until(lambda: loopback.is_reachable(f"{self.url}/api/v0/version", b""))

    def stop(self) -> None:
        """Stop Kubo and release the lock on `directory`."""
        self._cleanup.close()

    def check_running(self) -> None:
        """Raise `ProgramError` if Kubo has exited."""
        self.process.check_running()

    def _create_process(self, *arguments: str) -> ManagedProcess:
        return ManagedProcess(
            "Kubo",
            [toolchain.find_kubo(), *arguments],
            log_path=self.directory / "kubo.log",
            env=os.environ | {"IPFS_PATH": str(self._repo), "IPFS_TELEMETRY": "off"},
        )
