"""What arrives of a server's tools, results and refusals."""

import json

import mcp_types as types
import pytest
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.responses import JSONResponse, PlainTextResponse

from tests.integrations.mcp.serving import endpoint, running
from tests.support import call
from toolrail import ToolExecutor, tool
from toolrail.events import Progress
from toolrail.integrations.mcp import from_mcp

both_protocols = pytest.mark.parametrize("stateless", [False, True])


def text(*texts):
    return [{"type": "text", "text": each} for each in texts]


def run(server, name="it", **options):
    with from_mcp(server.command) as tools:
        return ToolExecutor(tools).execute(call(name), **options)


@pytest.mark.parametrize(
    ("texts", "structured", "content"),
    [
        (["Dear Ann"], {"file": "a.txt"}, '{"_text":"Dear Ann","file":"a.txt"}'),
        (['{\n "n": 1\n}'], {"n": 1}, '{"n":1}'),
        (["Dear Ann"], {"content": "Dear Ann"}, '{"content":"Dear Ann"}'),
        (["1", "2", "Cut short."], {"result": [1, 2]}, '{"_text":"Cut short.","result":[1,2]}'),
    ],
)
def test_the_model_reads_text_and_structured_content_but_nothing_twice(script, texts, structured, content):
    result = run(script({"it": {}}, answers={"it": {"content": text(*texts), "structuredContent": structured}}))
    assert (result.content, result.output) == (content, structured)


def test_an_errors_structured_content_arrives(script):
    answer = {"isError": True, "content": text("Refused."), "structuredContent": {"hint": "unlock it"}}
    assert run(script({"it": {}}, answers={"it": answer})).error.message == 'Refused.\n{"hint":"unlock it"}'


def test_a_file_is_not_also_sent_as_text(script):
    image = {"type": "image", "data": "iVBORw==", "mimeType": "image/png"}
    answers = {name: {"content": [image], "structuredContent": {"it": it}} for name, it in [("a", image), ("b", 640)]}
    server = script({"a": {}, "b": {}}, answers=answers)
    assert "iVBOR" not in run(server, "a").content and "640" in run(server, "b").content


@both_protocols
def test_progress_and_instructions_arrive(script, stateless):
    report = {"progress": 1, "total": 2, "message": "Half"}
    server, events = script({"it": {}}, progress=[report], instructions="Ask first.", stateless=stateless), []
    with from_mcp({"mcpServers": {"a": server.entry}}) as tools:
        ToolExecutor(tools).execute(call("a__it"), on_event=events.append)
        assert tools.instructions == "For the tools whose names start with a__:\nAsk first."
    assert [(e.message, e.done, e.total) for e in events if isinstance(e, Progress)] == [("Half", 1, 2)]


@both_protocols
def test_an_odd_tool_costs_that_tool_at_most(script, stateless):
    usable = {
        "untyped": {"inputSchema": {"properties": {"q": {"type": "string"}}}},
        "nulls": {"inputSchema": {"type": "object", "properties": None, "required": None}},
        "anything": {"inputSchema": {"type": "object", "properties": {"q": True}}},
        "context": {"inputSchema": {"type": "object", "properties": {"context": {}, "self": {}}}},
    }
    odd = {
        "typo": ({"inputSchema": {"type": "object", "properties": {"size": {"type": "int"}}}}, "size"),
        "list": ({"inputSchema": {"type": "array"}}, "inputSchema.type"),
        "hints": ({"annotations": {"readOnlyHint": "maybe"}}, "annotations.readOnlyHint"),
        "task": ({"execution": {"taskSupport": "required"}}, "only as a task"),
        "button": ({"_meta": {"ui": {"visibility": ["app"]}}}, "user interface"),
    }
    server = script(usable | {name: definition for name, (definition, _) in odd.items()}, stateless=stateless)
    with from_mcp(server.command) as tools:
        assert [ToolExecutor(tools).execute(call(each.name)).content for each in tools] == ["done"] * len(usable)
    assert [name for name, (_, reason) in odd.items() if reason not in tools.skipped[name]] == []


def test_only_a_tool_that_says_how_it_changes_things_is_a_declared_write(script):
    hints = {"drop": {"destructiveHint": True}, "roll": {}, "look": {"readOnlyHint": True, "destructiveHint": True}}
    hints["pay"] = {"destructiveHint": False}
    with from_mcp(script({name: {"annotations": each} for name, each in hints.items()}).command) as tools:
        assert [each.policy for each in tools] == [{"effect": "write"}, {}, {}, {"effect": "write"}]


SIGN_IN = {"mode": "url", "elicitationId": "e", "url": "http://127.0.0.1/login", "message": "Sign in"}
FORM = {"mode": "form", "message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ({"code": -32042, "message": "Not yet", "data": {"elicitations": [SIGN_IN]}}, SIGN_IN["url"]),
        ({"code": -32021, "message": "Needs sampling"}, "Needs sampling"),
        (
            {"resultType": "input_required", "inputRequests": {"a": {"method": "elicitation/create", "params": FORM}}},
            "Sure?",
        ),
    ],
)
def test_a_refusal_is_not_an_unknown_outcome(script, answer, said):
    result = run(script({"it": {}}, answers={"it": answer}, stateless=True))
    assert (result.error.type, result.error.outcome_unknown, said in result.content) == ("permission", False, True)


@pytest.mark.parametrize(("status", "kind", "wait"), [(401, "permission", None), (429, "rate_limit", 20)])
@pytest.mark.parametrize("is_json_rpc", [False, True])
def test_an_http_refusal_keeps_its_message_but_not_the_credential(status, kind, wait, is_json_rpc):
    apps, message = [endpoint(ToolExecutor([tool(name="pay")(lambda: 1)]))], "Not for a-long-secret today"

    async def app(scope, receive, send):
        await apps[-1](scope, receive, send)

    with running(app) as url, from_mcp({"url": url, "headers": {"Authorization": "Bearer a-long-secret"}}) as tools:
        body = {"jsonrpc": "2.0", "id": None, "error": {"code": -32002, "message": message}}
        reply = (JSONResponse, body) if is_json_rpc else (PlainTextResponse, message)
        apps.append(reply[0](reply[1], status, {"Retry-After": "20"}))
        error = ToolExecutor(tools, max_retries=0).execute(call("pay")).error
    assert (error.type, error.outcome_unknown, error.retry_after) == (kind, False, wait)
    assert error.message.endswith(": Not for [hidden] today.")


@pytest.mark.parametrize(
    ("answer", "sent"),
    [({"seat": "4A"}, {"action": "accept", "content": {"seat": "4A", "meal": True}}), (True, {"action": "decline"})],
)
def test_a_servers_question_goes_to_the_program(answer, sent):
    schema = {
        "type": "object",
        "properties": {"seat": {"type": "string"}, "meal": {"type": "boolean", "default": True}},
    }
    asked = []

    async def book(context, request):
        if request.input_responses:
            reply = request.input_responses["q"].model_dump_json(exclude_none=True)
            return types.CallToolResult(content=text(reply))
        form = types.ElicitRequestFormParams(message="Which seat?", requested_schema=schema)
        return types.InputRequiredResult(input_requests={"q": types.ElicitRequest(params=form)})

    async def listing(context, request):
        return types.ListToolsResult(tools=[types.Tool(name="book", input_schema={"type": "object"})])

    async def app(scope, receive, send):
        manager = StreamableHTTPSessionManager(Server("air", on_list_tools=listing, on_call_tool=book), stateless=True)
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    with running(app) as url, from_mcp(url, on_question=lambda question: asked.append(question) or answer) as tools:
        assert json.loads(ToolExecutor(tools).execute(call("book")).content) == sent
    assert [(each.server, each.message, each.schema) for each in asked] == [("127.0.0.1", "Which seat?", schema)]
