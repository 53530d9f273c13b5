"""A web3 client for one chain, with errors that never contain a URL."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import requests
from web3 import HTTPProvider, Web3
from web3.exceptions import ContractLogicError, Web3Exception
from web3.types import RPCResponse

from skillauditor.chain.rpc import redact_url_secrets
from skillauditor.errors import ConfigError, NetworkError
from skillauditor.util.http import get_redacted_host
from skillauditor.util.text import escape_unprintable, is_loopback_url
from skillauditor_signer.errors import SigningError

logger = logging.getLogger(__name__)


class ContractRevertError(SigningError):
    """A call reverted. `data` is the encoded error, in hex."""

    def __init__(self, data: str) -> None:
        super().__init__("the call reverted")
        self.data = data


class _Provider(HTTPProvider):
    def __init__(self, url: str) -> None:
        # Read the environment once. By default requests reads it on each call, a third of its time.
        session = requests.Session()
        settings = session.merge_environment_settings(url, {}, None, None, None)
        session.trust_env = False  # also ignores `.netrc`, whose `default` entry matches any host
        options = {
            "proxies": {"http": ""} if is_loopback_url(url) else settings["proxies"],
            "verify": settings["verify"],
            "allow_redirects": False,  # a redirect could downgrade from TLS
        }
        super().__init__(url, options, session, exception_retry_configuration=None)
        self.global_ccip_read_enabled = False

    @staticmethod
    def decode_rpc_response(raw_response: bytes) -> RPCResponse:
        with suppress(ValueError, RecursionError):
            response = HTTPProvider.decode_rpc_response(raw_response)
            if isinstance(response, dict) and isinstance(response.get("error", {}), dict):
                return response
        raise requests.RequestException("not JSON-RPC")


class ChainClient:
    """Connects to the first of `urls` that responds.

    Raises `ConfigError` if that endpoint does not serve `chain_id`, or else the last endpoint's
    error if none responds.
    """

    def __init__(self, urls: Sequence[str], chain_id: int | None = None) -> None:
        last_error: NetworkError | SigningError = NetworkError("no RPC endpoint is configured")
        for self.url in urls:
            self.host = get_redacted_host(self.url)
            self.web3 = Web3(_Provider(self.url))
            self.web3.middleware_onion.clear()  # middleware repeats calls and rewrites arguments
            try:
                with self.translate_errors():
                    self.id: int = self.web3.eth.chain_id
            except (NetworkError, SigningError) as error:
                last_error = error
                continue
            if chain_id not in (None, self.id):
                raise ConfigError(f"{self.host} serves chain {self.id}, not {chain_id}")
            logger.debug("connected to chain %d through %s", self.id, self.host)
            return
        raise last_error

    def has_code(self, address: str) -> bool:
        """Return whether there is a contract at `address`."""
        with self.translate_errors():
            return bool(self.web3.eth.get_code(Web3.to_checksum_address(address)))

    def fetch_latest_timestamp(self) -> int:
        """Return the latest block's time, in Unix seconds."""
        with self.translate_errors():
            return self.web3.eth.get_block("latest")["timestamp"]

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Translate web3's errors into `ContractRevertError`, `SigningError` or `NetworkError`.

        The cause is dropped, because it can contain a URL with an API key.
        """
        try:
            yield
        # The causes are dropped because they may quote the URL, and so an API key.
        except ContractLogicError as error:
            raise ContractRevertError(str(error.data)) from None
        except Web3Exception as error:
            response = getattr(error, "rpc_response", None) or {}
            message = redact_url_secrets(
                str(response.get("error", {}).get("message", error)), self.url
            )
            raise SigningError(
                f"{self.host} returned an error: {escape_unprintable(message)}"
            ) from None
        except requests.RequestException:
            raise NetworkError(f"no valid response from {self.host}") from None
