"""The model client, which enforces a token budget and validates every response."""

import json
import logging
import re
import threading
from collections.abc import Mapping
from typing import Any

import msgspec

from skillauditor.reports.models import Usage
from skillauditor_pipeline.models.messages import (
    MALFORMED_MESSAGE,
    ModelFailure,
    ModelRequest,
    ModelResponse,
    Turn,
)
from skillauditor_pipeline.models.prompt_escaping import delimit_sections, escape_chat_tokens
from skillauditor_pipeline.models.providers import PROVIDERS, Provider
from skillauditor_pipeline.models.settings import ModelSettings

logger = logging.getLogger(__name__)

_BYTES_PER_TOKEN = 3
_WORD = re.compile(r"[A-Za-z]{2,}")
# Tokenizers use at least one token for nearly every word.
_MIN_TOKENS_PER_WORD = 0.8


class Model:
    """The model that the environment configures.

    The constructor sends no request, and raises `ConfigError` if a setting is invalid.
    """

    def __init__(self) -> None:
        self.settings = ModelSettings.from_environment()
        self.name = f"{self.settings.vendor}:{self.settings.name}"
        self._provider = PROVIDERS[self.settings.vendor](self.settings)

    def session(self) -> Session:
        """Start a session with a new token budget, for the audit of one skill."""
        return Session(self.name, self.settings, self._provider)


class Session:
    """The token budget and usage of one skill's audit. It is thread-safe."""

    def __init__(self, name: str, settings: ModelSettings, provider: Provider) -> None:
        self._name, self._settings, self._provider = name, settings, provider
        self._lock = threading.Lock()
        self._request_count = self._input_tokens = self._output_tokens = self._reserved_tokens = 0

    @property
    def usage(self) -> Usage:
        """The requests and tokens used so far."""
        return Usage(self._name, self._request_count, self._input_tokens, self._output_tokens)

    def ask[Answer: msgspec.Struct](
        self, system: str, untrusted: str | Mapping[str, str], schema: type[Answer]
    ) -> Answer:
        """Return the model's response about `untrusted`, which is a text or texts by label.

        Raises `ModelFailure` if the request fails or the response does not conform to `schema`.
        """
        delimiter_instruction, data = delimit_sections(
            {"text": untrusted} if isinstance(untrusted, str) else untrusted
        )
        json_schema = _build_strict_schema(schema)
        # Repeat the schema in the prompt, for servers that cannot enforce it.
        format_instruction = "Reply with one JSON object of this schema, and nothing else:"
        system += f"\n\n{format_instruction}\n{json.dumps(json_schema)}\n\n{delimiter_instruction}"
        response = self.send_request(ModelRequest(system, data, json_schema))
        text = response.text.strip().removeprefix("```json").removesuffix("```")
        try:
            return msgspec.json.decode(text, type=schema)
        except msgspec.DecodeError, ValueError, RecursionError:
            # The cause is omitted because it may quote a secret from the skill.
            raise ModelFailure(MALFORMED_MESSAGE) from None

    def send_request(self, request: ModelRequest) -> ModelResponse:
        """Return a complete response. Raises `ModelFailure` on failure or an exhausted budget."""
        request = request._replace(
            system=escape_chat_tokens(request.system),
            user=escape_chat_tokens(request.user),
            turns=[
                Turn(turn.response, [*map(escape_chat_tokens, turn.tool_results)])
                for turn in request.turns
            ],
        )
        results = [result for turn in request.turns for result in turn.tool_results]
        prompt = "\n".join([request.system, request.user, *results])
        previous_messages = [str(turn.response.raw_message) for turn in request.turns]
        estimate = _estimate_tokens("".join([prompt, str(request.tools), *previous_messages]))
        max_tokens = estimate + self._settings.max_response_tokens
        with self._lock:
            committed_tokens = self._input_tokens + self._output_tokens + self._reserved_tokens
            if committed_tokens + max_tokens > self._settings.token_budget:
                raise ModelFailure(
                    f"the budget of {self._settings.token_budget:,} tokens is exhausted"
                )
            self._reserved_tokens += max_tokens
            self._request_count += 1
        logger.debug("sending about %d tokens to %s", estimate, self._name)
        input_tokens = output_tokens = 0
        try:
            response = self._provider.send_request(request)
            if response.token_counts and min(response.token_counts) > 0:
                input_tokens, output_tokens = response.token_counts
            else:
                input_tokens, output_tokens = estimate, _estimate_tokens(str(response.raw_message))
        finally:
            with self._lock:
                self._reserved_tokens -= max_tokens
                self._input_tokens += input_tokens
                self._output_tokens += output_tokens
        logger.debug(
            "%s used %d input and %d output tokens", self._name, input_tokens, output_tokens
        )
        if response.failure:
            raise ModelFailure(response.failure)
        # Some servers silently drop what does not fit their context.
        if input_tokens < len(_WORD.findall(prompt)) * _MIN_TOKENS_PER_WORD:
            raise ModelFailure("the model's server read only part of the prompt")
        return response


def _estimate_tokens(text: str) -> int:
    return len(text.encode(errors="replace")) // _BYTES_PER_TOKEN + 1


def _build_strict_schema(schema: type[msgspec.Struct]) -> dict[str, Any]:
    """Return a JSON Schema for strict mode: no references, typed enums, all fields required."""
    (root,), definitions = msgspec.json.schema_components([schema], ref_template="{name}")

    def make_strict(node: dict[str, Any]) -> dict[str, Any]:
        node = dict(definitions[node["$ref"]] if "$ref" in node else node)
        for key in ("title", "default"):
            node.pop(key, None)
        if "enum" in node:
            node["type"] = "string" if isinstance(node["enum"][0], str) else "integer"
        if "items" in node:
            node["items"] = make_strict(node["items"])
        if "anyOf" in node:
            node["anyOf"] = [make_strict(child) for child in node["anyOf"]]
        if "properties" in node:
            fields = {name: make_strict(child) for name, child in node["properties"].items()}
            node |= {"properties": fields, "required": list(fields), "additionalProperties": False}
        return node

    return make_strict(root)
