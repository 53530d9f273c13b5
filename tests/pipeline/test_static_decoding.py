"""Decoding of Base64 payloads."""

import base64

import pytest

from skillauditor_pipeline.static.dataflow.decoding import decode_payload
from support.static import assess_files

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("text", [">>>???", ">>>???a", ">>>???ab"])
def test_decode_payload_accepts_both_base64_alphabets_without_warning(encode, text):
    encoded = encode(text.encode()).decode()
    for variant in (encoded, encoded.rstrip("="), f"{encoded[:4]}\n{encoded[4:]}\n"):
        assert decode_payload(variant, "base64") == text


def test_assess_emits_no_warning_for_path_that_resembles_base64():
    assert not assess_files(
        {"SKILL.md": "Read references/examples/advanced/tables first."}
    ).findings
