"""Keys in files, and the rule that keeps development keys off real chains."""

import os
import re
import sys
from getpass import getpass

from eth_account import Account
from eth_account.signers.local import LocalAccount
from eth_utils.exceptions import ValidationError

from skillauditor_signer.errors import SigningError

PASSWORD_FILE_VARIABLE = "SKILLAUDITOR_PASSWORD_FILE"
MAX_KEY_FILE_BYTES = 16_384

DEVELOPMENT_CHAIN_IDS = (31337, 31338)
# Anvil's ten accounts. Their keys are public.
DEVELOPMENT_ACCOUNTS = frozenset(
    {
        "0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266",
        "0x70997970c51812dc3a010c7d01b50e0d17dc79c8",
        "0x3c44cdddb6a900fa2b585dd299e03d12fa4293bc",
        "0x90f79bf6eb2c4f870365e785982e1f101e93b906",
        "0x15d34aaf54267db7d7c367839aaf71a00a2c6a65",
        "0x9965507d1a55bcc2695c58ba16fb37d819b0a4dc",
        "0x976ea74026e726554db657fa54763abd0c3a0aa9",
        "0x14dc79964da2c08b23698b3d3cc7ca32193d9955",
        "0x23618e81e3f5cdf7f54c3d65f7fbc0abf5b21e8f",
        "0xa0ee7a142d267c1f36714e4a8f75612f20a79720",
    }
)


def reject_development_key(address: str, chain_id: int) -> None:
    """Raise `SigningError` if `address` is an Anvil account and `chain_id` is not local."""
    if address.lower() in DEVELOPMENT_ACCOUNTS and chain_id not in DEVELOPMENT_CHAIN_IDS:
        raise SigningError(
            f"{address} is a development account, whose key is public; "
            f"it is refused on chain {chain_id}"
        )


def is_possible_private_key(text: str) -> bool:
    """Return whether `text` may be a mistyped key or a seed phrase, which no message may quote."""
    return bool(re.search(r"[0-9a-fA-F]{48}", text)) or len(text.split()) >= 11


def load_key(path: str) -> LocalAccount:
    """Load the account from an encrypted keystore, or from a file of 64 hex digits.

    Raises:
        SigningError: The file is invalid or cannot be decrypted, or others can read its key.
    """
    if is_possible_private_key(os.path.basename(path)) and not os.path.exists(path):
        raise SigningError("pass the path of a key file, never the key itself; treat it as leaked")
    text, is_shared = read_key_file(path)
    if text.startswith("{"):
        return _decrypt_keystore(path, text)
    try:
        account: LocalAccount = Account.from_key(text)
    except ValueError, ValidationError:  # the cause can quote the key
        raise SigningError(f"{path} holds neither a keystore nor a key as 64 hex digits") from None
    if is_shared and account.address.lower() not in DEVELOPMENT_ACCOUNTS:
        raise make_key_permission_error(path)
    return account


def read_key_file(path: str) -> tuple[str, bool]:
    """Return the file's text, and whether other users can read the file."""
    with open(path, "rb") as file:
        text = file.read(MAX_KEY_FILE_BYTES).decode("utf-8-sig", "replace").strip()
        return text, os.name == "posix" and _is_shared(os.fstat(file.fileno()))


def make_key_permission_error(path: str) -> SigningError:
    """Return the error for a key file that other users can read."""
    return SigningError(f"others on this machine can read the key in {path}; chmod 600 it")


def _is_shared(status: os.stat_result) -> bool:
    """Allow group access only to another user's file, such as a mounted secret.

    This user's own group may include every user.
    """
    return bool(status.st_mode & (0o077 if status.st_uid == os.geteuid() else 0o007))


def _decrypt_keystore(path: str, keystore: str) -> LocalAccount:
    try:
        account: LocalAccount = Account.from_key(Account.decrypt(keystore, _read_password(path)))
    except (ValueError, KeyError, TypeError, NotImplementedError) as error:
        is_wrong_password = "MAC mismatch" in str(error)
        problem = (
            "the password does not open" if is_wrong_password else "there is no valid keystore in"
        )
        # The cause can quote the keystore.
        raise SigningError(f"{problem} {path}") from None
    return account


def _read_password(keystore_path: str) -> str:
    if password_path := os.environ.get(PASSWORD_FILE_VARIABLE):
        try:
            with open(password_path, encoding="utf-8-sig") as file:
                return file.readline(MAX_KEY_FILE_BYTES).rstrip("\r\n")
        except OSError, UnicodeDecodeError:
            # The value and the cause are omitted, in case the variable holds the password itself.
            raise SigningError(f"{PASSWORD_FILE_VARIABLE} names no readable UTF-8 file") from None
    if not (sys.stdin and sys.stdin.isatty()):
        raise SigningError(
            f"there is no terminal to ask for the password on; set {PASSWORD_FILE_VARIABLE}"
        )
    try:
        return getpass(f"Password for {keystore_path}: ")
    except EOFError as error:
        raise SigningError(f"no password was entered for {keystore_path}") from error
