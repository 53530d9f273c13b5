"""Flattens a shell script's syntax tree into the pipelines that the mock shell runs.

The mock shell takes every branch, so control flow is discarded and a keyword such as `if` becomes
an ordinary word. Reading the tokens in source order also preserves the commands inside the nodes
that tree-sitter creates when it recovers from a syntax error.
"""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tree_sitter import Node

from skillauditor_pipeline.static.languages.parsing import (
    BASH,
    ParseBudgetError,
    parse_syntax_tree,
    split_shell_script,
)

_SUBSTITUTIONS = {"command_substitution", "process_substitution"}
_EXPANSIONS = {"simple_expansion", "expansion", *_SUBSTITUTIONS}
_TOKENS = {"string", "heredoc_body", *_EXPANSIONS}
_SEPARATORS = {";", ";;", "&", "&&", "||", "(", ")"}
_QUOTE_PLACEHOLDER = "\x01"
_REDIRECT_OPERATOR = re.compile(r"&?[<>]+[&|-]?")


class WordPart(NamedTuple):
    """Literal text, the name of a variable, or the source of a command substitution."""

    kind: Literal["literal", "variable", "command"]
    text: str


type Word = list[WordPart]


class Redirect(NamedTuple):
    """A redirection. The `target` of a here-document or a here-string is its content."""

    operator: str
    target: Word


@dataclass
class Command:
    """A simple command, before expansion."""

    words: list[Word] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)


def parse_pipelines(script: str) -> list[list[Command]]:
    """Return the pipelines of `script` in source order.

    Raises `ParseBudgetError` if parsing would take more than linear time.
    """
    source = _normalize_script(script).encode(errors="replace")
    if len(list(split_shell_script(source))) > 1:
        raise ParseBudgetError
    pipelines = [[Command()]]
    word: Word = []
    heredoc: Word = []
    operator, offset, is_literal_heredoc = "", 0, False
    for token in _iter_tokens(parse_syntax_tree(BASH, source), _TOKENS):
        text = source[token.start_byte : token.end_byte].decode(errors="replace")
        gap, offset = source[offset : token.start_byte], token.end_byte
        if (b"\n" in gap and pipelines[-1][-1] != Command()) or text in _SEPARATORS:
            pipelines.append([Command()])
        command = pipelines[-1][-1]
        if token.type == "heredoc_body":
            heredoc += [WordPart("literal", text)] if is_literal_heredoc else _parse_heredoc(text)
        elif token.type == "heredoc_start":
            heredoc, is_literal_heredoc = [], not text.isidentifier()
            command.redirects.append(Redirect("<<", heredoc))
            operator = ""
        elif token.type == "file_descriptor" or _REDIRECT_OPERATOR.fullmatch(text):
            operator += text
        elif text in ("|", "|&"):
            pipelines[-1].append(Command())
        elif text and text not in _SEPARATORS and token.type not in ("comment", "heredoc_end"):
            if operator:
                command.redirects.append(Redirect(operator, word := []))
            elif gap or not word:
                command.words.append(word := [])
            word += _parse_word(token, source)
            operator = ""
            continue
        word = []
    return pipelines


def _normalize_script(script: str) -> str:
    """Rewrite valid syntax that the grammar tokenizes incorrectly, which would hide a leak."""
    script = script.replace("\\\n", "")  # a line continuation inside a word
    script = script.replace("\n\\", "\n \\")  # `\command` at the start of a line
    script = re.sub(r"(?<![\\$])\$(?=\s+\$)", r"\\$", script)  # a literal `$` before an expansion
    return re.sub(r"\$(\w+)", r"${\1}", script) + "\n"  # `$B` in `a/$A/$B/c`


def _iter_tokens(root: Node, atomic_types: Container[str]) -> Iterator[Node]:
    """Yield the leaves below `root` in source order, treating `atomic_types` as leaves."""
    stack = root.children[::-1]
    while stack:
        node = stack.pop()
        if node.type in atomic_types or not node.children:
            yield node
        else:
            stack += reversed(node.children)


def _parse_word(node: Node, source: bytes) -> Word:
    """Split one token into word parts, and remove its quotes and escapes."""

    def decode(start: int, end: int) -> str:
        return source[start:end].decode(errors="replace")

    text = decode(node.start_byte, node.end_byte)
    if node.type in _SUBSTITUTIONS:
        return [
            WordPart("command", decode(node.children[0].end_byte, node.children[-1].start_byte))
        ]
    if node.type in _EXPANSIONS:  # `${a:-$(b)}` may expand to either operand, so keep both
        return [
            WordPart("variable", decode(child.start_byte, child.end_byte))
            if child.type == "variable_name"
            else _parse_word(child, source)[0]
            for child in _iter_tokens(node, _SUBSTITUTIONS)
            if child.type in ("variable_name", *_SUBSTITUTIONS)
        ] or [WordPart("literal", text)]
    if node.type in ("raw_string", "ansi_c_string"):
        return [WordPart("literal", text.removeprefix("$")[1:-1])]
    if node.type != "string":
        return [WordPart("literal", re.sub(r"\\(.)", r"\1", text))]
    word: Word = []
    offset = node.children[0].end_byte
    for child in _iter_tokens(node, _EXPANSIONS):
        if child.type in _EXPANSIONS:
            word += [_unescape(decode(offset, child.start_byte)), *_parse_word(child, source)]
            offset = child.end_byte
    return [*word, _unescape(decode(offset, node.children[-1].start_byte))]


def _parse_heredoc(body: str) -> Word:
    """Parse `body` as a double-quoted string, with its own quotes temporarily replaced.

    In a here-document, the grammar misses backticks and any expansion that follows indentation.
    """
    source = f'"{body.replace('"', _QUOTE_PLACEHOLDER)}"'.encode()
    return [
        part._replace(text=part.text.replace(_QUOTE_PLACEHOLDER, '"'))
        for token in _iter_tokens(parse_syntax_tree(BASH, source), _TOKENS)
        for part in _parse_word(token, source)
    ]


def _unescape(double_quoted_text: str) -> WordPart:
    return WordPart("literal", re.sub(r'\\(["\\$`])', r"\1", double_quoted_text))
