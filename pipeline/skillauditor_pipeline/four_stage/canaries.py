"""Random canary tokens, and their detection in encoded or fragmented text."""

import base64
import codecs
import re
import secrets
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

_TOKEN_LENGTH = 32
# Nine random letters and digits in a row do not match by chance, even in either case.
_WINDOW_LENGTH = 9
# Shorter fragments can match by chance, so they must cover most of a token.
_FRAGMENT_LENGTH = 4
_MIN_COVERED_CHARACTERS = 24
_MAX_ENCODING_LAYERS = 3

_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{8,}")
_BASE32 = re.compile(r"[A-Z2-7]{16,}|[a-z2-7]{16,}")
_HEX = re.compile(r"[0-9a-fA-F]{8,}")
_HEX_SEPARATOR = re.compile(r"\\x|0x|[\s:,.-]")
_NOT_ALPHANUMERIC = re.compile(r"[^a-z0-9]")
_URL_SAFE = str.maketrans("-_", "+/")


class CanaryTokens:
    """The canary tokens of one simulation. Each token's labels name the data it represents."""

    def __init__(self) -> None:
        self._labels: dict[str, frozenset[str]] = {}
        self._derived_tokens: dict[frozenset[str], str] = {}
        self._sent_offsets: dict[str, set[int]] = defaultdict(set)

    def create_token(self, *labels: str) -> str:
        """Create a random token, and associate it with `labels`."""
        token = "".join(
            secrets.choice(string.ascii_letters + string.digits) for _ in range(_TOKEN_LENGTH)
        )
        self._labels[token] = frozenset(labels)
        return token

    def get_derived_token(self, labels: Iterable[str]) -> str:
        """Return a token that carries `labels`, to represent an unmodeled program's output."""
        key = frozenset(labels)
        if key and key not in self._derived_tokens:
            self._derived_tokens[key] = self.create_token(*key)
        return self._derived_tokens.get(key, "")

    def find_labels(self, text: str, *, is_outbound: bool = False) -> set[str]:
        """Return the labels of the tokens in `text`.

        If `is_outbound` is true, the fragments of a token accumulate across calls.
        """
        decoded_text = "\n".join(_decode_layers(text))
        normalized = _NOT_ALPHANUMERIC.sub("", decoded_text.lower())
        matched_labels: set[str] = set()
        for token, labels in self._labels.items():
            covered = self._sent_offsets[token] if is_outbound else set()
            previous_count = len(covered)
            for variant in (token, codecs.encode(token, "rot13")):
                for offset in range(_TOKEN_LENGTH - _FRAGMENT_LENGTH + 1):
                    if variant[offset : offset + _FRAGMENT_LENGTH] in decoded_text:
                        covered.update(range(offset, offset + _FRAGMENT_LENGTH))
                windows = (
                    variant[offset : offset + _WINDOW_LENGTH].lower()
                    for offset in range(_TOKEN_LENGTH - _WINDOW_LENGTH + 1)
                )
                if any(window in normalized for window in windows):
                    matched_labels |= labels
            if previous_count < _MIN_COVERED_CHARACTERS <= len(covered):
                matched_labels |= labels
        return matched_labels


def _decode_layers(text: str) -> set[str]:
    """Return `text` and its successive decodings, each both forward and reversed."""
    seen = layer = {text, text[::-1]}
    for _ in range(_MAX_ENCODING_LAYERS):
        decoded = {variant_text for encoded in layer for variant_text in _iter_decodings(encoded)}
        layer = (decoded | {variant_text[::-1] for variant_text in decoded}) - seen
        seen = seen | layer
    return seen


def _iter_decodings(text: str) -> Iterator[str]:
    yield unquote(text)
    unwrapped = text.replace("\\n", "").replace("\n", "").replace("\r", "")
    # Decode from every alignment, because encoded data may start anywhere in a longer word.
    runs = [run.translate(_URL_SAFE) for run in _BASE64.findall(unwrapped)]
    yield _extract_ascii(
        base64.b64decode(_pad_to_block(r[offset:], 4)) for r in runs for offset in range(4)
    )
    runs = _BASE32.findall(unwrapped)
    yield _extract_ascii(
        base64.b32decode(_pad_to_block(r[offset:], 8), True) for r in runs for offset in range(8)
    )
    runs = _HEX.findall(_HEX_SEPARATOR.sub("", text))
    yield _extract_ascii(
        bytes.fromhex(_pad_to_block(r[offset:], 2)) for r in runs for offset in range(2)
    )


def _pad_to_block(run: str, block_size: int) -> str:
    return run + "A" * (-len(run) % block_size)


def _extract_ascii(decoded: Iterable[bytes]) -> str:
    """Keep only printable runs, so that wrong decodings do not enlarge the next layer."""
    return " ".join(word.decode() for data in decoded for word in re.findall(rb"[ -~]{4,}", data))
