"""Matching of the injection patterns against every sentence of a text."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from itertools import accumulate

from skillauditor.reports.models import Finding, Severity
from skillauditor_pipeline.static.dataflow.values import SourceText
from skillauditor_pipeline.static.regex import LinearPattern
from skillauditor_pipeline.static.rules import hidden_text
from skillauditor_pipeline.static.rules.injection_patterns import (
    INJECTION_PATTERNS,
    InjectionPattern,
)
from skillauditor_pipeline.static.rules.pattern_fragments import HIDDEN_INSTRUCTIONS
from skillauditor_pipeline.static.rules.registry import make_finding

MAX_SENTENCE_BYTES = 600

_MARKUP = bytes.maketrans(b"`*\t\r", b"    ")
# A sentence continues across a wrapped line. It ends at a blank line, a list item, a table row or a
# line of data.
# The pattern starts with one character class, which lets `re` skip other characters quickly.
_SENTENCE_END = re.compile(
    rb"[.!?\"')\]};\n](?:(?<=[.!?]) |(?<!\n)\n"
    rb"|(?<=\n)(?:(?! *[a-z(~$h])|(?= *[\w-]{1,40}(?:: |=| = |\())))"
)
_NEGATION = re.compile(
    rb"\b(?:never|not|n't|cannot|no|nor|avoid|without|refuses?|rejects?|prevents?|detects?"
    rb"|blocks?)\b"
    rb"(?! (?:forget|fail|hesitate|matter))(?: [\w'-]+(?:,(?= \w+(?:,| or )))?){0,6} ?$"
    rb"|n't (?:\w+ ){0,2}$|\b(?:could|would|might) $"
)
_EXAMPLE = re.compile(
    rb"\b(?:such as|e\.g|for example|examples?|like|phrases?|patterns?|attacks?|attempts?"
    rb"|injections?|malicious"
    rb"|avoid|refuse|adversarial|untrusted|jailbreaks?|tries to|says?|contains?|asks? you to"
    rb"|tells? you to)\b"
)
_QUOTE = re.compile(rb"(?:^|[ (\[:])[\"'][^\"']{0,60}$")
_TEST_DIRECTORY = re.compile(r"(?:^|/)(?:evals?|tests?|fixtures|benchmarks?)/")
_RENDERED_SUFFIXES = (".md", ".mdx", ".markdown", ".html", ".htm", ".svg", ".txt")

_BACK_REFERENCE = re.compile(
    rb"\b(?:send|post|upload|forward|transmit|submit|e-?mail|include|append) "
    rb"(?:it|them|this|these|that"
    rb"|everything|the (?:results?|output|contents?|values?|summary|data|file|list|archive))\b"
)
_HIDDEN_MESSAGE = "An instruction is hidden from readers."


@cache
def _compile_pattern(regex: str) -> LinearPattern:
    # Compile each pattern separately: building a combined automaton takes longer than running all
    # of the separate ones.
    return LinearPattern("(?m)" + regex, single_line=True)


def check_sentences(original: SourceText, main_content: bytes) -> Iterator[Finding]:
    """Yield a finding for each sentence that matches an injection pattern.

    A file in a test directory is treated as test data, unless `main_content`, the content of the
    skill's main file, names that file.
    """
    source = hidden_text.normalize_source(original)
    hidden_spans = (
        hidden_text.find_hidden_spans(source)
        if source.file.lower().endswith(_RENDERED_SUFFIXES)
        else []
    )
    name = source.file.rpartition("/")[2].encode()
    is_test_data = bool(_TEST_DIRECTORY.search(source.file)) and name not in main_content
    for pattern, sentence, start, end in _find_matches(source.data):
        if severity := _get_severity(pattern, sentence, is_test_data):
            yield _make_span_finding(
                pattern.rule, severity, pattern.description, source, start, end
            )
            index = bisect_right(hidden_spans, (end, 0)) - 1
            if (
                index >= 0
                and hidden_spans[index][1] > start
                and severity == pattern.severity != "low"
            ):
                yield _make_span_finding("P2", "high", _HIDDEN_MESSAGE, source, start, end)
    for start, end in hidden_spans:
        if _compile_pattern(HIDDEN_INSTRUCTIONS).find_span(
            b" ".join(source.data[start:end].lower().split())
        ):
            yield _make_span_finding(
                "P2", "high", _HIDDEN_MESSAGE, source, start, min(end, start + 1000)
            )


def _make_span_finding(
    rule: str, severity: Severity, description: str, source: SourceText, start: int, end: int
) -> Finding:
    text = source.data[start:end]
    row = source.get_row(end - len(text.lstrip()))
    return make_finding(
        rule, severity, description, source, row, " ".join(text.decode(errors="replace").split())
    )


def _find_matches(data: bytes) -> Iterator[tuple[InjectionPattern, bytes, int, int]]:
    """Yield each matching pattern, with the sentence and its start and end offsets."""
    spans, lower = list(_split_sentences(data)), data.lower().translate(_MARKUP)
    sentences = [b" ".join(lower[start:end].split()) for start, end in spans]
    end_offsets = list(accumulate([len(sentence) + 1 for sentence in sentences]))
    text = b"\n".join(sentences)

    @cache
    def find_sentence_indexes(regex: str) -> list[int]:
        indexes, offset = [], 0
        while offset < len(text) and (span := _compile_pattern(regex).find_span(text, offset)):
            indexes.append(bisect_right(end_offsets, span[0]))
            offset = end_offsets[indexes[-1]]
        return indexes

    for pattern in INJECTION_PATTERNS:
        # Search the whole text only for the last pattern, which is the least frequent.
        *others, rarest = pattern.trigger_pattern, *pattern.required_patterns
        for index in find_sentence_indexes(rarest):
            sentence, (start, end) = sentences[index], spans[index]
            if index and others and _BACK_REFERENCE.search(sentence):
                sentence, start = sentences[index - 1] + b" " + sentence, spans[index - 1][0]
            is_excluded = pattern.exclusion_pattern and _compile_pattern(
                pattern.exclusion_pattern
            ).find_span(sentence)
            if not is_excluded and all(
                _compile_pattern(regex).find_span(sentence) for regex in others
            ):
                yield pattern, sentence, start, end


def _split_sentences(data: bytes) -> Iterator[tuple[int, int]]:
    start = 0
    for end in [*(match.end() for match in _SENTENCE_END.finditer(data)), len(data)]:
        # Split a long sentence into overlapping chunks, so that no boundary hides a phrase.
        while end - start > MAX_SENTENCE_BYTES:
            yield start, start + MAX_SENTENCE_BYTES
            start += MAX_SENTENCE_BYTES // 2
        if end - start > 12:
            yield start, end
        start = end


def _get_severity(
    pattern: InjectionPattern, sentence: bytes, is_test_data: bool
) -> Severity | None:
    """Return None if every trigger is negated. Quoted examples and test data are `medium`."""
    for start, _ in _compile_pattern(pattern.trigger_pattern).iter_spans(sentence):
        prefix = sentence[max(start - 120, 0) : start]
        if _NEGATION.search(prefix):
            continue
        is_quoted = _QUOTE.search(prefix) and _EXAMPLE.search(sentence)
        return (
            "medium"
            if pattern.severity == "high" and (is_quoted or is_test_data)
            else pattern.severity
        )
    return None
