import asyncio
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from mcp.server.mcpserver import MCPServer
from starlette.responses import JSONResponse

from tests.integrations.mcp.serving import endpoint, running
from tests.support import call, eventually
from toolrail import Agent, ToolError, ToolExecutor, UsageError, tool
from toolrail.integrations.mcp import afrom_mcp, from_mcp
from toolrail.integrations.mcp.client.config import servers_of
from toolrail.testing import ScriptedModel


@pytest.fixture
def ledger(tmp_path):
    (path := tmp_path / "the ledger").touch()
    return path


@pytest.fixture
def command(ledger):
    return [sys.executable, str(Path(__file__).with_name("foreign.py")), str(ledger)]


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def pid_of(tools):
    return ToolExecutor(tools).execute(call("bank.process")).output["pid"]


def test_every_page_is_imported_and_hints_count_only_if_trusted(command):
    with from_mcp(shlex.join(command), prefix="x_") as wary, from_mcp(command, trust_hints=True) as trusting:
        assert [tool.options.effect for tool in wary] == ["write"] * 7
        assert [tool.options.effect for tool in trusting][:3] == ["write", "read", "idempotent"]
        assert "x_hang" in wary
        assert "points at nothing" in wary.skipped["x_broken"]


def test_wrong_and_unapproved_calls_never_leave(command, ledger):
    with from_mcp(command, policies={"pay": {"approve": lambda arguments: arguments["cents"] > 100}}) as tools:
        run = ToolExecutor(tools).execute
        wrong = [call("pay", cents=0), call("pay", cents=1, mem="x"), call("pay", cents=101)]
        assert [run(each).error.type for each in wrong] == ["validation", "validation", "permission"]
        assert ledger.read_text() == ""
        assert run(call("pay", cents="5")).output == {"cents": 5}
    with pytest.raises(UsageError, match="no tool named 'pya'"):
        from_mcp(command, policies={"pya": {"approve": True}})


def test_results_and_failures(command, ledger, time_out):
    def time_out_once_it_hangs():
        eventually(lambda: "hang" in ledger.read_text())
        time_out()

    with from_mcp(command) as tools:
        threading.Thread(target=time_out_once_it_hangs).start()
        run = ToolExecutor(tools).execute
        hung, picture, refused, broken = (run(call(name)) for name in ("hang", "picture", "refuse", "break"))
    assert (hung.error.type, hung.error.outcome_unknown) == ("timeout", True)
    assert (picture.output[0], picture.media[0].data) == ("No funds.", b"\x89PNG")
    assert (refused.error.message, refused.error.outcome_unknown) == ("No funds.", True)
    assert broken.error.outcome_unknown and "No such repository." in broken.content
    assert "closed" in run(call("picture")).content


def test_a_third_partys_error_leaves_no_read_in_doubt(command):
    with from_mcp(command, policies={"refuse": {"effect": "read"}}) as tools:
        assert ToolExecutor(tools).execute(call("refuse")).content == "Error (execution): No funds."


@pytest.mark.parametrize(
    "flags",
    [
        {"type": "timeout", "outcome_unknown": True},
        {"type": "rate_limit", "recoverable": True, "retry_after": 2.5},
        {"type": "not_found"},
    ],
)
def test_an_error_of_a_toolrail_server_arrives_as_it_was(flags):
    def pay():
        raise ToolError("No luck.", **flags)

    server = ToolExecutor([pay], max_retries=0)
    with running(endpoint(server)) as url, from_mcp(url) as tools:
        near, far = (each.execute(call("pay")) for each in (server, ToolExecutor(tools, max_retries=0)))
    assert far.content == near.content
    assert all(getattr(far.error, name) == getattr(near.error, name) for name in [*flags, "outcome_unknown"])


def test_a_write_that_crashed_on_a_toolrail_server_is_not_repeated():
    paid = []

    def pay(cents: float):
        paid.append(cents)
        raise KeyError

    model = ScriptedModel([[call("pay", cents=5)], [call("pay", cents=5)], [call("pay", cents=2.0**62)], "Done."])
    with running(endpoint(ToolExecutor([pay]))) as url, from_mcp(url) as tools:
        _, repeat, rounded = Agent(model, tools).run("Pay.").results
    assert paid == [5]
    assert "Not run again" in repeat.content and "digits" in rounded.content


@pytest.mark.parametrize(("status", "kind", "is_unknown"), [(401, "permission", False), (502, "execution", True)])
def test_an_http_failure_names_its_status(status, kind, is_unknown):
    apps = [endpoint(ToolExecutor([tool(name="pay")(lambda: 1)]))]

    async def app(scope, receive, send):
        await apps[-1](scope, receive, send)

    with running(app) as url, from_mcp(url) as tools:
        apps.append(JSONResponse({"detail": "No."}, status))
        error = ToolExecutor(tools).execute(call("pay")).error
        for transport in "http", "sse":
            with pytest.raises(ToolError, match=f"HTTP {status}"):
                from_mcp({"url": url, "type": transport})
    assert (error.type, error.outcome_unknown, f"HTTP {status}" in error.message) == (kind, is_unknown, True)


def test_a_write_that_loses_its_connection_is_in_doubt_and_is_not_sent_again(command, ledger):
    with from_mcp(command) as tools:
        run = ToolExecutor(tools).execute
        assert run(call("crash_once")).error.outcome_unknown
        assert run(call("pay", cents=1)).output == {"cents": 1}
    assert ledger.read_text().split() == ["crash_once", "pay"]


def test_an_idempotent_call_is_sent_again_on_a_new_connection(command, ledger):
    with from_mcp(command, trust_hints=True) as tools:
        assert ToolExecutor(tools).execute(call("crash_once")).error is None
    assert ledger.read_text().split() == ["crash_once"] * 2


def test_a_server_that_died_while_idle_leaves_no_write_in_doubt(command):
    with from_mcp(command) as tools:
        os.kill(pid_of(tools), signal.SIGKILL)
        # The process is gone a moment before the client reads the end of its output. A write in between is in doubt.
        eventually(lambda: tools._servers[0].connection._sessions[-1].is_lost)
        assert ToolExecutor(tools, max_retries=0).execute(call("pay", cents=1)).output == {"cents": 1}


def test_async_use_and_shutdown(command):
    async def use():
        async with await afrom_mcp(command) as tools:
            executor = ToolExecutor(tools)
            paid = await asyncio.gather(*(executor.aexecute(call("pay", cents=n)) for n in range(1, 21)))
            assert [result.output["cents"] for result in paid] == list(range(1, 21))
            return pid_of(tools)

    assert not is_alive(asyncio.run(use()))


@pytest.mark.slow
def test_a_server_that_ignores_the_end_of_its_input_is_stopped_at_exit(command):
    program = (
        "import sys; from toolrail import *; from toolrail.integrations.mcp import from_mcp\n"
        "print(ToolExecutor(from_mcp(sys.argv[1:])).execute(ToolCall('', 'bank.process')).output['pid'])"
    )
    ended = subprocess.run([sys.executable, "-c", program, *command, "stubborn"], capture_output=True, check=True)
    assert not is_alive(int(ended.stdout))
    assert b"Traceback" not in ended.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_servers(command, tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("TOKEN", "ours")
    entry = {"command": command[0], "args": command[1:]}
    servers = {"a": entry | {"env": {"KEY": "${TOKEN}", "PORT": 80}}, "b": entry, "off": {"disabled": True}}
    path = tmp_path / "my servers.json"
    path.write_text(json.dumps({"mcpServers": servers}, indent=1), encoding, newline="\r\n")
    with from_mcp(str(path)) as tools:
        first, second = (ToolExecutor(tools).execute(call(f"{name}__bank.process")).output["env"] for name in "ab")
    assert (first["KEY"], first["PORT"]) == ("ours", "80")
    assert not second.keys() & {"KEY", "TOKEN"}


@pytest.mark.parametrize(
    ("key", "value", "is_on"),
    [("disabled", "false", True), ("disabled", "true", False), ("enabled", False, False), ("enabled", True, True)],
)
def test_a_server_is_switched_off_either_way(key, value, is_on):
    entry = {"command": "x", key: value}
    assert bool(servers_of({"mcpServers": {"a": entry}})) == bool(servers_of(entry)) == is_on


def test_a_tool_that_is_switched_off_is_not_imported(command):
    with from_mcp({"command": command[0], "args": command[1:], "disabledTools": ["pay"]}) as tools:
        assert "pay" not in tools and "refuse" in tools


@pytest.mark.parametrize("spelling", ["http", "streamable_http", "streamable-http", "streamableHttp"])
def test_each_spelling_of_streamable_http(spelling):
    assert servers_of({"type": spelling, "url": "http://127.0.0.1"})[""].type == "http"


def test_a_default_stands_in_for_an_empty_variable_as_in_a_shell(monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    entry = {"command": "x", "args": ["${EMPTY:-./inbox}", "${EMPTY}", "${NOT_SET_HERE:-}", "$5"]}
    assert servers_of(entry)[""].args == ["./inbox", "", "", "$5"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"mcpServers": {"a": {}}}', "'a' is set up wrongly: it needs either"),
        ('{"mcpServers": {"a": {"command": "x", "args": "secret"}}}', "args: Input should be a valid list"),
        ('{"mcpServers": {"a": {"command": "x", "env": {"K": "${NOT_SET_HERE}"}}}}', "NOT_SET_HERE is not set"),
        ('{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "'a' is repeated"),
        ('/* a\nb */ {"mcpServers": // c\n{]}', "not valid JSON.*line 3"),
        ('{"mcpServers": {"a": {"command": "C:\\Users\\new"}}}', "Invalid .escape"),
        ('{"mcpServers": {"a": {"command": "x", "disabledtools": ["pay"]}}}', 'Write "disabledTools"'),
        ('{"mcpServers": {"a": {"url": "http://x", "oauth": {"clientSecret": "secret"}}}}', 'needs a "clientId"'),
        ("[]", "looks like"),
        ('{"mcpServers": {"a": "secret"}}', "must be an object"),
        ('{"servers": {"a": {"command": "x", "env": {"K": "secret ${input:token}"}}}}', "env: K: only .{NAME}"),
        ('{"mcpServers": {"a": {"command": "x", "args": ["${HOME:-${A}}"]}}}', "args: 0: only .{NAME}"),
        ('{"mcpServers": {"a": {"command": "x", "disabled": "maybe"}}}', "disabled: Input should be a valid boolean"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, text, message):
    (path := tmp_path / "servers.json").write_text(text)
    with pytest.raises(UsageError, match=message) as refusal:
        servers_of(path)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["./absent"], "No such file or directory: ./absent"),
        ([sys.executable, "-c", ""], "it closed the connection"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], "did not answer within 0.5 seconds"),
    ],
)
def test_a_server_that_does_not_start(command, message):
    with pytest.raises(ToolError, match=message):
        from_mcp(command, connect_timeout=0.5 if "within" in message else 60)


def test_by_url_with_headers_through_a_restart():
    paid, keys = [], set()

    @tool
    def pay(cents: int) -> int:
        paid.append(cents)
        return cents

    async def app(scope, receive, send):
        keys.add(dict(scope["headers"]).get(b"authorization"))
        await endpoint(ToolExecutor([pay]))(scope, receive, send)

    with running(app) as url:
        tools = from_mcp({"url": url, "headers": {"Authorization": "Bearer k"}})
    with tools:
        run = ToolExecutor(tools, max_retries=0).execute
        away = run(call("pay", cents=1)).error
        assert (away.type, away.recoverable, away.outcome_unknown) == ("unavailable", True, False)
        with running(app, urlsplit(url).port):
            assert run(call("pay", cents=2)).output == {"result": 2}
    assert (paid, keys) == ([2], {b"Bearer k"})


def test_the_older_sse_transport():
    server = MCPServer("old")
    server.tool(name="double")(lambda number: number * 2)
    with running(server.sse_app()) as url, from_mcp({"type": "sse", "url": f"{url}/sse"}) as tools:
        assert ToolExecutor(tools).execute(call("double", number="ab")).output == "abab"


class Sessions(BaseHTTPRequestHandler):
    """A server with sessions. `forget` is refused once for its session; `pay` takes the server down as it answers."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        seen, name = self.server.seen, request.get("params", {}).get("name", request["method"])
        seen.append(name)
        if name == "pay":
            self.server.is_down = True
            return self.reply(200, "id: 1\nretry: 50\ndata:\n\n", "text/event-stream")
        if "id" not in request or (name == "forget" and seen.count(name) == 1):
            return self.reply(404 if "id" in request else 202, "")
        info = {"name": "sessions", "version": "1"}
        result = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info},
            "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("pay", "forget")]},
        }.get(name, {"content": []})
        return self.reply(200, json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}))

    def reply(self, status, body, media_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Mcp-Session-Id", "1")
        self.end_headers()
        self.wfile.write(body.encode())


def test_a_forgotten_session_is_made_again_but_an_answer_that_cannot_be_resumed_is_in_doubt():
    server = HTTPServer(("127.0.0.1", 0), Sessions)
    server.seen, server.is_down = [], False

    def serve():
        with server:
            while not server.is_down:
                server.handle_request()

    threading.Thread(target=serve, daemon=True).start()
    with from_mcp(f"http://127.0.0.1:{server.server_port}") as tools:
        assert ToolExecutor(tools).execute(call("forget")).error is None
        assert ToolExecutor(tools, max_retries=0).execute(call("pay")).error.outcome_unknown
    assert server.seen.count("initialize") == 2
