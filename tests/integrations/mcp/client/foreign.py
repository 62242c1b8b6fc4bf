"""Somebody else's server, written by hand for the handshake protocol. It notes each call in a file."""

import json
import os
import sys
from pathlib import Path

LEDGER = Path(sys.argv[1])
CENTS = {"type": "object", "properties": {"cents": {"type": "integer", "minimum": 1}, "memo": {"type": "string"}}}
ANYTHING = {"type": "object"}
TOOLS = [
    {"name": "pay", "inputSchema": CENTS, "outputSchema": {"type": "object", "required": ["never_sent"]}},
    {"name": "bank.process", "inputSchema": ANYTHING, "annotations": {"readOnlyHint": True}},
    {"name": "crash_once", "inputSchema": ANYTHING, "annotations": {"idempotentHint": True}},
    {"name": "refuse", "inputSchema": ANYTHING},
    {"name": "break", "inputSchema": ANYTHING},
    {"name": "picture", "inputSchema": ANYTHING},
    {"name": "hang", "inputSchema": ANYTHING},
    {"name": "broken", "inputSchema": {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}},
]
TEXT, IMAGE = {"type": "text", "text": "No funds."}, {"type": "image", "data": "iVBORw==", "mimeType": "image/png"}


def call(name, arguments):
    is_first = name not in LEDGER.read_text().split()
    with LEDGER.open("a") as ledger:
        ledger.write(f"{name}\n")
    if name == "crash_once" and is_first:
        os._exit(1)
    return {
        "bank.process": {"result": {"content": [], "structuredContent": {"pid": os.getpid(), "env": dict(os.environ)}}},
        "refuse": {"result": {"content": [TEXT], "isError": True}},
        "break": {"error": {"code": -32603, "message": "No such repository."}},
        "picture": {"result": {"content": [TEXT, IMAGE]}},
        "hang": None,
    }.get(name, {"result": {"content": [], "structuredContent": arguments}})


def answer(method, params):
    if method == "initialize":
        server = {"name": "foreign", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}}
    if method == "tools/list":
        start = int(params.get("cursor", 0))
        more = {"nextCursor": str(start + 3)} if start + 3 < len(TOOLS) else {}
        return {"result": {"tools": TOOLS[start : start + 3], **more}}
    if method == "tools/call":
        return call(params["name"], params["arguments"])
    return {"error": {"code": -32601, "message": "Method not found"}}


for request in map(json.loads, sys.stdin):
    if "id" in request and (reply := answer(request["method"], request.get("params", {}))):
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
if "stubborn" in sys.argv:
    import time

    time.sleep(60)
