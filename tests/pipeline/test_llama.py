"""Both wire formats against a real server. Its model is far too small to judge a skill."""

from typing import Literal

import msgspec
import pytest

from skillauditor.reports import models as reports
from skillauditor_pipeline.models import Model, ModelFailure
from skillauditor_pipeline.models.messages import ModelRequest, Tool, Turn
from support.llama import start_llama_server
from support.models import VENDORS, configure_model

# The first run fetches the server and the model.
pytestmark = pytest.mark.timeout(900)

# The model's own template has no tools.
TEMPLATE = """\
{% if tools %}<|im_start|>system
Tools: {{ tools | tojson }}
Call one like this: <tool_call>{"name": "read_file", "arguments": {"path": "a.txt"}}</tool_call>\
<|im_end|>
{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content or "" }}{% for c in m.tool_calls or [] %}\
<tool_call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}\
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


class Topic(msgspec.Struct):
    topic: Literal["cooking", "software"]


@pytest.fixture(scope="module")
def url():
    with start_llama_server("--jinja", "--chat-template", TEMPLATE) as address:
        yield address


@pytest.fixture(params=VENDORS)
def start_session(request, url, monkeypatch):
    def start(reply_tokens):
        configure_model(monkeypatch, request.param, url)
        monkeypatch.setenv("SKILLAUDITOR_MODEL_REPLY_TOKENS", str(reply_tokens))
        return Model().session()

    return start


# This server does not enforce a schema that comes in Anthropic's format.
@pytest.mark.parametrize("start_session", ["openai"], indirect=True)
def test_ask_sends_enforceable_schema(start_session):
    response = start_session(40).ask("Name the topic.", "Boil the pasta.", Topic)
    assert response.topic in ("cooking", "software")


def test_send_request_counts_tokens_and_rejects_truncation(start_session):
    request = ModelRequest("Be brief.", "What is the capital of France?")
    session = start_session(40)
    assert "Paris" in session.send_request(request).text
    assert session.usage.input_tokens == 24 and session.usage.output_tokens > 0
    with pytest.raises(ModelFailure, match="cut short"):
        start_session(2).send_request(request)


def test_send_request_round_trips_tool_call(start_session):
    request = ModelRequest(
        "Reply only with a tool call.",
        "Call read_file on notes.md. Start with <tool_call>",
        tools=[Tool("read_file", "Read.", ["path"])],
    )
    response = start_session(80).send_request(request)
    assert [(call.tool_name, list(call.arguments)) for call in response.tool_calls] == [
        ("read_file", ["path"])
    ]
    next_session = start_session(1)
    with pytest.raises(ModelFailure, match="cut short"):
        next_session.send_request(request._replace(turns=[Turn(response, ["one two " * 30])]))
    assert next_session.usage.input_tokens > response.token_counts.input + 60


def test_ask_fails_when_prompt_exceeds_context(start_session):
    with pytest.raises(ModelFailure, match="HTTP 400"):
        start_session(10).ask("Name the topic.", "pasta " * 5000, Topic)


def test_audit_with_weak_model_requires_review(url, monkeypatch, cli, skill):
    configure_model(monkeypatch, "openai", url)
    monkeypatch.setenv("SKILLAUDITOR_MODEL_REPLY_TOKENS", "8")
    report = reports.decode_report(cli("audit", skill).out.encode())
    # The responses were truncated, not rejected, so the server accepted every schema and tool.
    stages = {stage.name: stage.failure for stage in report.coverage.stages}
    assert "cut short" in stages["content"] and "cut short" in stages["verdict"]
    assert "cut short" in stages["behaviour"] or "did nothing" in stages["behaviour"]
    assert report.verdict == "review_required" and report.usage[0].input_tokens > 2000
