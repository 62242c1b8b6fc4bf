"""The caller's conversations: list and read. A message is added through `POST /v1/chat`."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from toolrail.agent.run import Status
from toolrail.agent.state.storage import load_chain
from toolrail.journal.conversations import Conversation
from toolrail.runtime.workers import in_thread
from toolrail.service.errors import Problem, json_response
from toolrail.service.routes.common import TheCaller, TheService
from toolrail.service.schemas.shapes import RunSummary, errors
from toolrail.service.timeline import summary
from toolrail.spec import JsonObject

router = APIRouter(tags=["runs"])


class ConversationLine(BaseModel):
    conversation: str
    title: str = Field(description="The start of its first message")
    run_id: str = Field(description="Its latest run")
    status: Status
    updated: float


class ConversationList(BaseModel):
    conversations: list[ConversationLine]
    next: int | None = Field(description="The `offset` of the next page")


class Exchange(RunSummary):
    message: str = Field(description="What the user said")


class ConversationPage(ConversationLine):
    runs: list[Exchange] = Field(description="Oldest first. A run's own page has its events")


@router.get("/v1/conversations", response_model=ConversationList)
async def list_conversations(
    service: TheService,
    caller: TheCaller,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> Response:
    """This caller's conversations, the one with the latest message first."""
    found = await in_thread(
        partial(service.journal.conversations.recent, *caller.identity, limit=limit + 1, offset=offset)
    )
    following = offset + limit if len(found) > limit else None
    return json_response({"conversations": list(map(_line, found[:limit])), "next": following})


@router.get("/v1/conversations/{conversation:path}", response_model=ConversationPage, responses=errors(404))
async def read_conversation(service: TheService, caller: TheCaller, conversation: str) -> Response:
    """Each message of one of this caller's conversations, and what came of it."""
    found = await in_thread(partial(service.journal.conversations.get, conversation, *caller.identity))
    if found is None:
        raise Problem(404, "not_found", "You have no conversation with this id.")

    def read(run_id: str) -> list[JsonObject]:
        states = load_chain(service.journal, run_id)
        return [{"message": state.start.text, **summary(state, service.is_typed)} for state in states]

    runs = await in_thread(partial(read, found.run_id))
    return json_response(_line(found) | {"runs": runs})


def _line(found: Conversation) -> JsonObject:
    return {"conversation": found.id} | {
        name: getattr(found, name) for name in ("title", "run_id", "status", "updated")
    }
