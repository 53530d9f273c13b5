"""Opens the account that a `--key` value or a `signer` setting names."""

from skillauditor.config import Config, is_ledger_key
from skillauditor.errors import ConfigError
from skillauditor_signer.errors import SigningError
from skillauditor_signer.keys import is_possible_private_key, load_key, reject_development_key
from skillauditor_signer.keys.signers import KeySigner, Signer
from skillauditor_signer.prompts import Prompter
from skillauditor_signer.transactions.executors import AccountExecutor
lazy from skillauditor_signer.ledger import open_ledger


def open_signer(key: str) -> Signer:
    """Open `ledger`, `ledger:DERIVATION_PATH` or a key file. Raise `SigningError` on failure."""
    if not is_ledger_key(key):
        return KeySigner(load_key(key))
    if is_possible_private_key(key):
        raise SigningError("`ledger:` takes a derivation path, never a key; treat it as leaked")
    return open_ledger(key.partition(":")[2] or None)


def open_account(config: Config, prompter: Prompter) -> AccountExecutor:
    """Open the account of `signer.key`. Raise `ConfigError` or `SigningError` on failure."""
    if not config.signer.key:
        raise ConfigError("there is no key to sign with; pass --key, or set signer.key")
    signer = open_signer(config.signer.key)
    reject_development_key(signer.address, config.registry.chain_id)
    return AccountExecutor(config, signer, prompter, requires_confirmation=True)
