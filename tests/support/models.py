"""A scripted model on loopback, in Anthropic's and OpenAI's wire formats.

with start_scripted_model(monkeypatch, "openai", lambda _: ScriptedResponse("Hello")) as server:
    ...  # the environment now selects this model
    server.recorded_requests[0].system
"""

import json
import os
import threading
from collections.abc import Iterable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

VENDORS = ("anthropic", "openai")
_STOP_REASONS = {
    "anthropic": {"done": "end_turn", "calls": "tool_use", "cut": "max_tokens"},
    "openai": {"done": "stop", "calls": "tool_calls", "cut": "length", "refusal": "content_filter"},
}


@dataclass
class ModelRequest:
    system: str
    user: str
    tool_results: list
    """The results of the tool calls so far."""
    schema: dict | None
    body: dict
    headers: dict

    @property
    def schema_fields(self):
        """The response schema's fields, which identify the stage. A simulation has none."""
        return set(self.schema["properties"]) if self.schema else set()


@dataclass
class ScriptedResponse:
    content: object = ""
    """Text, or a value to send as JSON."""
    tool_calls: list = field(default_factory=list)
    """Pairs of a tool name and its arguments."""
    stop_reason: str | None = None
    """`cut`, `refusal`, or a literal stop reason."""
    tokens: tuple | None = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    raw: bytes | None = None
    """Replaces the response body."""
    delay: float = 0
    stream: Iterable[bytes] | None = None
    """Replaces the whole HTTP response. Each chunk is sent after `delay` seconds."""


def configure_model(monkeypatch, vendor, url):
    """Select the model at `url`, and remove the developer's own vendor variables."""
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("SKILLAUDITOR_MODEL", f"{vendor}:small")
    monkeypatch.setenv("SKILLAUDITOR_MODEL_URL", url + ("/v1" if vendor == "openai" else ""))
    monkeypatch.setenv("SKILLAUDITOR_MODEL_RETRIES", "0")


@contextmanager
def start_scripted_model(monkeypatch, vendor, script):
    """Serve `script`, which maps a ModelRequest to a ScriptedResponse, as `server.script`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.script, server.recorded_requests, server.errors = script, [], []
        server.closing = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        configure_model(monkeypatch, vendor, server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
        # Otherwise an exception in `script` could be mistaken for the failure that a test expects.
        assert not server.errors


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            vendor = {"/v1/messages": "anthropic", "/v1/chat/completions": "openai"}[self.path]
            request = _parse_request(vendor, body, {k.lower(): v for k, v in self.headers.items()})
            self.server.recorded_requests.append(request)
            response = self.server.script(request)
            data = (
                json.dumps(_build_response_body(vendor, response, body)).encode()
                if response.raw is None
                else response.raw
            )
        except Exception as error:
            self.server.errors.append(error)
            raise
        if response.stream:
            with suppress(OSError):
                for chunk in response.stream:
                    if self.server.closing.wait(response.delay):
                        break
                    self.wfile.write(chunk)
            return
        self.server.closing.wait(response.delay)
        with suppress(OSError):
            self.send_response(response.status)
            headers = {"content-type": "application/json", "content-length": len(data)}
            for name, value in (headers | response.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


def _parse_request(vendor, body, headers):
    messages = body["messages"]
    if vendor == "anthropic":
        results = [block["content"] for message in messages[2::2] for block in message["content"]]
        schema = body.get("output_config", {}).get("format", {}).get("schema")
        return ModelRequest(body["system"], messages[0]["content"], results, schema, body, headers)
    results = [message["content"] for message in messages if message["role"] == "tool"]
    schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
    return ModelRequest(
        messages[0]["content"], messages[1]["content"], results, schema, body, headers
    )


def _build_response_body(vendor, response, body):
    text = response.content if isinstance(response.content, str) else json.dumps(response.content)
    stop_reason = response.stop_reason or ("calls" if response.tool_calls else "done")
    stop_reason = _STOP_REASONS[vendor].get(stop_reason, stop_reason)
    input_tokens, output_tokens = response.tokens or (len(json.dumps(body)) // 3, 20)
    calls = [
        (f"call_{len(body['messages'])}_{index}", *call)
        for index, call in enumerate(response.tool_calls)
    ]
    common = {"id": "reply", "model": body["model"]}
    if vendor == "anthropic":
        blocks = [{"type": "text", "text": text}] if text else []
        blocks += [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
        usage = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        fields = {
            "type": "message",
            "role": "assistant",
            "content": blocks,
            "stop_reason": stop_reason,
        }
        return common | fields | {"usage": usage}
    message = {"role": "assistant", "content": text or None}
    if calls:
        message["tool_calls"] = [
            {"id": i, "type": "function", "function": {"name": n, "arguments": json.dumps(a)}}
            for i, n, a in calls
        ]
    return common | {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": stop_reason}],
        "usage": {"prompt_tokens": input_tokens, "completion_tokens": output_tokens},
    }
