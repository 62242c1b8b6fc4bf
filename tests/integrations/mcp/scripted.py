"""A server that does as a JSON file says. It reads the file for each request, so that a test can change it."""

import json
import sys
from pathlib import Path


class Script:
    """`tools` maps names to the rest of their definitions, and `answers` maps them to what a call gets."""

    def __init__(self, path, tools, **rest):
        self.path, self._contents = path, {}
        self.command = [sys.executable, __file__, str(path)]
        self.entry = {"command": sys.executable, "args": self.command[1:]}
        self.change(tools=tools, **rest)

    def change(self, **parts):
        self._contents |= parts
        self.path.write_text(json.dumps(self._contents))

    @property
    def calls(self):
        log = self.path.with_suffix(".calls")
        return log.read_text().split() if log.exists() else []


def send(message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(path, method, params):
    script = json.loads(path.read_text())
    about = {"capabilities": {"tools": {}}, "instructions": script.get("instructions")}
    done = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if script.get("stateless") else {}
    if script.get("down"):
        sys.exit()
    if method == "server/discover" and done:
        return {"result": {"supportedVersions": ["2026-07-28"], **about, **done}}
    if method == "initialize":
        return {"result": {"protocolVersion": "2025-11-25", "serverInfo": {"name": "s", "version": "1"}, **about}}
    if method == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object"}, **rest} for name, rest in script["tools"].items()]
        return {"result": {"tools": tools, **done}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "Method not found"}}
    with path.with_suffix(".calls").open("a") as log:
        print(params["name"], file=log)
    if (token := params.get("_meta", {}).get("progressToken")) is not None:
        for report in script.get("progress", ()):
            send({"method": "notifications/progress", "params": {"progressToken": token, **report}})
    reply = script.get("answers", {}).get(params["name"], {"content": [{"type": "text", "text": "done"}]})
    return {"error": reply} if "code" in reply else {"result": done | reply}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            send({"id": request["id"], **answer(Path(sys.argv[1]), request["method"], request.get("params", {}))})
