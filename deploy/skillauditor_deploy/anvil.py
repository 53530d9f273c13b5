"""A local chain, which can keep its state across restarts."""

import gzip
import json
import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any

from web3 import HTTPProvider
from web3.types import RPCEndpoint

from skillauditor.util.atomic_write import write_file
from skillauditor_deploy.errors import ProgramError
from skillauditor_deploy.local import loopback, toolchain
from skillauditor_deploy.local.loopback import create_direct_session
from skillauditor_deploy.local.process import ManagedProcess, Service, acquire_file_lock

logger = logging.getLogger(__name__)

BLOCK_TIME_SECONDS = 2

# Seconds between polls for new events, and between saves when there are no new events.
_POLL_INTERVAL_SECONDS = 0.25
_IDLE_SAVE_INTERVAL_SECONDS = 30


class Anvil(Service):
    """An Anvil process that mines on each transaction, and every `block_time` seconds if set.

    With `state_path`, the chain resumes from that file. Anvil's own periodic dump is not used: it
    overwrites the only copy in place, so a kill during the write would lose the whole chain.
    """

    def __init__(
        self,
        chain_id: int = 31337,
        state_path: Path | None = None,
        args: Sequence[str] = (),
        *,
        port: int | None = None,
        block_time: int | None = BLOCK_TIME_SECONDS,
        log_path: Path | None = None,
    ) -> None:
        self.chain_id = chain_id
        self.port = loopback.find_free_port(port)
        self.url = f"http://{loopback.HOST}:{self.port}"
        self.restored_save_time: float | None = None
        """The modification time of `state_path`, if the previous Anvil did not exit cleanly."""
        self._state_path = state_path.absolute() if state_path else None
        self._args = args
        self._block_time = block_time
        self._log_path = log_path
        # No retries: a request such as `evm_mine` must not run twice.
        self._provider = HTTPProvider(
            self.url, {"timeout": 60}, create_direct_session(), exception_retry_configuration=None
        )
        self._save_lock = Lock()
        self._save_error: Exception | None = None
        self._cleanup = ExitStack()

    def start(self) -> None:
        """Start Anvil and wait until it serves requests, or raise `ProgramError`."""
        command: list[str | Path] = [toolchain.find_anvil(), "--quiet", "--no-cors"]
        command += ["--host", loopback.HOST, "--port", str(self.port)]
        command += ["--chain-id", str(self.chain_id), *self._args]
        if self._block_time:
            command += ["--mixed-mining", "--block-time", str(self._block_time)]
        if not {"--prune-history", "--max-persisted-states"} & set(self._args):
            command += ["--max-persisted-states", "0"]  # or Anvil writes them under $HOME
        lock_file = None
        is_resuming = False
        if self._state_path:
            self._state_path.parent.mkdir(parents=True, exist_ok=True)
            lock_path = self._state_path.with_suffix(".lock")
            lock_file = self._cleanup.enter_context(
                acquire_file_lock(lock_path, str(self._state_path))
            )
            exit_dump = self._state_path.with_suffix(".exit")
            command += ["--dump-state", exit_dump]
            if is_resuming := self._recover_state(self._state_path, exit_dump):
                command += ["--load-state", self._state_path]
                if "--timestamp" not in self._args:
                    # Anvil recreates block 0, whose hash depends on the original timestamp.
                    command += ["--timestamp", str(_read_genesis_time(self._state_path))]

        self.process = ManagedProcess(
            f"Anvil (chain {self.chain_id})", command, log_path=self._log_path
        )
        self._cleanup.callback(self.process.stop)
        self.process.start(lock_file=lock_file)
        self.process.wait_until(self._provider.is_connected)
        if is_resuming:
            self._advance_to_present()
        if self._state_path:
            self._start_saving()

    def stop(self) -> None:
        """Stop Anvil, which dumps its state if there is a `state_path`."""
        self._cleanup.close()

    def check_running(self) -> None:
        """Raise `ProgramError` if Anvil has exited or a periodic save has failed."""
        self.process.check_running()
        if self._save_error:
            raise ProgramError(f"cannot save {self._state_path}: {self._save_error}")

    def call_rpc(self, method: str, *params: object) -> Any:
        """Return the result of a JSON-RPC call, or raise `ProgramError`."""
        try:
            response = self._provider.make_request(RPCEndpoint(method), params)
        except OSError as error:
            raise ProgramError(
                f"{self.process.name} did not respond to {method}: {error}"
            ) from error
        if "error" in response:
            message = response["error"]["message"]
            raise ProgramError(f"{self.process.name} rejected {method}: {message}")
        return response["result"]

    def save_state(self) -> None:
        """Write the state file atomically."""
        assert self._state_path, "this chain has no state file"
        logger.debug("saving chain %d to %s", self.chain_id, self._state_path)
        with self._save_lock:
            compressed = bytes.fromhex(self.call_rpc("anvil_dumpState").removeprefix("0x"))
            write_file(self._state_path, gzip.decompress(compressed))

    def _recover_state(self, state_path: Path, exit_dump: Path) -> bool:
        """Replace `state_path` with `exit_dump` if it is complete. Return whether state exists."""
        self.restored_save_time = None
        try:
            json.loads(exit_dump.read_bytes())
        except FileNotFoundError, ValueError:
            exit_dump.unlink(missing_ok=True)
            if state_path.exists():
                self.restored_save_time = state_path.stat().st_mtime
        else:
            exit_dump.replace(state_path)
        return state_path.exists()

    def _advance_to_present(self) -> None:
        # Anvil's clock would continue from the last saved block, so every head would be stale.
        self.call_rpc("evm_setTime", int(time.time()))
        # Mine more blocks than were lost, so that followers see a short reorganization and
        # the block number never decreases.
        block_count = 1
        if self.restored_save_time and self._block_time:
            block_count += _IDLE_SAVE_INTERVAL_SECONDS // self._block_time + 8
        self.call_rpc("anvil_mine", hex(block_count), "0x0")

    def _start_saving(self) -> None:
        filter_id = self.call_rpc("eth_newFilter", {"fromBlock": "latest"})
        stop_event = Event()
        self._save_error = None
        self.save_state()

        def save_on_change() -> None:
            last_save_time = time.monotonic()
            while not stop_event.wait(_POLL_INTERVAL_SECONDS):
                try:
                    is_due = time.monotonic() - last_save_time > _IDLE_SAVE_INTERVAL_SECONDS
                    if self.call_rpc("eth_getFilterChanges", filter_id) or is_due:
                        self.save_state()
                        last_save_time = time.monotonic()
                except (ProgramError, OSError) as error:
                    self._save_error = error
                    return

        saver = Thread(target=save_on_change, name="anvil-saver", daemon=True)
        saver.start()
        self._cleanup.callback(saver.join)
        self._cleanup.callback(stop_event.set)


def _read_genesis_time(state_path: Path) -> int:
    try:
        headers = (block["header"] for block in json.loads(state_path.read_bytes())["blocks"])
        return min(int(header["timestamp"], 16) for header in headers)
    except (ValueError, KeyError, TypeError) as error:
        raise ProgramError(f"{state_path} is corrupt, or is not an Anvil state file") from error
