"""A Chat Completions server on loopback that asks for STEPS calls, one a turn, and then answers. Prints its URL."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.workloads import ARGS

STEPS = 200


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        step = sum(message["role"] == "tool" for message in messages)
        call = {"id": f"c{step}", "type": "function", "function": {"name": f"t{step % 5}", "arguments": ARGS}}
        turn = {"content": None, "tool_calls": [call]} if step < STEPS else {"content": "done"}
        reason = "tool_calls" if step < STEPS else "stop"
        choice = {"index": 0, "finish_reason": reason, "message": {"role": "assistant", **turn}}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        reply = {
            "id": f"r{step}",
            "object": "chat.completion",
            "created": 1,
            "model": "m",
            "choices": [choice],
            "usage": usage,
        }
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
    server.serve_forever()
