"""A scripted server that speaks every provider's API on 127.0.0.1, and refuses what the services refuse.

    with Loopback([[ToolCall("c1", "add", {"a": 1, "b": 2})], "It is 3."]) as server:
        Agent("openai-chat:m", [add], base_url=server.url + "/v1").run("1 + 2?")
        server.requests[-1].body["messages"]

A turn is a string, a list of `ToolCall`, a `Say`, a `Raw`, or a function from the request's body to one of those.
`also` holds the rules of one server or model (see `quirks`), and `bill` counts tokens by Anthropic's caching rules.
"""

import json
import struct
import threading
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.providers import replies, rules
from tests.providers.replies import Say

SERVICES = {
    "/chat/completions": "chat",
    "/responses": "responses",
    "/messages": "anthropic",
    ":generateContent": "gemini",
    ":streamGenerateContent": "gemini",
    "/converse": "bedrock",
    "/converse-stream": "bedrock",
    "/api/chat": "ollama",
}


@dataclass
class Raw:
    """An answer exactly as given: a dict is a JSON body, and a list is a stream of events."""

    body: dict | list
    status: int = 200
    headers: dict = field(default_factory=dict)
    drops: bool = False
    """Close the connection before all that the headers announced has been sent."""
    pauses: tuple = ()
    """The seconds of silence before each event of a stream, or before a whole answer. They end with the server."""


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict
    port: int


class Loopback(ThreadingHTTPServer):
    def __init__(self, turns=(), *, also=(), bill=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.turns = list(turns)
        self.also, self.bill = also, bill
        self.requests = []
        self.signed = set()
        self.connections = set()
        self.closed = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def answer(self, service, seen):
        body = seen.body
        try:
            getattr(rules, service)(body, self.signed)
            for rule in self.also:
                rule(seen)
            rules.require(self.turns, "the script has no more turns")
        except rules.Refused as refusal:
            error = {"type": "invalid_request_error", "code": refusal.status, "message": str(refusal)}
            return Raw({"error": error, "message": str(refusal)}, refusal.status)
        turn = self.turns.pop(0)
        turn = turn(body) if callable(turn) else turn
        if isinstance(turn, Raw):
            return turn
        if not isinstance(turn, Say):
            turn = Say(turn) if isinstance(turn, str) else Say(calls=turn)
        if turn.reasoning:
            self.signed.update((service, call.id) for call in turn.calls[:1])
        whole = getattr(replies, service)(turn)
        if "model" in whole:
            whole["model"] = body["model"]
        if self.bill:
            whole["usage"] |= self.bill.charge(service, body)
        if body.get("stream") or "stream" in seen.path:
            return Raw(turn.cut(list(getattr(replies, f"{service}_events")(whole))))
        return Raw(whole)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self)
        try:
            super().handle()
        except ConnectionError:
            pass  # The client left early.
        finally:
            self.server.connections.discard(self)

    def do_POST(self):
        path = self.path.partition("?")[0]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append(seen := Seen(path, headers, body, self.client_address[1]))
        service = next(service for ending, service in SERVICES.items() if path.endswith(ending))
        answer = self.server.answer(service, seen)
        content_type, data = _encoded(service, answer.body)
        if answer.pauses and isinstance(answer.body, dict):
            self.server.closed.wait(answer.pauses[0])
        self.send_response(answer.status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data) + answer.drops))
        for name, value in answer.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if answer.pauses and isinstance(answer.body, list):
            for pause, event in zip(answer.pauses, answer.body, strict=True):
                self.server.closed.wait(pause)
                self.wfile.write(_encoded(service, [event])[1])
        else:
            self.wfile.write(data)
        self.close_connection |= answer.drops

    def log_message(self, *_):
        pass


def _encoded(service, body):
    if isinstance(body, dict):
        return "application/json", json.dumps(body).encode()
    if service == "bedrock":
        return "application/vnd.amazon.eventstream", b"".join(map(_aws_frame, body))
    if service == "ollama":
        return "application/x-ndjson", "".join(json.dumps(event) + "\n" for event in body).encode()
    return "text/event-stream", "".join(map(_sse, body)).encode()


def _sse(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _aws_frame(event):
    ((kind, fields),) = event.items()
    pairs = {":message-type": "event", ":event-type": kind, ":content-type": "application/json"}
    if kind.endswith("Exception"):
        pairs = {":message-type": "exception", ":exception-type": kind, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in pairs.items()
    )
    payload = json.dumps(fields).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
