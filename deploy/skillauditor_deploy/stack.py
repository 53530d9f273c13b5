"""The whole system on this machine: two chains, the contracts, Postgres and the node."""

import logging
import os
import secrets
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

from skillauditor_deploy import local_chains
from skillauditor_deploy.anvil import Anvil
from skillauditor_deploy.errors import StackError
from skillauditor_deploy.local import loopback
from skillauditor_deploy.local.process import ManagedProcess, Service, acquire_file_lock
from skillauditor_deploy.local_chains import (
    ENS_CHAIN_ID,
    PARENT_NAME,
    REGISTRY_CHAIN_ID,
    Deployment,
)
from skillauditor_deploy.postgres import Postgres
from skillauditor_deploy.state_directory import StackDirectory, StackState

logger = logging.getLogger(__name__)

NODE_TIMEOUT_SECONDS = 120


class Stack(Service):
    """A local stack that starts in an empty directory, or resumes from an earlier run's."""

    def __init__(self, directory: Path, *, intake: bool = False) -> None:
        self.directory = StackDirectory(directory)
        self.config = self.directory.config_path
        self.intake_url: str | None = None
        self._with_intake = intake
        self._intake_processes: list[ManagedProcess] = []
        self._cleanup = ExitStack()

    def start(self) -> None:
        """Start every service and wait until it is ready. Raise `StackError` or `ProgramError`."""
        try:
            self._start()
        except OSError as error:
            raise StackError(f"cannot run a stack in {self.directory.path}: {error}") from error

    def stop(self) -> None:
        """Stop every service, in reverse order of starting."""
        self._cleanup.close()

    def check_running(self) -> None:
        """Raise `ProgramError` if a process has exited."""
        # The node and the intake come last, because they also exit when a dependency does.
        for service in (self.chain, self.ens_chain, self.postgres, self.node):
            service.check_running()
        for process in self._intake_processes:
            process.check_running()

    def monitor_processes(self) -> NoReturn:
        """Block until a process exits, then raise `ProgramError`."""
        while True:
            self.check_running()
            time.sleep(0.2)

    @property
    def warnings(self) -> list[str]:
        """One message for each chain that resumed after it was killed."""
        return [
            f"{chain.process.name} was killed last time; it resumed from its save of "
            f"{time.ctime(chain.restored_save_time)}, and any later transaction is lost"
            for chain in (self.chain, self.ens_chain)
            if chain.restored_save_time
        ]

    @property
    def connection_info(self) -> dict[str, Any]:
        """The content of dev.json."""
        return {
            "rpc_url": self.chain.url,
            "ens_rpc_url": self.ens_chain.url,
            "node_url": self.node_url,
            "database_url": self.postgres.url,
            "registry": self.deployment.registry,
            "registrar": self.deployment.registrar,
            "auditors": list(self.deployment.auditors),
            **({"intake_url": self.intake_url} if self.intake_url else {}),
        }

    def _start(self) -> None:
        directory = self.directory
        directory.prepare_directory()
        self._cleanup.enter_context(
            acquire_file_lock(directory.lock_path, f"the stack in {directory.path}", 0)
        )
        directory.connection_info_path.unlink(missing_ok=True)  # left by a run that was killed
        saved_state = directory.load_state()
        directory.log_directory.mkdir(exist_ok=True)

        self.postgres = Postgres(
            directory.path / "postgres", port=saved_state.ports.get("postgres")
        )
        self._cleanup.callback(self.postgres.stop)
        with ThreadPoolExecutor() as pool:
            postgres_startup = pool.submit(self.postgres.start)
            self.chain = self._start_chain("registry", REGISTRY_CHAIN_ID, saved_state)
            self.ens_chain = self._start_chain("ens", ENS_CHAIN_ID, saved_state)
            self.deployment = self._deploy_once(saved_state.deployment)
            directory.write_keys()
            postgres_startup.result()

        node_port = loopback.find_free_port(saved_state.ports.get("node"))
        self.node_url = f"http://{loopback.HOST}:{node_port}"
        ports = {
            "registry": self.chain.port,
            "ens": self.ens_chain.port,
            "postgres": self.postgres.port,
            "node": node_port,
        }
        if self._with_intake:
            ports["intake"] = loopback.find_free_port(saved_state.ports.get("intake"))
            self.intake_url = f"http://{loopback.HOST}:{ports['intake']}"
        directory.save_state(StackState(saved_state.ports | ports, self.deployment))
        local_chains.set_gateway_url(self.ens_chain.url, self.deployment, self.node_url)
        directory.write_config(self._build_config_tables())
        self._intake_processes = []
        self._start_node()
        if self.intake_url:
            self._start_intake(self.intake_url)
        self._cleanup.callback(directory.connection_info_path.unlink, missing_ok=True)
        directory.write_connection_info(self.connection_info)

    def _start_chain(self, name: str, chain_id: int, saved_state: StackState) -> Anvil:
        state_path = self.directory.path / "chains" / f"{name}.json"
        log_path = self.directory.log_directory / f"{name}-chain.log"
        chain = Anvil(chain_id, state_path, port=saved_state.ports.get(name), log_path=log_path)
        return self._cleanup.enter_context(chain)

    def _deploy_once(self, saved_deployment: Deployment | None) -> Deployment:
        if saved_deployment is None:
            logger.debug("deploying the contracts")
            deployment = local_chains.deploy(self.chain.url, self.ens_chain.url)
            self.chain.save_state()
            self.ens_chain.save_state()
            return deployment
        for chain, address in (
            (self.chain, saved_deployment.registry),
            (self.ens_chain, saved_deployment.registrar),
        ):
            if chain.call_rpc("eth_getCode", address, "latest") == "0x":
                raise StackError(
                    f"the saved chain {chain.chain_id} in {self.directory.path} has lost "
                    f"its contract {address}; use a new directory"
                )
        return saved_deployment

    def _build_config_tables(self) -> dict[str, Any]:
        return {
            "registry": {
                "chain_id": REGISTRY_CHAIN_ID,
                "address": self.deployment.registry,
                "rpc_urls": [self.chain.url],
            },
            "names": {
                "chain_id": ENS_CHAIN_ID,
                "address": self.deployment.registrar,
                "rpc_urls": [self.ens_chain.url],
                "parent": PARENT_NAME,
            },
            "node": {
                "url": self.node_url,
                "listen": self.node_url.removeprefix("http://"),
                "database_url": self.postgres.url,
                "gateway_key": "keys/gateway.key",
            },
            "reports": {"folder": "reports"},
            "signer": {"key": "keys/auditor-1.key", "relayer_key": "keys/relayer.key"},
        }

    def _start_node(self) -> None:
        self.node = self._cleanup.enter_context(self._create_process("node", "node"))

        def is_synced() -> bool:
            self.check_running()
            return loopback.is_reachable(f"{self.node_url}/healthz")

        self.node.wait_until(is_synced, NODE_TIMEOUT_SECONDS)

    def _start_intake(self, url: str) -> None:
        defaults = {"auditor": self.deployment.auditors[0]}
        addresses = {"url": url, "listen": url.removeprefix("http://")}
        user_settings = self.directory.read_config().get("intake", {})
        self.directory.write_config({"intake": defaults | user_settings | addresses})
        for name, action in (("intake", "serve"), ("worker", "work")):
            self._intake_processes.append(
                self._cleanup.enter_context(self._create_process(name, "intake", action))
            )
        if not (key_path := self.directory.get_key_path("intake")).exists():
            name = f"dev-{secrets.token_hex(4)}"
            self._create_process(
                "intake-key", "intake", "add-key", name, "--output", key_path
            ).run()
        self._intake_processes[0].wait_until(
            lambda: loopback.is_reachable(f"{url}/healthz"), NODE_TIMEOUT_SECONDS
        )

    def _create_process(self, name: str, *arguments: str | Path) -> ManagedProcess:
        return ManagedProcess(
            f"the {name}",
            # -P: a skill in the working directory must not shadow one of our modules.
            [sys.executable, "-P", "-m", "skillauditor_cli", *arguments, "--config", self.config],
            log_path=self.directory.log_directory / f"{name}.log",
            env={
                variable: value
                for variable, value in os.environ.items()
                if not variable.startswith("SKILLAUDITOR_")
            }
            | {"SKILLAUDITOR_TRACEBACK": "1"},
        )
