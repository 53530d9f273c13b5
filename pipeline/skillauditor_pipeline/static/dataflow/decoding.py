"""Detection and decoding of encoded payloads."""

import base64
import codecs
import re
import zlib
from collections.abc import Callable, Iterator
from urllib.parse import unquote_to_bytes

from skillauditor_pipeline.static.dataflow.values import UNKNOWN_TEXT, SourceText
from skillauditor_pipeline.static.regex import LinearPattern

MAX_DECOMPRESSION_RATIO = 20

_ENCODED_RUN = LinearPattern(
    r"(?:\\x[0-9a-fA-F]{2}|\\u00[0-9a-fA-F]{2}|\\[01][0-7]{2}){8,}|(?:%[0-9a-fA-F]{2}){8,}"
    r"|(?:&#x?[0-9a-fA-F]{2,3};){8,}|(?:[0-9]{2,3}, ?){11,}[0-9]{2,3}"
    r"|(?:[A-Za-z0-9+/]{60}[A-Za-z0-9+/]*\r?\n)*[A-Za-z0-9+/]{24,}={0,2}"
)


def _decode_base64(text: str) -> bytes:
    """Decode `text` in the standard or the URL-safe alphabet, with or without padding."""
    standard = "".join(text.split()).replace("-", "+").replace("_", "/")
    return base64.b64decode(standard, padded=False)


def _decode_entities(text: str) -> bytes:
    entities = re.findall(r"&#(x?)(\w{2,3});", text)
    return bytes(int(digits, 16 if hexadecimal else 10) for hexadecimal, digits in entities)


def decode_backslash_escapes(text: str) -> str:
    """Decode the backslash escapes of shells and JavaScript."""

    def decode_escape(match: re.Match[str]) -> str:
        code = match[1]
        if code[0] in "01234567":
            return chr(int(code, 8))
        return chr(int(code[1:], 16)) if len(code) > 1 else {"n": "\n", "t": "\t"}.get(code, code)

    return re.sub(r"\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|[0-7]{1,3}|.)", decode_escape, text)


_DECODERS: dict[str, Callable[[str], bytes]] = {
    "base64": _decode_base64,
    "base32": lambda text: base64.b32decode(text.strip()),
    "base85": lambda text: base64.b85decode(text.strip()),
    "hex": bytes.fromhex,
    "rot13": lambda text: codecs.decode(text, "rot13").encode(),
    "reversal": lambda text: text[::-1].encode(),
    "escapes": lambda text: decode_backslash_escapes(text).encode(),
    "percent signs": unquote_to_bytes,
    "entities": _decode_entities,
    "character codes": lambda text: bytes(int(code) for code in text.split(",")),
    # `decode_payload` already decompressed the data when it decoded the outer encoding.
    "compression": str.encode,
}


def decode_payload(text: str, encoding: str) -> str | None:
    """Decode `text`, or return None if decoding fails or the result is not printable."""
    if UNKNOWN_TEXT in text or encoding not in _DECODERS:
        return None
    try:
        data = _DECODERS[encoding](text)
        if data.startswith((b"\x1f\x8b", b"\x78\x9c", b"\x78\xda", b"\x78\x01")):
            data = zlib.decompressobj(47).decompress(data, MAX_DECOMPRESSION_RATIO * len(data))
        decoded = data.decode("utf-16-le" if data[1:4:2] == b"\0\0" else "utf-8")
    except ValueError, zlib.error:
        return None
    return decoded if decoded and "".join(decoded.split()).isprintable() else None


def extract_payloads(source: SourceText) -> Iterator[SourceText]:
    """Yield every run in `source` that decodes to printable text, even if no code decodes it."""
    for start, end in _ENCODED_RUN.iter_spans(source.data):
        run = source.data[start:end].decode()
        prefix_encoding = {"\\": "escapes", "%": "percent signs", "&": "entities"}.get(run[0])
        for encoding in (
            [prefix_encoding]
            if prefix_encoding
            else ["character codes"]
            if "," in run
            else ["base64", "hex"]
        ):
            if decoded := decode_payload(run, encoding):
                line = source.get_line_number(source.get_row(start))
                yield SourceText(source.file, decoded, line, is_nested=True, is_encoded=True)
                break
