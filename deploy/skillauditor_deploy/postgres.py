"""A private Postgres server whose files are in one directory."""

import os
import secrets
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import psycopg

from skillauditor.util.atomic_write import write_file
from skillauditor_deploy.errors import ProgramError
from skillauditor_deploy.local import loopback, toolchain, unprivileged
from skillauditor_deploy.local.process import ManagedProcess, Service, acquire_file_lock

DATABASE_NAME = "skillauditor"  # of the role and of its database


class Postgres(Service):
    """A Postgres server that listens only on loopback.

    The role may create databases but is not a superuser, and the superuser cannot log in. The
    password therefore cannot be used to run programs or to read files as the server.
    """

    def __init__(self, directory: Path, *, port: int | None = None, bindir: Path | None = None):
        self.directory = directory.absolute()
        self.port = loopback.find_free_port(port)
        self._bindir = bindir
        self._data_directory = self.directory / "data"
        self._password_path = self.directory / "password"
        self._cleanup = ExitStack()

    @property
    def url(self) -> str:
        """The connection URL. It contains the password, so keep it out of logs and arguments."""
        password = self._password_path.read_text().strip()
        return (
            f"postgresql://{DATABASE_NAME}:{password}@{loopback.HOST}:{self.port}/{DATABASE_NAME}"
        )

    def start(self) -> None:
        """Start the server, creating its cluster on the first run, or raise `ProgramError`."""
        try:
            self._start()
        except OSError as error:
            raise ProgramError(f"cannot run Postgres in {self.directory}: {error}") from error

    def stop(self) -> None:
        """Stop the server and release the lock on `directory`."""
        self._cleanup.close()

    def check_running(self) -> None:
        """Raise `ProgramError` if the server has exited."""
        self.process.check_running()

    def _start(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        lock_file = self._cleanup.enter_context(
            acquire_file_lock(self.directory / "lock", str(self.directory))
        )
        major = (
            (self._data_directory / "PG_VERSION").read_text().strip()
            if self._data_directory.exists()
            else None
        )
        self._resolved_bindir = self._bindir or toolchain.find_postgres_bindir(major)
        # Postgres refuses to run as root.
        self._is_root = os.geteuid() == 0
        self._command_prefix = (
            unprivileged.build_command_prefix(self.directory, self._resolved_bindir)
            if self._is_root
            else []
        )
        if major is None:
            self._create_cluster()

        self.process = self._create_process(
            "postgres",
            *("-D", self._data_directory, "-h", loopback.HOST, "-p", str(self.port)),
            "--unix_socket_directories=",
        )
        self._cleanup.callback(self.process.stop)
        self.process.start(lock_file=lock_file)
        self.process.wait_until(self._is_accepting_connections)

    def _create_cluster(self) -> None:
        # Use a staging directory, so that an interrupted start leaves no partial cluster.
        staging_directory = self.directory / "data.new"
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir(mode=0o700)
        if self._is_root:
            os.chown(staging_directory, *unprivileged.get_nobody_ids())
        self._create_process(
            "initdb",
            *("-D", staging_directory, "--username=postgres", "--encoding=UTF8", "--locale=C"),
            *("--auth-local=reject", "--auth-host=scram-sha-256"),
        ).run()

        password = secrets.token_hex(24)
        write_file(self._password_path, f"{password}\n".encode(), 0o600)
        statements = (
            f"CREATE ROLE {DATABASE_NAME} LOGIN CREATEDB PASSWORD '{password}'\n"
            f"CREATE DATABASE {DATABASE_NAME} OWNER {DATABASE_NAME}\n"
        )
        self._create_process(
            "postgres",
            *(
                "--single",
                "-D",
                staging_directory,
                "--exit_on_error=on",
                "--password_encryption=scram-sha-256",
            ),
            "--log_min_error_statement=panic",  # a failed statement would show the password
            "postgres",
        ).run(stdin=statements.encode())
        staging_directory.rename(self._data_directory)

    def _create_process(self, name: str, *arguments: str | Path) -> ManagedProcess:
        return ManagedProcess(
            "Postgres",
            [*self._command_prefix, self._resolved_bindir / name, *arguments],
            log_path=self.directory / "postgres.log",
            # Pass no other variables, because the server may run as another user.
            env={"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"},
            cwd=Path("/"),
            stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to disconnect
        )

    def _is_accepting_connections(self) -> bool:
        try:
            psycopg.connect(self.url, connect_timeout=2).close()
        except psycopg.OperationalError as error:
            if "authentication failed" in str(error):
                message = f"Postgres rejects the password in {self._password_path}"
                raise ProgramError(message) from error
            return False
        return True
