"""The representation of a Python or JavaScript call, and helpers for handler tables."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from skillauditor_pipeline.static.dataflow.context import AnalysisContext
from skillauditor_pipeline.static.dataflow.values import (
    UNKNOWN,
    Value,
    collect_taints,
    remove_secret_taints,
)

HTTP_LIBRARIES = frozenset(
    ["requests", "httpx", "aiohttp", "urllib3", "axios", "got", "superagent", "http", "https"]
)
_CLIENT_CONSTRUCTOR = re.compile(
    r"^(?!URL|MIME|Blob|Bytes|String|Map|Headers)[A-Z]|[cC]lient|^connect"
)


class CallSite(NamedTuple):
    """A call's dotted name, with the abstract values of its receiver and arguments."""

    context: AnalysisContext
    language: str
    name: str
    receiver: Value
    arguments: list[Value]
    keywords: Mapping[str, Value]

    @property
    def method(self) -> str:
        """Return the last component of the dotted name."""
        return self.name.rpartition(".")[2]

    def get_argument(self, position: int, *names: str) -> Value:
        """Return the argument at `position`, else the first keyword in `names`, else `UNKNOWN`."""
        if position < len(self.arguments):
            return self.arguments[position]
        return next((self.keywords[name] for name in names if name in self.keywords), UNKNOWN)

    def make_default_result(self) -> Value:
        """Return an unknown value that has the taints of the receiver and the arguments."""
        taints = collect_taints([self.receiver, *self.arguments, *self.keywords.values()])
        if (
            _CLIENT_CONSTRUCTOR.search(self.method)
            and self.name.partition(".")[0] not in HTTP_LIBRARIES
        ):
            # An SDK client uses its API key for authentication and does not return the key.
            taints = remove_secret_taints(taints)
        return Value(taints=taints, name=self.name + "()")


type CallHandler = Callable[[CallSite], Value | None]
"""Records a call's effects, and returns its result if known."""


def expand_name_table[T](rows: Mapping[str, T]) -> dict[str, T]:
    """Return a table with one entry for each space-separated name in the keys of `rows`."""
    return {name: entry for names, entry in rows.items() for name in names.split()}


def split_words(words: str) -> frozenset[str]:
    """Return the set of whitespace-separated names in `words`."""
    return frozenset(words.split())
