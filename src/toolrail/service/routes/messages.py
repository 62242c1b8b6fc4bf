"""What was said before a run, and the files that came with it.

An approver has no right to a run, since that holds the results of tools which they may not use. But "Yes please" cannot
be judged alone. So whoever may see one of a run's calls may read an excerpt: the latest messages of the user and the
agent, up to the one that started the run, and the user's files in them.
"""

from base64 import b64decode
from collections.abc import Iterator
from itertools import count, islice
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Query, Response
from pydantic import Field

from toolrail.agent import Start, Turn, load_step
from toolrail.formats.attachments import files_in, text_of
from toolrail.journal.store import Journal
from toolrail.rendering import clip
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller
from toolrail.service.chats import exchanges_up_to
from toolrail.service.errors import Problem
from toolrail.service.routes.common import Text, TheCaller, TheService
from toolrail.service.schemas.responses import Exchange, Shown, errors
from toolrail.service.schemas.views import MAX_REQUEST
from toolrail.service.service import Service
from toolrail.transcript import Attachment

MAX_MESSAGES = 10

router = APIRouter(tags=["runs"], responses=errors(404))

TheCall = Annotated[Text, Query(description="The key of one of the run's calls, for an approver of it")]


class FileLine(Shown):
    run_id: str
    number: int = Field(description="Its place among the files of that run's excerpt, the latest message's first")
    name: str | None
    media_type: str


class MessageLine(Shown):
    role: Literal["user", "assistant"]
    text: str
    files: list[FileLine]


class Excerpt(Shown):
    messages: list[MessageLine] = Field(description=f"At most {MAX_MESSAGES}, oldest first")


class Exchanges(Shown):
    runs: list[Exchange] = Field(description="Oldest first. A run's own page has its events")


class _Said(NamedTuple):
    role: Literal["user", "assistant"]
    text: str
    files: list[Attachment]


@router.get("/v1/runs/{run_id}/messages")
async def read_messages(service: TheService, caller: TheCaller, run_id: str, call: TheCall = None) -> Excerpt:
    """The latest messages of the user and the agent, up to the one that started a run. No tool's result is in it.

    It gives at most ten.
    """
    numbers = count()
    messages = []
    for said in await _excerpt(service, caller, run_id, call):
        files = [
            FileLine(run_id=run_id, number=next(numbers), name=file["name"], media_type=file["media_type"])
            for file in said.files
        ]
        messages.append(MessageLine(role=said.role, text=clip(said.text, MAX_REQUEST), files=files))
    return Excerpt(messages=messages[::-1])


@router.get("/v1/runs/{run_id}/files/{number}", response_class=Response)
async def read_file(service: TheService, caller: TheCaller, run_id: str, number: int, call: TheCall = None) -> Response:
    """A file of those messages. It is sent as a download of no particular type, so that no browser runs it."""
    files = [file for said in await _excerpt(service, caller, run_id, call) for file in said.files]
    if not 0 <= number < len(files):
        raise Problem(404, "not_found", "This run has no such file.")
    content = b64decode(files[number]["data"])
    return Response(content, headers={"Content-Disposition": "attachment"}, media_type="application/octet-stream")


@router.get("/v1/runs/{run_id}/conversation")
async def read_conversation_of_run(service: TheService, caller: TheCaller, run_id: str) -> Exchanges:
    """Each message of the conversation that a run is part of, and what came of it. An admin may read anybody's."""
    run = await service.find_run(caller, run_id)

    def read() -> Exchanges:
        journal = service.journal
        name = journal.steps(run_id)[0].get("conversation")
        conversation = journal.conversations.get(name, run.caller, run.tenant) if name else None
        return Exchanges(runs=exchanges_up_to(service, conversation.run_id if conversation else run_id))

    return await in_thread(read)


async def _excerpt(service: Service, caller: Caller, run_id: str, call: str | None) -> list[_Said]:
    """Read a run's excerpt, the latest message first, if the caller may."""
    if call is None:
        await service.find_run(caller, run_id)
    elif (await service.find_call(caller, call)).run_id != run_id:
        raise Problem(404, "not_found", "There is no run with this id.")
    said = (each for each in _backwards(service.journal, run_id) if each.text.strip() or each.files)
    return await in_thread(list, islice(said, MAX_MESSAGES))


def _backwards(journal: Journal, last_run_id: str) -> Iterator[_Said]:
    """Yield what was said before a run's first turn, the latest first. Each run is read only when it is reached."""
    run_id: str | None = last_run_id
    while run_id and (bodies := journal.steps(run_id)):
        start, *steps = map(load_step, bodies)
        assert isinstance(start, Start)
        answers = [step.message for step in steps if isinstance(step, Turn)] if run_id != last_run_id else []
        for message in reversed([*start.messages, *answers[-1:]]):
            if message["role"] == "user":
                yield _Said("user", text_of(message["content"]), list(files_in(message)))
            elif message["role"] == "assistant":
                yield _Said("assistant", text_of(message["content"]), [])
        run_id = start.previous
