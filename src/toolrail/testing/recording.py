"""A real model's turns, kept in a file and given again."""

import json
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from toolrail.calls import ToolCall
from toolrail.errors import ProviderError, UsageError
from toolrail.messages import NO_USAGE, Usage
from toolrail.models import Model, Request, make_model
from toolrail.replies import Reply, Stop
from toolrail.spec import JsonObject

VERSION = 1


class _Reply(BaseModel, extra="forbid"):
    text: str
    calls: list[ToolCall]
    stop: Stop = "end"
    usage: Usage = NO_USAGE
    native: JsonObject | None = None


class _Turn(BaseModel):
    prompts: list[str]
    turn: int
    failed: list[bool]
    reply: _Reply


class _Versioned(BaseModel):
    version: int


class _Recording(BaseModel):
    model: str
    turns: list[_Turn]


class RecordingModel:
    """Passes requests on to `model`, and writes each turn to `path`. `connection` is as for `Agent`."""

    def __init__(self, model: str | Model, path: str | PathLike[str], **connection: Any) -> None:
        self._model = make_model(model, **connection) if isinstance(model, str) else model
        self._name = model if isinstance(model, str) else type(model).__name__
        self._path = Path(path)
        self._turns: list[JsonObject] = []

    async def respond(self, request: Request) -> Reply:
        place = _place(request)
        reply = await self._model.respond(request)
        self._turns.append(place | {"reply": asdict(reply)})
        text = json.dumps({"version": VERSION, "model": self._name, "turns": self._turns}, indent=2, default=dict)
        draft = self._path.with_name(f"{self._path.name}.part")
        draft.write_text(f"{text}\n")
        draft.replace(self._path)
        return reply


class ReplayModel:
    """Gives the recorded turn for each point of a conversation, so it serves any number of runs and processes.

    A point is known by what the user has said and by which calls have failed. Tools run for real, and may return other
    values than they did; the recorded answer does not follow them.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        try:
            content = json.loads(Path(path).read_bytes())
            if (version := _Versioned.model_validate(content).version) > VERSION:
                raise ValueError(f"it has format {version}, from a newer toolrail")
            recording = _Recording.model_validate(content)
        except (OSError, ValueError) as error:
            raise UsageError(f"{path} cannot be read as a recording: {_reason(error)}") from error
        self.model_name = recording.model
        self._replies = {_key(vars(turn)): Reply(**vars(turn.reply)) for turn in recording.turns}

    async def respond(self, request: Request) -> Reply:
        reply = self._replies.get(_key(_place(request)))
        if reply is None:
            raise ProviderError("The conversation has left the recording: a prompt, or a call's success, differs.")
        if request.on_text and reply.text:
            await request.on_text(reply.text)
        return reply


def _place(request: Request) -> JsonObject:
    return {
        "prompts": [message["content"] for message in request.messages if message["role"] == "user"],
        "turn": sum(message["role"] == "assistant" for message in request.messages),
        "failed": [message.get("is_error", False) for message in request.messages if message["role"] == "tool"],
    }


def _key(place: JsonObject) -> str:
    return json.dumps([place["prompts"], place["turn"], place["failed"]])


def _reason(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc'])) or 'the whole'}: {fault['msg']}"
