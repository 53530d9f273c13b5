"""Vendor-neutral types for model requests and responses."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from skillauditor.errors import SkillAuditorError
from skillauditor.reports.models import FailureCause, Stage

REFUSED_MESSAGE = "the model refused"
TRUNCATED_MESSAGE = "the model's reply was cut short"
MALFORMED_MESSAGE = "the model's reply was malformed"


class ModelFailure(SkillAuditorError):  # noqa: N818 (a documented name)
    """The model returned no valid response. The public message never quotes the server."""

    def __init__(self, message: str, cause: FailureCause | None = None) -> None:
        super().__init__(message)
        self.cause = cause


def stage_of(name: str, failure: ModelFailure | None, *, semantic: bool) -> Stage:
    """Return the `Stage` called `name`, marked as failed if `failure` is not None."""
    return Stage(name, semantic, str(failure), failure.cause) if failure else Stage(name, semantic)


class Tool(NamedTuple):
    """A tool that the model may call."""

    name: str
    description: str
    parameters: Sequence[str]
    """The names of its parameters, all of which are required strings."""


class ToolCall(NamedTuple):
    """The model's request to run a tool."""

    id: str
    tool_name: str
    arguments: Mapping[str, Any]


class TokenCounts(NamedTuple):
    """The tokens that one request used."""

    input: int
    output: int


class ModelResponse(NamedTuple):
    """A model's response. `failure` is set if it was refused, truncated or malformed."""

    text: str
    tool_calls: Sequence[ToolCall]
    failure: str | None
    token_counts: TokenCounts | None
    """None if the server does not report usage."""
    raw_message: Any
    """The vendor's message, which is sent back unchanged because it may hold signed reasoning."""


class Turn(NamedTuple):
    """An earlier response in a conversation, and the results of its tool calls."""

    response: ModelResponse
    tool_results: Sequence[str]
    """One result for each of `response.tool_calls`."""


class ModelRequest(NamedTuple):
    """The prompts of a request, with either a response schema or tools and earlier turns."""

    system: str
    user: str
    schema: dict[str, Any] | None = None
    tools: Sequence[Tool] = ()
    turns: Sequence[Turn] = ()
