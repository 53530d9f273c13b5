"""Maps the Ledger's status words to errors that tell the operator what to do."""

from typing import Literal

from skillauditor_signer.errors import SigningError, UserDeclinedError

STATUS_OK = 0x9000

RequestKind = Literal["account", "message", "transaction"]

_REJECTED = (0x6985, 0x5501)
_BAD_DATA = 0x6A80
_BAD_PATH_ADVICE = "the Ledger refused the derivation path; use one that starts with m/44'/60'"

# The app returns the same status word for a disabled setting and for invalid data.
_BAD_DATA_ADVICE: dict[RequestKind, str] = {
    "account": _BAD_PATH_ADVICE,
    "message": "the Ledger refused the message; turn on Raw messages in the Ethereum app's "
    "settings, and leave Blind signing off",
    "transaction": "the Ledger refused the transaction; turn on Blind signing in the Ethereum "
    "app's settings, and turn it off again afterwards",
}
_ADVICE = {
    (0x5515, 0x6B0C): "the Ledger is locked; enter its PIN, and open the Ethereum app",
    (0x6982,): "the Ledger is locked, or the request was canceled on it; unlock it",
    (0x6511, 0x6D02, 0x6E01): "no app is open on the Ledger; open the Ethereum app",
    (0x6D00, 0x6E00): "another app is open on the Ledger; quit it, and open the Ethereum app",
    (0x6A15,): _BAD_PATH_ADVICE,
    (0x6001,): "the Ledger is in the middle of a swap; quit the app, and open the Ethereum app",
    (0x6A84,): "the Ledger ran out of memory; reopen the Ethereum app, and sign fewer at once",
    (0x6980, 0x6986, 0x6A00): "the Ledger still held an earlier request; reject it if it is on "
    "the screen, or reopen the Ethereum app",
    (0x6501, 0x6502, 0x6983, 0x6984, 0x6A88, 0x6B00, 0x911C): "the Ledger did not understand the "
    "request; update its firmware and the Ethereum app",
}
_DEFAULT_ADVICE = "the Ledger failed; unplug it, plug it in again, and open the Ethereum app"


def make_status_error(status_word: int, request: RequestKind) -> SigningError:
    """Return the error for a `status_word` other than `STATUS_OK`."""
    if status_word in _REJECTED:
        return UserDeclinedError("the request was rejected on the Ledger, so nothing was signed")
    matches = (advice for status_words, advice in _ADVICE.items() if status_word in status_words)
    advice = (
        _BAD_DATA_ADVICE[request] if status_word == _BAD_DATA else next(matches, _DEFAULT_ADVICE)
    )
    return SigningError(f"{advice}, then run the command again (status {status_word:04x})")


def make_protocol_error() -> SigningError:
    """Return the error for a malformed response."""
    return SigningError(
        "the Ledger's response is malformed; close other wallet programs, reopen the Ethereum app, "
        "then run the command again"
    )
