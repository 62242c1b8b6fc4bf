"""Calling a tool, by the service's own route or over MCP."""

import json
import re

from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from toolrail.calls import ToolCall, ToolResult
from toolrail.execution import ToolExecutor
from toolrail.integrations.mcp.server import Access, McpEndpoint
from toolrail.journal.serialization import dump_pending, shared_output
from toolrail.rendering import as_json
from toolrail.service.auth.callers import Caller
from toolrail.service.errors import Problem, json_response, tool_problem
from toolrail.service.gate import BODY, CALLER, HEADERS, PATH, TOOL
from toolrail.service.routes.common import IDEMPOTENCY_KEY
from toolrail.service.schemas.requests import Execution
from toolrail.service.schemas.responses import Executed, Waiting, errors
from toolrail.service.service import Service
from toolrail.spec import JsonObject

_PATH = "/v1/tools/execute"
_MEMBER = re.compile(r'\s*([{,])\s*"(name|arguments)"\s*:\s*')
_DECODER = json.JSONDecoder()
_IS_KEY = re.compile(IDEMPOTENCY_KEY)
_SHAPE = 'The body must be one JSON object, with a string "name" and with "arguments", each once, and nothing else.'
_DOCUMENT = {
    "requestBody": {"required": True, "content": {"application/json": {"schema": Execution.model_json_schema()}}},
    "parameters": [
        {"name": "Idempotency-Key", "in": "header", "schema": {"type": "string", "pattern": IDEMPOTENCY_KEY}}
    ],
}


router = APIRouter(tags=["tools"])


class Shortcut:
    """Middleware that takes a call straight to its endpoint. FastAPI's routing would cost more than the call."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_call = scope.get(PATH) == _PATH and scope["method"] == "POST"
        app = await execute(Request(scope, receive)) if is_call else self._app
        await app(scope, receive, send)


@router.post(
    _PATH,
    response_model=Executed,
    responses={202: {"model": Waiting, "description": "It waits for a person"}} | errors(400, 404, 500, 504),
    openapi_extra=_DOCUMENT,
)
async def execute(request: Request) -> Response:
    """Call a tool. With an `Idempotency-Key` it runs at most once, and a repeat gets the stored answer.

    The same key with other arguments is a 422. Without the header, each request is a new call. An approved call that
    fails without taking effect runs again only if you send it again.
    """
    scope = request.scope
    service: Service = scope["app"].state.service
    if scope["query_string"]:
        raise Problem(422, "validation", "This route takes no parameters in its URL.")
    header: bytes | None = scope[HEADERS].get(b"idempotency-key")
    given_key = None if header is None else header.decode("latin-1")
    if given_key is not None and not _IS_KEY.fullmatch(given_key):
        raise Problem(422, "validation", "An Idempotency-Key is 1 to 255 printable ASCII characters, without ~.")
    call = read_call(scope[BODY])
    scope[TOOL] = call.name[:128]
    result, key = await service.calls.execute(call, scope[CALLER], given_key)
    if result.error and result.pending:
        pending = [dump_pending(call) for call in result.pending]
        return json_response({"status": "pending", "detail": result.error.message, "key": key, "pending": pending}, 202)
    if result.error:
        raise tool_problem(result.error, key=key if result.error.outcome_unknown else None)
    # Only the output needs converting, which would cost as much again for the plain rest.
    output = as_json(shared_output(result))
    rest = {"media": _media(result), "repairs": result.repairs, "seconds": result.seconds, "key": key}
    edited = await service.calls.edits_to(call.name, key) if key else None
    if edited:
        rest["edited"] = edited
    return Response(f'{{"result":{output},{json.dumps(rest)[1:]}', media_type="application/json")


def dump_output(result: ToolResult) -> JsonObject:
    return {"result": shared_output(result), "media": _media(result)}


def _media(result: ToolResult) -> object:
    return result.history_entry()["media"] if result.media else ()


def read_call(body: bytes) -> ToolCall:
    """Keep the arguments as the text that came, so that dispatch sees a repeated key, a NaN and every digit."""
    members: dict[str, str] = {}
    end = 0
    try:
        text = body.decode("utf-8-sig")
        member = _MEMBER.match(text)
        while member and member[1] == ("," if members else "{"):
            value, end = _DECODER.raw_decode(text, member.end())
            if member[2] in members or (member[2] == "name" and not isinstance(value, str)):
                raise Problem(422, "validation", _SHAPE)
            members[member[2]] = value if isinstance(value, str) else text[member.end() : end]
            member = _MEMBER.match(text, end)
    except (ValueError, RecursionError):
        raise Problem(422, "validation", "The body is not valid JSON in UTF-8, or is nested too deep.") from None
    if "name" not in members or text[end:].strip() != "}":
        raise Problem(422, "validation", _SHAPE)
    return ToolCall("call", members["name"], members.get("arguments"))


class McpRoute:
    """MCP's streamable HTTP, behind the same gate as the rest."""

    def __init__(self, executor: ToolExecutor, max_body_bytes: int) -> None:
        self._endpoint = McpEndpoint(executor, max_body=max_body_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller: Caller = scope[CALLER]
        access = Access(caller.name, caller.tools, caller.dependencies, caller.tenant, may_approve=caller.may_decide)
        await self._endpoint.handle(scope, receive, send, access)
