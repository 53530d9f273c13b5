"""Handlers for library calls that build or decode strings."""

import re

from skillauditor_pipeline.static.dataflow.call_site import CallHandler, CallSite
from skillauditor_pipeline.static.dataflow.values import (
    UNKNOWN,
    Taint,
    Value,
    collect_taints,
    concatenate_values,
    derive_value,
    make_literal,
    make_tainted_value,
)

_PLACEHOLDER = re.compile(r"\{\w*\}|%[sdr]")


def make_decode_handler(encoding: str) -> CallHandler:
    """Return a handler that decodes its first argument from `encoding`."""
    return lambda call: call.context.decode_value(call.get_argument(0), encoding)


def handle_codec(call: CallSite) -> Value:
    """Decode the first argument from the encoding that the second argument names."""
    codec_name = re.sub("[-_]|codec", "", call.get_argument(1, "encoding").text.lower())
    encoding = {"zlib": "compression"}.get(codec_name, codec_name)
    is_supported = encoding in ("base64", "hex", "rot13", "compression")
    return (
        call.context.decode_value(call.get_argument(0), encoding)
        if is_supported
        else call.get_argument(0)
    )


def handle_character_codes(call: CallSite) -> Value:
    """Convert character codes to a string, as `chr` and `String.fromCharCode` do."""
    codes = call.get_argument(0).items or call.arguments
    if call.name in ("bytes", "bytearray") and not call.get_argument(0).items:
        return call.get_argument(0)
    if all(code.text.isdecimal() and len(code.text) < 4 for code in codes):
        text = "".join(chr(int(code.text)) for code in codes)
        return Value(
            (text,),
            frozenset(
                [Taint("decoded", "character codes")] if text.isalnum() or len(text) > 1 else []
            ),
        )
    return derive_value([*codes, make_tainted_value("decoded", "character codes")])


def handle_join(call: CallSite) -> Value:
    """Evaluate Python's `separator.join(items)` or JavaScript's `items.join(separator)`."""
    parts, separator = call.get_argument(0), call.receiver
    if separator.items:
        parts, separator = separator, parts
    if parts.items:
        return concatenate_values(parts.items, separator.text[:20])
    return parts if parts.name == "reversed" else call.make_default_result()


def handle_format(call: CallSite) -> Value:
    """Evaluate `str.format`."""
    return substitute_template(call.receiver, [*call.arguments, *call.keywords.values()])


def substitute_template(template: Value, values: list[Value]) -> Value:
    """Replace the `{}` and `%s` placeholders of `template` with `values`, in order."""
    first, *rest = _PLACEHOLDER.split(template.text, 32)
    parts = [make_literal(first)]
    for index, text in enumerate(rest):
        parts += [values[index] if index < len(values) else UNKNOWN, make_literal(text)]
    return concatenate_values(parts).add_taints(collect_taints([template, *values]))


def handle_replace(call: CallSite) -> Value:
    """Evaluate `str.replace`, unless the replacement would lengthen the string."""
    old, new = call.get_argument(0).text, call.get_argument(1).text
    if not old or len(new) > max(len(old), 1):
        return call.make_default_result()._replace(texts=call.receiver.texts)
    return call.make_default_result()._replace(texts=(call.receiver.text.replace(old, new),))
