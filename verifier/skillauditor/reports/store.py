"""Report storage: an IPFS node, or a directory of files named by CID."""

import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any, Protocol

from skillauditor.config import Config
from skillauditor.errors import ConfigError, NetworkError, ReportError
from skillauditor.reports.models import MAX_REPORT_BYTES, encode_cid, verify_digest
from skillauditor.util.atomic_write import write_file
from skillauditor.util.packages import require_package
from skillauditor.util.text import escape_unprintable

logger = logging.getLogger(__name__)

IPFS_TIMEOUT_SECONDS = 20

# ipfshttpclient triggers this urllib3 warning on each connection.
warnings.filterwarnings("ignore", "The 'strict' parameter", FutureWarning)


class ReportStore(Protocol):
    """Content-addressed storage for encoded reports."""

    def put(self, data: bytes) -> bytes:
        """Store `data` permanently, and return its SHA-256."""

    def get(self, digest: bytes) -> bytes | None:
        """Return the data for `digest`, or None. Raise `ReportError` on a digest mismatch."""


class DirectoryReportStore:
    """A `ReportStore` with one file for each report."""

    def __init__(self, path: str) -> None:
        self.path = path

    def put(self, data: bytes) -> bytes:
        """Write `data` atomically, and return its SHA-256."""
        digest = sha256(data).digest()
        logger.debug("writing the report %s to %s", encode_cid(digest), self.path)
        write_file(os.path.join(self.path, encode_cid(digest)), data)
        return digest

    def get(self, digest: bytes) -> bytes | None:
        """Return the data for `digest`, or None. Raise `ReportError` on a digest mismatch."""
        try:
            with open(os.path.join(self.path, encode_cid(digest)), "rb") as file:
                return verify_digest(file.read(MAX_REPORT_BYTES + 1), digest)
        except FileNotFoundError:
            return None


class IpfsReportStore:
    """A `ReportStore` on an IPFS node. Its methods raise `NetworkError` if the node fails."""

    def __init__(self, multiaddr: str) -> None:
        self._multiaddr = multiaddr

    def put(self, data: bytes) -> bytes:
        """Pin `data` as one raw block, and return its SHA-256."""
        digest = sha256(data).digest()
        logger.debug("uploading the report %s to IPFS", encode_cid(digest))
        with self._open_client() as client:
            # `add` would split a large report into blocks, and its CID would not be its digest.
            options = {"cid-codec": "raw", "mhtype": "sha2-256", "pin": "true"}
            stored_cid = client.block.put(io.BytesIO(data), opts=options)["Key"]
        if stored_cid != encode_cid(digest):
            raise ReportError(
                f"IPFS stored the report as {escape_unprintable(stored_cid)}; "
                f"expected {encode_cid(digest)}"
            )
        return digest

    def get(self, digest: bytes) -> bytes | None:
        """Return the block for `digest`. Raise `ReportError` on a digest mismatch."""
        with self._open_client() as client:
            data = client.cat(encode_cid(digest), length=MAX_REPORT_BYTES + 1)
        return verify_digest(data, digest)

    @contextmanager
    def _open_client(self) -> Iterator[Any]:
        require_package("ipfshttpclient", "reports.ipfs")
        with warnings.catch_warnings(action="ignore"):
            import ipfshttpclient
        try:
            # `connect()` rejects the version number of every current Kubo.
            with ipfshttpclient.Client(self._multiaddr, timeout=IPFS_TIMEOUT_SECONDS) as client:
                # requests would add `.netrc` credentials to each request and each redirect.
                # Clearing `trust_env` would also disable the proxy and CA variables.
                session = client._client._session
                session.auth, session.rebuild_auth = lambda request: request, lambda *_: None
                yield client
        except (ipfshttpclient.exceptions.AddressError, ValueError) as error:
            raise ConfigError(
                "reports.ipfs is not a multiaddr like /ip4/127.0.0.1/tcp/5001"
            ) from error
        except ipfshttpclient.exceptions.Error as error:
            has_response = isinstance(error, ipfshttpclient.exceptions.ErrorResponse)
            reason = escape_unprintable(str(error)) if has_response else "no response"
            # The cause is dropped because it quotes the node's response without escaping.
            raise NetworkError(f"the IPFS node failed: {reason}") from None


def open_report_store(config: Config) -> ReportStore:
    """Return the configured store, to which a signer publishes and from which a node reads."""
    if config.reports.ipfs:
        return IpfsReportStore(config.reports.ipfs)
    return DirectoryReportStore(
        config.reports.folder or os.path.join(config.state_directory, "reports")
    )
