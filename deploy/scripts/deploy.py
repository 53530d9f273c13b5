"""`ape run deploy`, from deploy/: `skillauditor deploy` on Ape's networks and accounts.

Ape's environment lacks the product's dependencies, so the deployment runs in a subprocess.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

import click
from ape import networks
from ape.api import AccountAPI
from ape.cli import account_option

PROJECT = Path(__file__).resolve().parents[2]


@click.command()
@account_option()
@click.option("--network", "registry_network", required=True, help="An Ape network, or an RPC URL")
@click.option("--ens-network", required=True, help="The same, for ENS")
@click.option("--owner", required=True, help="Such as a Ledger's account, or a Safe")
@click.option("--parent", help="The parent ENS name; the default is that of `skillauditor deploy`")
@click.option("--out", required=True)
@click.option("--yes", is_flag=True)
def cli(
    account: AccountAPI,
    registry_network: str,
    ens_network: str,
    owner: str,
    parent: str | None,
    out: str,
    yes: bool,
) -> None:
    """Deploy the registry and the registrar."""
    command = [_find_executable(), "deploy", f"--out={out}", f"--owner={owner}"]
    if parent is not None:
        command.append(f"--parent={parent}")
    if yes:
        command.append("--yes")
    # An RPC URL may contain an API key, so it is kept out of the arguments.
    environment = os.environ | {
        "SKILLAUDITOR_RPC_URL": _resolve_rpc_url(registry_network),
        "SKILLAUDITOR_ENS_RPC_URL": _resolve_rpc_url(ens_network),
    }
    with _provide_key_file(account) as key_path:
        result = subprocess.run([*command, f"--key={key_path}"], env=environment)
    sys.exit(result.returncode)


def _find_executable() -> str:
    search_path = os.pathsep.join([str(PROJECT / ".venv/bin"), *os.get_exec_path()])
    if executable := shutil.which("skillauditor", path=search_path):
        return executable
    raise click.ClickException(f"`skillauditor` is neither in {PROJECT / '.venv'} nor on PATH")


def _resolve_rpc_url(network: str) -> str:
    if url := networks.get_provider_from_choice(network).http_uri:
        return str(url)
    raise click.ClickException(f"Ape has no HTTP RPC URL for the network {network}")


@contextmanager
def _provide_key_file(account: AccountAPI) -> Iterator[str]:
    """Yield the path of `account`'s keystore, or of a temporary file with a test account's key."""
    if keystore_path := getattr(account, "keyfile_path", None):
        yield str(keystore_path)
    elif test_key := getattr(account, "private_key", None):
        with NamedTemporaryFile("w", suffix=".key") as key_file:  # mode 0600
            print(test_key, file=key_file, flush=True)
            yield key_file.name
    else:
        raise click.ClickException("choose an account from `ape accounts list` that has a key file")
