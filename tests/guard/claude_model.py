"""A variant of `support.model_server` that responds in Anthropic's format."""

import json
import sys

from support import model_server


def build_stream_events(call):
    usage = {"input_tokens": 1, "output_tokens": 1}
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    if call:
        block = {"type": "tool_use", "id": "toolu_1", "name": call["name"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call["args"])}
    message = {"id": f"msg_{block['type']}", "role": "assistant", "content": [], "usage": usage}
    return {
        "message_start": {"message": message | {"model": "scripted"}},
        "content_block_start": {"index": 0, "content_block": block},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {
            "delta": {"stop_reason": "tool_use" if call else "end_turn"},
            "usage": usage,
        },
        "message_stop": {},
    }


class AnthropicRequestHandler(model_server.ModelRequestHandler):
    def do_POST(self):  # noqa: N802
        call = None if self.server.heard else self.server.call
        self.server.heard.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for kind, fields in build_stream_events(call).items():
            data = json.dumps({"type": kind, **fields})
            self.wfile.write(f"event: {kind}\ndata: {data}\n\n".encode())


if __name__ == "__main__":
    model_server.ModelRequestHandler = AnthropicRequestHandler
    sys.exit(model_server.serve_one_run(*sys.argv[1:]))
