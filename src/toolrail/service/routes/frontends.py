"""Chat for front ends that speak AG-UI, or use Vercel's AI SDK."""

from importlib import import_module
from typing import Annotated

from fastapi import APIRouter, Body, Request, Response

from toolrail.runtime.workers import in_thread
from toolrail.service.frontends import vercel
from toolrail.service.routes import sse
from toolrail.service.routes.common import TheCaller, TheService
from toolrail.service.schemas.shapes import errors
from toolrail.spec import JsonObject
from toolrail.utils.digits import read_exactly

router = APIRouter(
    tags=["runs"], default_response_class=Response, responses={200: sse.DOCUMENT} | errors(400, 404, 409)
)


@router.post("/v1/ag-ui")
async def chat_in_ag_ui(
    service: TheService,
    caller: TheCaller,
    request: Request,
    body: Annotated[JsonObject, Body(description="A `RunAgentInput`")],
) -> Response:
    """Chat as AG-UI describes it. `threadId` is the conversation."""
    ag_ui = await in_thread(lambda: import_module("toolrail.service.frontends.ag_ui"))  # Its models are slow to build.
    exact_body = read_exactly(await request.body())  # In `body`, an edited amount with many digits has been rounded.
    return sse.data_stream(await ag_ui.respond(service, caller, exact_body))


@router.post("/v1/vercel")
async def chat_in_ui_messages(service: TheService, caller: TheCaller, body: vercel.UiChat) -> Response:
    """Chat as the AI SDK's `useChat` expects it."""
    return sse.data_stream(await vercel.respond(service, caller, body), vercel.HEADERS, vercel.LAST_LINE)
