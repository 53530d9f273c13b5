"""The files in a stack's directory."""

import json
import tomllib
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from skillauditor.util.atomic_write import write_file
from skillauditor_deploy.errors import StackError
from skillauditor_deploy.local_chains import ROLES, Deployment, get_development_account


class StackState(msgspec.Struct):
    """The ports and contract addresses that the next run reuses."""

    ports: dict[str, int] = {}
    deployment: Deployment | None = None


class StackDirectory:
    """The paths of a stack's config, keys, logs and saved state."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.config_path = self.path / "skillauditor.toml"
        self.connection_info_path = self.path / "dev.json"
        # The lock file is created first and never removed, so it identifies a stack's directory.
        self.lock_path = self.path / "stack.lock"
        self.log_directory = self.path / "logs"
        self._state_path = self.path / "stack.json"

    def prepare_directory(self) -> None:
        """Create the directory. Raise `StackError` if it contains files but no stack."""
        self.path.mkdir(parents=True, exist_ok=True)
        if not (self.lock_path.exists() or self._state_path.exists()) and any(self.path.iterdir()):
            raise StackError(f"{self.path} is not empty and contains no stack; use a new directory")

    def load_state(self) -> StackState:
        """Return the saved state, or an empty one. Raise `StackError` if it is corrupt."""
        try:
            return msgspec.json.decode(self._state_path.read_bytes(), type=StackState)
        except FileNotFoundError:
            return StackState()
        except msgspec.DecodeError as error:
            message = f"{self._state_path} is corrupt ({error}); use a new directory"
            raise StackError(message) from error

    def save_state(self, state: StackState) -> None:
        """Write `state` to stack.json."""
        write_file(self._state_path, msgspec.json.encode(state))

    def get_key_path(self, role: str) -> Path:
        """Return the path of the key file for `role`."""
        return self.path / "keys" / f"{role}.key"

    def write_keys(self) -> None:
        """Write the development key of each role that has no key file."""
        for role in ROLES:
            path = self.get_key_path(role)
            if not path.exists():
                path.parent.mkdir(mode=0o700, exist_ok=True)
                write_file(
                    path, f"0x{bytes(get_development_account(role).key).hex()}\n".encode(), 0o600
                )

    def read_config(self) -> dict[str, Any]:
        """Return the config file's tables, if any. Raise `StackError` if it is not TOML."""
        try:
            return tomllib.loads(self.config_path.read_text(encoding="utf-8"))
        except FileNotFoundError:
            return {}
        except ValueError as error:
            raise StackError(f"{self.config_path} is not valid TOML: {error}") from error

    def write_config(self, tables: dict[str, Any]) -> None:
        """Replace `tables` in the config file, and keep other tables such as `[policy]`."""
        write_file(self.config_path, tomli_w.dumps(self.read_config() | tables).encode(), 0o600)

    def write_connection_info(self, connection_info: dict[str, Any]) -> None:
        """Write dev.json with mode 0600, because it contains the database password."""
        write_file(
            self.connection_info_path, f"{json.dumps(connection_info, indent=2)}\n".encode(), 0o600
        )
