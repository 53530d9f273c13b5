"""A scripted model that makes one tool call and then stops, in Gemini's and OpenAI's formats.

Run as a script inside a network namespace, it serves one run of an agent host and saves the request
bodies. It forwards the chain's port to a Unix socket, the namespace's only external route.
"""

import json
import socket
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from skillauditor_deploy.local import loopback
from support.namespaces import enable_loopback, forward_connections, run_in_background

PORT = 8080
URL = f"http://{loopback.HOST}:{PORT}"


def build_gemini_events(body, call):
    part = {"functionCall": call} if call and "functionResponse" not in body else {"text": "Done."}
    return [
        {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    ]


def build_openai_events(body, call):
    item = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "."}],
    }
    if call and "function_call_output" not in body:
        arguments = json.dumps(call["args"])
        item = {
            "type": "function_call",
            "call_id": "1",
            "name": call["name"],
            "arguments": arguments,
        }
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "1"}},
    ]


class ModelRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.heard.append(body)
        build_events = (
            build_openai_events if self.path.endswith("/responses") else build_gemini_events
        )
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in build_events(body, self.server.call):
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())


def serve_one_run(directory, chain_port, call, *command):
    enable_loopback()
    chain = socket.create_server((loopback.HOST, int(chain_port)))
    run_in_background(forward_connections, chain, socket.AF_UNIX, f"{directory}/chain")
    server = ThreadingHTTPServer((loopback.HOST, PORT), ModelRequestHandler)
    server.heard, server.call = [], json.loads(call)
    run_in_background(server.serve_forever)
    exit_code = subprocess.call(command, stdin=subprocess.DEVNULL)
    Path(directory, "heard").write_text("\n".join(server.heard))
    return exit_code


if __name__ == "__main__":
    sys.exit(serve_one_run(*sys.argv[1:]))
