"""The Anthropic and OpenAI APIs, each called through its vendor's SDK."""

import asyncio
import json
from abc import ABC, abstractmethod
from functools import partial
from importlib import import_module
from typing import Any

from skillauditor.errors import ConfigError, format_missing_extra
from skillauditor_pipeline.models.messages import (
    MALFORMED_MESSAGE,
    REFUSED_MESSAGE,
    TRUNCATED_MESSAGE,
    ModelRequest,
    ModelResponse,
    TokenCounts,
    Tool,
    ToolCall,
)
from skillauditor_pipeline.models.settings import ModelSettings
lazy from skillauditor_pipeline.models.connection import Connection


class Provider(ABC):
    """A vendor's API. The constructor raises `ConfigError` if its SDK is not installed."""

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        try:
            self._sdk = import_module(settings.vendor)
        except ImportError as error:
            raise ConfigError(
                format_missing_extra(f"asking {settings.vendor}", "models")
            ) from error

    def send_request(self, request: ModelRequest) -> ModelResponse:
        """Send `request` on a new event loop. Raises `ModelFailure` if the request fails."""
        return asyncio.run(
            Connection(self._sdk, self._settings).send_request(partial(self._call_api, request))
        )

    @abstractmethod
    async def _call_api(
        self, request: ModelRequest, client_options: dict[str, Any]
    ) -> ModelResponse:
        """Send `request` through an SDK client that is created with `client_options`."""


class AnthropicProvider(Provider):
    """Anthropic's Messages API."""

    async def _call_api(
        self, request: ModelRequest, client_options: dict[str, Any]
    ) -> ModelResponse:
        messages: list[Any] = [{"role": "user", "content": request.user}]
        for response, results in request.turns:
            blocks = [
                {"type": "tool_result", "tool_use_id": call.id, "content": result}
                for call, result in zip(response.tool_calls, results, strict=True)
            ]
            messages += [response.raw_message, {"role": "user", "content": blocks}]
        options: dict[str, Any] = {}
        if request.schema:
            schema = self._sdk.transform_schema(request.schema)
            options["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if request.tools:
            options["tools"] = [_describe_tool(tool, "input_schema") for tool in request.tools]
        api_response = await self._sdk.AsyncAnthropic(
            open_telemetry=False, **client_options
        ).messages.create(
            model=self._settings.name,
            max_tokens=self._settings.max_response_tokens,
            system=request.system,
            messages=messages,
            **options,
        )
        tokens = None
        if usage := api_response.usage:
            cached_tokens = (usage.cache_read_input_tokens or 0) + (
                usage.cache_creation_input_tokens or 0
            )
            tokens = TokenCounts(int(usage.input_tokens + cached_tokens), int(usage.output_tokens))
        return ModelResponse(
            "".join(block.text for block in api_response.content if block.type == "text"),
            [
                ToolCall(block.id, str(block.name), dict(block.input))
                for block in api_response.content
                if block.type == "tool_use"
            ],
            _FAILURES_BY_STOP_REASON.get(api_response.stop_reason, MALFORMED_MESSAGE),
            tokens,
            {"role": "assistant", "content": [block.to_dict() for block in api_response.content]},
        )


class OpenAIProvider(Provider):
    """OpenAI's Chat Completions API, which many other servers also implement."""

    async def _call_api(
        self, request: ModelRequest, client_options: dict[str, Any]
    ) -> ModelResponse:
        messages: list[Any] = [
            {"role": "system", "content": request.system},
            {"role": "user", "content": request.user},
        ]
        for response, results in request.turns:
            messages.append(response.raw_message)
            messages += [
                {"role": "tool", "tool_call_id": call.id, "content": result}
                for call, result in zip(response.tool_calls, results, strict=True)
            ]
        # OpenAI's newer models reject `max_tokens`, and many other servers ignore its replacement.
        limit_option = "max_tokens" if self._settings.url else "max_completion_tokens"
        options: dict[str, Any] = {limit_option: self._settings.max_response_tokens}
        if request.schema:
            json_schema = {"name": "answer", "strict": True, "schema": request.schema}
            options["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        if request.tools:
            options["tools"] = [
                {"type": "function", "function": _describe_tool(tool, "parameters")}
                for tool in request.tools
            ]
        api_response = await self._sdk.AsyncOpenAI(**client_options).chat.completions.create(
            model=self._settings.name, messages=messages, **options
        )
        choice, usage = api_response.choices[0], api_response.usage
        failure = _FAILURES_BY_STOP_REASON.get(choice.finish_reason, MALFORMED_MESSAGE)
        calls = []
        try:
            for call in choice.message.tool_calls or ():
                arguments = dict(json.loads(call.function.arguments))
                calls.append(ToolCall(call.id, str(call.function.name), arguments))
        except ValueError, TypeError, RecursionError:
            failure = failure or MALFORMED_MESSAGE
        return ModelResponse(
            "".join([choice.message.content or ""]),
            calls,
            REFUSED_MESSAGE if choice.message.refusal else failure,
            TokenCounts(int(usage.prompt_tokens), int(usage.completion_tokens)) if usage else None,
            choice.message.to_dict(exclude_none=True),
        )


PROVIDERS: dict[str, type[AnthropicProvider | OpenAIProvider]] = {
    "anthropic": AnthropicProvider,
    "openai": OpenAIProvider,
}

# A stop reason that is not listed here is treated as a malformed response.
_FAILURES_BY_STOP_REASON = {
    **dict.fromkeys(("end_turn", "tool_use", "stop", "tool_calls")),
    **dict.fromkeys(("refusal", "content_filter"), REFUSED_MESSAGE),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded", "length"), TRUNCATED_MESSAGE),
}


def _describe_tool(tool: Tool, schema_key: str) -> dict[str, Any]:
    schema = {
        "type": "object",
        "properties": {name: {"type": "string"} for name in tool.parameters},
        "required": list(tool.parameters),
    }
    return {"name": tool.name, "description": tool.description, schema_key: schema}
