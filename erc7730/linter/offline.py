"""Runs Ledger's linter with no network, in its own environment: offline.py DIRECTORY ABIS.

ABIS is a JSON file of ABIs by contract name. They replace a block explorer's, without
which the linter skips its field checks. Prints the count of files and every finding, as JSON.
"""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path


def reject_network_access(event: str, _: object) -> None:
    """Raise `RuntimeError` for an audit event that would use the network."""
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        raise RuntimeError("the linter tried to use the network")


def main(directory: Path, abis_path: Path) -> None:
    """Lint each descriptor in `directory`, and print the result."""
    sys.addaudithook(reject_network_access)

    from erc7730.common import client
    from erc7730.common.output import ListOutputAdder
    from erc7730.lint.v2.lint import lint_all
    from erc7730.model.abi import ABI
    from pydantic import TypeAdapter

    abis_by_name = TypeAdapter(dict[str, list[ABI]]).validate_json(abis_path.read_bytes())
    client.get_contract_explorer_url = lambda *_: "the compiled ABI"
    output, file_count = ListOutputAdder(), 0
    # One file at a time, since the unbound descriptors share an address.
    for path in sorted(directory.glob("*.json")):
        abi = abis_by_name[json.loads(path.read_bytes())["context"]["$id"]]
        client.get_contract_abis = lambda *_, abi=abi: abi
        with redirect_stdout(sys.stderr):
            file_count += lint_all([path], output)
    findings = [
        f"{finding.level.name} {finding.title}: {finding.message}" for finding in output.outputs
    ]
    json.dump({"checked": file_count, "findings": findings}, sys.stdout)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
